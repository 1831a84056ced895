//! The processes of a trace, with the totals of each of their threads.

use memtrace_model::metric::Metric;
use memtrace_model::summary::{ProcessInfo, ThreadInfo};

use crate::profile::{Profile, Series, Thread};

/// Empty for formats that do not tell threads apart.
pub fn processes(profile: &Profile) -> Vec<ProcessInfo> {
    if !profile.contents.has_threads {
        return Vec::new();
    }
    let without_totals =
        |thread: &Thread| ThreadInfo { tid: thread.tid, name: thread.name.clone(), ..ThreadInfo::default() };
    let mut threads: Vec<_> = profile.threads.iter().map(without_totals).collect();
    for (id, site) in profile.sites.iter().enumerate() {
        add_site(profile, id, &mut threads[site.thread.0 as usize]);
    }
    let mut processes = profile.processes.clone();
    for (thread, info) in profile.threads.iter().zip(threads) {
        processes[thread.process.0 as usize].threads.push(info);
    }
    processes.split_off(1)
}

fn add_site(profile: &Profile, site: usize, thread: &mut ThreadInfo) {
    let counts = profile.totals.heap_of(site);
    thread.allocations = thread.allocations.saturating_add(counts.allocations as u64);
    thread.allocated_bytes = thread.allocated_bytes.saturating_add(counts.allocated as u64);
    for (index, event) in profile.summary.events.iter().enumerate() {
        let sum = profile.totals.sum_of(Series::of_event(index), site);
        let plus_sum = |time_ns: Option<u64>| Some(time_ns.unwrap_or(0).saturating_add(sum.amount as u64));
        if profile.contents.waits == Some(index) {
            thread.wait_ns = plus_sum(thread.wait_ns);
            continue;
        }
        thread.samples += sum.entries as u64;
        if event.metric == Metric::CpuTime.name() {
            thread.cpu_ns = plus_sum(thread.cpu_ns);
        }
    }
}
