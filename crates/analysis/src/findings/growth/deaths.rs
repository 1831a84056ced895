//! What rose last in a process that was killed.

use memtrace_model::summary::{Ending, is_request_to_stop};

use super::envelope::{changes_of, floor_of, highest};
use super::rise::{Remarks, Rise, share_gain};
use super::shape::start_of;
use crate::findings::curves::{is_long_enough, median};
use crate::findings::levels::{Levels, Memory, ProcessLevels};
use crate::findings::site_steps::sum_of;
use crate::profile::{ProcessId, Profile};

/// A process that held less did not die of its memory, and a smaller rise is not worth naming.
const MIN_BYTES: f64 = 1_000_000.0;
const MAX_DEATHS: usize = 3;

/// What a process's memory did before its death.
#[derive(Clone, Copy, PartialEq)]
pub enum LastRise {
    /// It rose up to the end, faster than before and to a new height.
    Burst,
    /// It rose after start-up, but evenly, or was level afterwards.
    Earlier,
    /// Nothing rose markedly after start-up, so the rise is all that the process held.
    StartUp,
}

pub struct Death {
    pub signal: Option<u32>,
    pub kind: LastRise,
    pub rise: Rise,
    pub heap_bytes: f64,
    pub mapped_bytes: f64,
}

impl Death {
    /// Whether it was asked to stop, which is only worth a finding if its memory was running away.
    pub fn was_asked(&self) -> bool {
        is_request_to_stop(self.signal)
    }
}

/// The deaths of the processes that held most, in that order.
pub fn find(profile: &Profile, levels: &Levels, noise_bytes: f64) -> Vec<Death> {
    let death_of = |(id, levels): (u32, &ProcessLevels)| {
        let Ending::Killed { signal } = profile.processes[id as usize].ending? else { return None };
        let of_memory = |memory| death(ProcessId(id), levels, memory, signal, MIN_BYTES.max(noise_bytes));
        // Much that is mapped is only reserved, so mappings count only if they are what ran away.
        let mapped = of_memory(Memory::Mapped).filter(|death| death.kind == LastRise::Burst);
        let weight = |death: &Death| if death.kind == LastRise::Burst { death.rise.gain } else { 0.0 };
        mapped.into_iter().chain(of_memory(Memory::Heap)).max_by(|a, b| weight(a).total_cmp(&weight(b)))
    };
    let mut deaths: Vec<_> = (0..).zip(&levels.processes).filter_map(death_of).collect();
    deaths.sort_by(|a, b| a.was_asked().cmp(&b.was_asked()).then(b.heap_bytes.total_cmp(&a.heap_bytes)));
    deaths.truncate(MAX_DEATHS);
    deaths
}

fn death(
    process: ProcessId,
    levels: &ProcessLevels,
    memory: Memory,
    signal: Option<u32>,
    min_rise: f64,
) -> Option<Death> {
    let steps = levels.of(memory);
    let held_bytes = sum_of(&steps.last);
    let end_ns = levels.end_ns.filter(|_| held_bytes >= MIN_BYTES)?;
    // The open step has no mean, so the level at the death is the curve's last point.
    let curve = [steps.totals.as_slice(), &[held_bytes]].concat();
    let last = curve.len() - 1;
    let min_rise = min_rise.max(held_bytes / 10.0);
    let sharp_rise = last_rise(&curve, min_rise);
    let has_risen_evenly = last > 0 && held_bytes - curve[last / 2] >= 2.0 * min_rise;
    let found = sharp_rise.or(has_risen_evenly.then_some((0, last))).filter(|_| steps.has_sites());
    // An even rise is for the rules on growth to judge, unless the life was too brief for them.
    let is_sudden = if is_long_enough(&levels.clock) { sharp_rise.is_some() } else { !is_request_to_stop(signal) };

    let (kind, gain, from_ns, to_ns, sites) = match found {
        Some((from, to)) => {
            let earlier = start_of(&curve).min(from)..=from;
            let peaks = levels.heap_peaks.get(earlier.clone()).filter(|_| memory == Memory::Heap);
            let is_new_height = held_bytes > 1.1 * highest(&curve[earlier]).max(peaks.map_or(0.0, highest));
            let is_burst = last - to <= curve.len() / 8 && is_new_height && is_sudden;
            let gain = floor_of(&curve)[to] - curve[from];
            let late = steps.steps.get(to).unwrap_or(&steps.last);
            let to_ns = if to == last { end_ns } else { levels.clock.start_of(to + 1) };
            let sites = share_gain(&steps.steps[from], late, gain);
            (
                if is_burst { LastRise::Burst } else { LastRise::Earlier },
                gain,
                levels.clock.start_of(from),
                to_ns,
                sites,
            )
        }
        None => {
            (LastRise::StartUp, held_bytes, levels.clock.start_ns, end_ns, share_gain(&[], &steps.last, held_bytes))
        }
    };
    let rise = Rise { process, memory, from_ns, to_ns, gain, sites, remarks: Remarks::default() };
    Some(Death { signal, kind, rise, heap_bytes: sum_of(&levels.heap.last), mapped_bytes: sum_of(&levels.mapped.last) })
}

/// The first and last point of the last stretch after start-up in which the curve rises by `min_rise` for good, and
/// much faster than it usually does.
fn last_rise(curve: &[f64], min_rise: f64) -> Option<(usize, usize)> {
    let rises = changes_of(&floor_of(curve));
    let min_pace = (min_rise / 20.0).max(3.0 * median(&rises));
    let mut to = rises.len();
    while let Some(last_steep) = rises[..to].iter().rposition(|&rise| rise > min_pace) {
        let from = rises[..last_steep].iter().rposition(|&rise| rise <= min_pace).map_or(0, |level| level + 1);
        if rises[from..=last_steep].iter().sum::<f64>() >= min_rise {
            return (last_steep >= start_of(curve)).then_some((from, last_steep + 1));
        }
        to = from;
    }
    None
}
