//! The kills that one segment tells of.

use memtrace_model::diagnostic;
use memtrace_model::summary::{Ending, Exit, is_request_to_stop};

use super::digest::{KillInfo, MAX_KILLS};
use super::spans::Span;
use crate::profile::Profile;

const SIGKILL: u32 = 9;

/// Whether an instance has ended by a kill, judged by its last segment. An attached one has no exit, so its first process tells.
pub fn is_killed(profile: &Profile) -> bool {
    let is_first_killed = || {
        let ending = profile.processes.get(1).and_then(|process| process.ending);
        matches!(ending, Some(Ending::Killed { signal }) if !is_request_to_stop(signal))
    };
    match profile.summary.exit {
        Some(Exit::Signal(signal)) => !is_request_to_stop(Some(signal)),
        Some(Exit::Code(_)) => false,
        None => profile.summary.message_of(diagnostic::TRUNCATED).is_some() || is_first_killed(),
    }
}

/// The latest kills in a segment. `is_fatal` says that the instance has ended in it by a kill.
pub fn kills(profile: &Profile, span: Span, is_fatal: bool) -> Vec<KillInfo> {
    let oom = profile.summary.message_of(diagnostic::OOM_KILLED);
    let diagnostics = &profile.summary.diagnostics;
    let mut kills = Vec::new();
    for process in &profile.processes {
        let Some(Ending::Killed { signal }) = process.ending else { continue };
        let subject = format!("process {} ", process.pid);
        let of_oom = diagnostics.iter().filter(|found| found.code == diagnostic::OOM_KILLED.code);
        let by_kernel = of_oom.filter_map(|found| found.message.strip_prefix(&subject)).next();
        let by_signal = signal.map_or("was killed".into(), |signal| format!("was killed by signal {signal}"));
        kills.extend((!is_request_to_stop(signal)).then(|| KillInfo {
            time_us: process.end_ns.map_or(span.end_us, |end_ns| span.start_us + (end_ns / 1000) as i64),
            signal,
            is_oom: by_kernel.is_some(),
            message: format!("{} (pid {}) {}", process.name, process.pid, by_kernel.unwrap_or(&by_signal)),
        }));
    }
    let at_end =
        |signal, is_oom, message: &str| KillInfo { time_us: span.end_us, signal, is_oom, message: message.into() };
    match (oom, profile.summary.exit) {
        (Some(message), _) if !kills.iter().any(|kill| kill.is_oom) => kills.push(at_end(Some(SIGKILL), true, message)),
        _ if !kills.is_empty() || !is_fatal => {}
        (_, Some(Exit::Signal(signal))) => {
            kills.push(at_end(Some(signal), false, &format!("the program was killed by signal {signal}")))
        }
        _ => kills.push(at_end(None, false, "the recorder was killed, as happens with its whole container or host")),
    }
    kills.drain(..kills.len().saturating_sub(MAX_KILLS));
    kills
}
