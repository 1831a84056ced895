//! The parts that findings' sentences and links have in common.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use memtrace_model::finding::{Finding, FindingFrame, FindingKind, FindingProcess};
use memtrace_model::names::shorten;
use memtrace_model::summary::ProcessInfo;
use memtrace_model::units::{DUMP_SUFFIX, HOUR_NS, bytes, duration};

use super::ranking::Culprit;
use crate::profile::{Attribution, ProcessId, Profile, SourceFrame, is_plumbing};

const MAX_STACK_FRAMES: usize = 64;
/// The rules need times, so they take dumps without any to be a second apart. No sentence shows those seconds.
pub const NS_PER_DUMP: u64 = 1_000_000_000;

/// The parameters of the trace's page that show a finding.
#[derive(Default)]
pub struct FindingLink {
    parameters: BTreeMap<String, String>,
    from_ns: Option<u64>,
    to_ns: Option<u64>,
}

impl FindingLink {
    pub fn with(mut self, parameter: &str, value: impl Into<String>) -> Self {
        self.parameters.insert(parameter.into(), value.into());
        self
    }

    pub fn metric(self, name: &str) -> Self {
        self.with("metric", name)
    }

    pub fn starting_at(self, time_ns: u64) -> Self {
        Self { from_ns: Some(time_ns), ..self }
    }

    pub fn ending_at(self, time_ns: u64) -> Self {
        Self { to_ns: Some(time_ns), ..self }
    }

    fn into_parameters(mut self, profile: &Profile) -> BTreeMap<String, String> {
        for (parameter, time_ns) in [("from", self.from_ns), ("to", self.to_ns)] {
            self.parameters.extend(time_ns.map(|time_ns| (parameter.into(), exact_moment(profile, time_ns))));
        }
        self.parameters
    }
}

fn exact_moment(profile: &Profile, time_ns: u64) -> String {
    if profile.summary.counts_dumps() {
        return format!("{}{DUMP_SUFFIX}", time_ns.div_ceil(NS_PER_DUMP));
    }
    let text = format!("{}.{:09}", time_ns / 1_000_000_000, time_ns % 1_000_000_000);
    format!("{}s", text.trim_end_matches('0').trim_end_matches('.'))
}

/// A finding that no function explains. If `process` is one of several, the message names it.
pub fn bare_finding(
    profile: &Profile,
    kind: FindingKind,
    process: Option<ProcessId>,
    message: String,
    evidence: FindingLink,
) -> Finding {
    let named = process.filter(|_| profile.summary.processes > 1).map(|process| &profile.processes[process.0 as usize]);
    Finding {
        kind,
        function: String::new(),
        message: message + &process.map(|process| in_process(profile, process)).unwrap_or_default(),
        file: None,
        line: None,
        evidence: match process.filter(|_| named.is_some()) {
            Some(process) => evidence.with("process", profile.process_filter(process)).into_parameters(profile),
            None => evidence.into_parameters(profile),
        },
        process: named.map(|process| FindingProcess { pid: process.pid, name: process.name.clone() }),
        stack: Vec::new(),
        bytes: None,
        includes: Vec::new(),
        holder: Vec::new(),
        missed_snapshot: false,
    }
}

/// A finding about a function. Its link has that function selected.
pub fn new_finding(
    profile: &Profile,
    kind: FindingKind,
    culprit: Culprit,
    message: String,
    evidence: FindingLink,
) -> Finding {
    let FindingFrame { function, file, line, .. } = describe_frame(profile, &culprit.attribution.frame);
    let bare = bare_finding(profile, kind, culprit.process, message, evidence.with("function", &function));
    Finding { function, file, line, stack: stack_of(profile, culprit.site), ..bare }
}

/// From the innermost frame outwards, without the plumbing of threads and executors.
fn stack_of(profile: &Profile, site: usize) -> Vec<FindingFrame> {
    let code = &profile.code;
    let innermost = profile.sites[site].stack.0 as usize;
    let stacks = std::iter::successors(Some(innermost), |&inner| (inner != 0).then(|| code.parent_of(inner)));
    let frames = stacks.flat_map(|stack| code.frames_of(stack).iter().rev());
    let shown = frames.filter(|frame| !is_plumbing(code.function_of(frame), code.file_of(frame)));
    shown.take(MAX_STACK_FRAMES).map(|frame| describe_frame(profile, frame)).collect()
}

fn describe_frame(profile: &Profile, frame: &SourceFrame) -> FindingFrame {
    let function = profile.code.function_of(frame);
    FindingFrame {
        function: function.name.clone(),
        file: profile.code.file_of(frame).map(String::from),
        line: (frame.line != 0).then_some(frame.line),
        origin: function.origin,
    }
}

/// The end of a sentence, which names the process if there are several.
pub fn in_process(profile: &Profile, process: ProcessId) -> String {
    let ProcessInfo { name, pid, .. } = &profile.processes[process.0 as usize];
    match profile.contents.service_start_us {
        _ if profile.summary.processes <= 1 => String::new(),
        Some(_) => format!(", on {name}"),
        None => format!(", in {name} (pid {pid})"),
    }
}

/// A time of the trace. A service has the wall clock.
pub fn moment(profile: &Profile, time_ns: u64) -> String {
    if profile.summary.counts_dumps() {
        return format!("dump {}", time_ns.div_ceil(NS_PER_DUMP));
    }
    let Some(start_us) = profile.contents.service_start_us else { return duration(time_ns) };
    let time = SystemTime::UNIX_EPOCH + Duration::from_micros(start_us.max(0) as u64) + Duration::from_nanos(time_ns);
    humantime::format_rfc3339_seconds(time).to_string().replace('T', " ").replace('Z', " UTC")
}

/// The rate per dump if the clock counts dumps, per hour in a trace of an hour or more, and otherwise per second.
pub fn rate(profile: &Profile, bytes_per_second: f64) -> String {
    match profile.summary.duration_ns >= HOUR_NS {
        _ if profile.summary.counts_dumps() => format!("{} per dump", bytes(bytes_per_second as u64)),
        true => format!("{}/h", bytes((bytes_per_second * 3600.0) as u64)),
        false => format!("{}/s", bytes(bytes_per_second as u64)),
    }
}

pub fn short_name(profile: &Profile, attribution: Attribution) -> String {
    function_name(profile, attribution.frame.function)
}

pub fn function_name(profile: &Profile, function: u32) -> String {
    shorten(&profile.code.functions[function as usize].name)
}

/// The end of a sentence, which names the wrapper if there is one.
pub fn through_wrapper(profile: &Profile, attribution: Attribution) -> String {
    match attribution.wrapper {
        0 => String::new(),
        wrapper => format!(", through {}", function_name(profile, wrapper)),
    }
}

/// The word that goes before a heap figure if it is an estimate.
pub fn about(profile: &Profile) -> &'static str {
    if profile.summary.estimated { "about " } else { "" }
}
