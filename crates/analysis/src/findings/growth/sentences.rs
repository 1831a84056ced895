//! Words the findings about growth and about deaths.

use memtrace_model::diagnostic::ATTACHED;
use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::metric::Metric;
use memtrace_model::summary::{Ending, ProcessInfo, is_request_to_stop};
use memtrace_model::units::{bytes, counted, duration};

use super::causes::Cause;
use super::deaths::{Death, LastRise};
use super::rise::Rise;
use crate::findings::levels::Memory;
use crate::findings::ranking::Culprit;
use crate::findings::wording::{
    FindingLink, about, bare_finding, in_process, moment, new_finding, rate, short_name, through_wrapper,
};
use crate::profile::{HeapDetail, ProcessId, Profile};

/// `other_processes` is the number of further ones in which the same function grows.
pub fn growth(profile: &Profile, cause: &Cause, other_processes: usize, death: Option<&Death>) -> Finding {
    let Rise { memory, from_ns, to_ns, remarks, process, .. } = *cause.rise;
    let culprit = cause.main.culprit;
    let mut message = format!(
        "{} {}{}{} {}",
        short_name(profile, culprit.attribution),
        if memory == Memory::Heap { format!("grows by {}", about(profile)) } else { "maps a further ".into() },
        rate(profile, cause.main.bytes_per_second),
        // Every curve of dumps has steps.
        if remarks.is_stepwise && profile.contents.heap != HeapDetail::Dumps { ", in steps," } else { "" },
        match remarks.ends_idle {
            true => format!(
                "from {} until it nearly stopped allocating at {}",
                moment(profile, from_ns),
                moment(profile, to_ns)
            ),
            false => format!("since {}", moment(profile, from_ns)),
        },
    );
    message += &through_wrapper(profile, culprit.attribution);
    if remarks.jumps > 0.0 {
        message += &format!(", plus {} at once", bytes(remarks.jumps as u64));
    }
    if remarks.is_net {
        message += ", not counting the blocks that only replace others";
    }
    if let Some((rest, has_further)) = cause.rest {
        let name = short_name(profile, rest.culprit.attribution);
        let rate = rate(profile, rest.bytes_per_second);
        message += &format!(", and {name}{} with it by {rate}", if has_further { " and others" } else { "" });
    }
    if let Some(death) = death {
        message += &format!("; {}", describe_memory_at_death(profile, death));
    }
    if other_processes > 0 {
        message += &in_process(profile, process);
        // Only the largest causes have been named, so a high count may be short.
        let others = if other_processes < 10 { counted(other_processes as u64, "other") } else { "many others".into() };
        message += &format!(" and likewise in {others}");
    }
    // The link leaves out start-up, in which caches fill too.
    let start_ns = profile.processes[process.0 as usize].start_ns;
    let evidence = evidence(memory).starting_at(from_ns.max(start_ns + (to_ns - start_ns) / 5)).ending_at(to_ns);
    let culprit = Culprit { process: culprit.process.filter(|_| other_processes == 0), ..culprit };
    Finding {
        bytes: Some((cause.gain + remarks.jumps) as u64),
        includes: death.map(|_| FindingKind::Killed).into_iter().collect(),
        ..new_finding(profile, FindingKind::Growth, culprit, message, evidence)
    }
}

/// `cause` is that of the death's rise.
pub fn death(profile: &Profile, death: &Death, cause: &Cause) -> Finding {
    let Rise { memory, from_ns, to_ns, process, .. } = death.rise;
    let attribution = cause.main.culprit.attribution;
    let name = short_name(profile, attribution);
    let gain = format!("{}{}", about(profile), bytes(cause.main.gain as u64));
    let held = describe_memory_at_death(profile, death);
    let through = through_wrapper(profile, attribution);
    let verb = if memory == Memory::Heap { "took" } else { "mapped" };
    let (kind, message, evidence) = match death.kind {
        LastRise::Burst => {
            let end_ns = profile.processes[process.0 as usize].end_ns.unwrap_or(to_ns);
            let message =
                format!("{name} {verb} {gain} within the last {}{through}; {held}", duration(end_ns - from_ns));
            (FindingKind::Growth, message, evidence(memory).starting_at(from_ns).ending_at(end_ns.saturating_sub(1)))
        }
        LastRise::Earlier => {
            let message = format!("{name} rose last, by {gain} until {}{through}; {held}", moment(profile, to_ns));
            (FindingKind::Killed, message, evidence(memory).starting_at(from_ns).ending_at(to_ns))
        }
        LastRise::StartUp => {
            let message = format!("{name} held most, {gain}{through}, and nothing rose sharply after start-up; {held}");
            (FindingKind::Killed, message, evidence(memory))
        }
    };
    Finding {
        bytes: Some(cause.gain as u64),
        includes: (kind == FindingKind::Growth).then_some(FindingKind::Killed).into_iter().collect(),
        ..new_finding(profile, kind, cause.main.culprit, message, evidence)
    }
}

/// One finding for the processes that were killed and have none yet. The summary itself tells of a sole process.
pub fn other_deaths(profile: &Profile, findings: &[Finding]) -> Option<Finding> {
    let is_named = |info: &ProcessInfo| {
        let mut deaths = findings.iter().filter(|finding| finding.counts_as(FindingKind::Killed));
        deaths.any(|finding| finding.process.as_ref().is_none_or(|named| named.pid == info.pid))
    };
    let death_of = |(id, info): (u32, &ProcessInfo)| match info.ending? {
        Ending::Killed { signal } if !is_request_to_stop(signal) && !is_named(info) => Some((id, signal, info.end_ns?)),
        _ => None,
    };
    let mut deaths = (0..).zip(&profile.processes).filter_map(death_of).filter(|_| profile.summary.processes > 1);
    let (id, signal, end_ns) = deaths.next()?;
    let others = match deaths.count() {
        0 => String::new(),
        count => format!(" and {}", counted(count as u64, "other")),
    };
    let message = format!("a process {} at {}", describe_kill(signal), moment(profile, end_ns));
    let mut finding = bare_finding(profile, FindingKind::Killed, Some(ProcessId(id)), message, FindingLink::default());
    finding.message += &others;
    Some(finding)
}

/// What the process held when it died.
fn describe_memory_at_death(profile: &Profile, death: &Death) -> String {
    let mut held = format!("{}{}", about(profile), bytes(death.heap_bytes as u64));
    if death.rise.memory == Memory::Mapped {
        held += &format!(" of heap and {} of mappings", bytes(death.mapped_bytes as u64));
    }
    if profile.summary.message_of(ATTACHED).is_some() {
        held += " from after the attach";
    }
    format!("the process held {held} when it {}", describe_kill(death.signal))
}

fn describe_kill(signal: Option<u32>) -> String {
    signal.map_or("was killed".into(), |signal| format!("was killed by signal {signal}"))
}

fn evidence(memory: Memory) -> FindingLink {
    FindingLink::default().metric(if memory == Memory::Heap { Metric::GrowthBytes } else { Metric::MappedBytes }.name())
}
