//! Blocks that were never freed, and those of them that are no news.

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::stacks::Origin;
use memtrace_model::summary::Exit;
use memtrace_model::suppressions::Suppressions;
use memtrace_model::units::bytes;
use rustc_hash::FxHashMap;

use super::{Culprit, finding, rank};
use crate::profile::Profile;

const MIN_LEAK: i64 = 1000;
const MAX_LEAKS: usize = 3;

/// What the runtimes set up on first use and keep: stream buffers, thread and loader records, locales, handlers.
const RUNTIME_STATE: &str = "
    leak:^_IO_file_doallocate
    leak:^_IO_wfile_doallocate
    leak:^__GI__IO_file_doallocate
    leak:^_dl_
    leak:dlopen
    leak:pthread_create
    leak:pthread_setspecific
    leak:setlocale
    leak:^_nl_
    leak:textdomain
    leak:gconv
    leak:^__tz
    leak:tzset
    leak:^__nss_
    leak:^getpw
    leak:^getgr
    leak:setenv
    leak:atexit
    leak:^__tls_get_addr
    leak:^std::ios_base::sync_with_stdio
    leak:^std::locale::
    leak:^std::io::stdio::std
    leak:^std::rt::init
    leak:^std::sys::*stack_overflow
    leak:^std::thread::current::
    leak:^std::sync::mpmc::context::
    leak:^std::backtrace_rs::";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Excuse {
    #[default]
    None,
    Runtime,
    Suppressed,
}

/// By site.
pub fn excuses(profile: &Profile, suppressions: &Suppressions) -> Vec<Excuse> {
    let built_in = Suppressions::parse(RUNTIME_STATE).expect("they are well-formed");
    let is_state: Vec<_> =
        profile.functions.iter().map(|it| it.origin == Origin::Runtime && built_in.matches(&it.name)).collect();
    let functions: Vec<_> =
        profile.functions.iter().map(|it| suppressions.matches(&it.name) || suppressions.matches(&it.module)).collect();
    let files: Vec<_> = profile.files.iter().map(|file| suppressions.matches(file)).collect();
    // The user's code under the runtime's, such as a constructor under dlopen, answers for itself.
    let states = profile.fold_stacks(|(is_suppressed, has_caller, is_kept): (bool, bool, bool), frame| {
        let is_runtime = profile.function_of(frame).origin == Origin::Runtime;
        let is_suppressed = is_suppressed || functions[frame.function as usize] || files[frame.file as usize];
        (
            is_suppressed,
            has_caller || !is_runtime,
            is_runtime && (is_kept || !has_caller || is_state[frame.function as usize]),
        )
    });
    let excuse = |(is_suppressed, _, is_kept)| match (is_suppressed, is_kept) {
        (true, _) => Excuse::Suppressed,
        (_, true) => Excuse::Runtime,
        _ => Excuse::None,
    };
    states.into_iter().map(excuse).collect()
}

pub fn find(profile: &Profile, suppressions: &Suppressions) -> Vec<Finding> {
    let summary = &profile.summary;
    // A program that was killed or is still running has had no chance to free. Other formats do not say how it ended.
    let has_ended = summary.exit.map_or(summary.format != "mtrace", |exit| matches!(exit, Exit::Code(_)));
    if !has_ended || !summary.complete || profile.owners.is_empty() {
        return Vec::new();
    }
    // Nor has one that called exec.
    let last_images: FxHashMap<_, _> =
        profile.processes.iter().enumerate().map(|(id, process)| (process.pid, id)).collect();
    let excuses = excuses(profile, suppressions);
    let counts = |&(site, _): &(usize, i64)| {
        let process = profile.threads[profile.sites[site].thread.0 as usize].process.0 as usize;
        let is_last = last_images[&profile.processes[process].pid] == process;
        excuses[site] == Excuse::None && is_last && profile.owners[site].is_code(profile)
    };
    let culprits = rank(&profile.owners, profile.totals.heap.iter().map(|it| it.leaked).enumerate().filter(counts));
    let least = MIN_LEAK.max(culprits.first().map_or(0, |largest| largest.value / 100));
    let leak = |Culprit { owner, value }| {
        let amount = format!("{}{}", if summary.estimated { "about " } else { "" }, bytes(value as u64));
        let message = format!("{} allocated {amount} that was never freed{}", owner.name(profile), owner.via(profile));
        finding(profile, FindingKind::Leak, Some(owner), message, &[("metric", "leaked_bytes".into())])
    };
    culprits.into_iter().take(MAX_LEAKS).filter(|culprit| culprit.value >= least).map(leak).collect()
}
