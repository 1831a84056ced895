//! Each process's PSS: its resident memory, with each page divided by the number of processes that have it.
//!
//! Reading the shares walks all page tables and holds a process's memory lock, so it is done seldom, on another
//! thread. Shares of different moments do not add up, so a *sweep* reads all processes, and replaces all shares at
//! once. Between sweeps, PSS follows the cheap samples of RSS, as far as it is certain that a page is new:
//!
//! - A new anonymous page is private.
//! - A new file-backed or shared page may be one that another process has already. Such pages count only beyond the
//!   number that all other processes have.
//! - A spike that only the high-water mark shows may be of either kind, and counts like file-backed pages.
//! - What a forked child has at first is its parent's, whose share still covers it.
//!
//! What RSS does not show, such as a copy on write or the share of a process that has ended, is missing until the next
//! sweep.

use std::cell::LazyCell;
use std::io::ErrorKind;
use std::sync::mpsc::{Receiver, TryRecvError};

use memtrace_format::{ProcessId, Record};
use memtrace_model::diagnostic;
use rustc_hash::{FxHashMap, FxHashSet};

use super::resident::Resident;
use crate::procfs::{PageShares, Rss, Sweep};
use crate::trace::{Trace, TraceWriter};

const INTERVAL_NS: u64 = 50_000_000;
/// The pause after a sweep is at least this many times its cost, which bounds the recorder's CPU time, and this many
/// times its cost for each process, which bounds the time for which one is locked.
const MIN_PAUSE_PER_COST: u64 = 20;
const MIN_PAUSE_PER_PROCESS_COST: u64 = 100;
/// While the processes and their file-backed pages stay the same, the pause is this many times as long.
const QUIET_PAUSES: u64 = 8;
/// File-backed pages count as the same until they have changed by this many bytes, and by this share of PSS.
const MIN_CHANGE_BYTES: u64 = 1 << 20;
const MIN_CHANGE_PERCENT: u64 = 2;

/// What is known of one process's shares.
struct Estimate {
    /// The process's latest reading.
    rss: Rss,
    /// The anonymous bytes that are other processes' share.
    shared_anonymous: u64,
    /// The file-backed bytes at the last sweep, and its share of them.
    swept_file: u64,
    file_share: u64,
    written_bytes: u64,
}

impl Estimate {
    /// For a process that no sweep has read. `largest_other` is the most anonymous bytes that it can share.
    fn first(resident: &Resident, largest_other: u64) -> Self {
        let inherited = if resident.is_recorded_from_start { Rss::default() } else { resident.rss };
        Self {
            rss: resident.rss,
            shared_anonymous: inherited.anonymous.min(largest_other),
            swept_file: inherited.file,
            file_share: 0,
            written_bytes: 0,
        }
    }

    fn correct(&mut self, PageShares { resident, proportional }: PageShares) {
        self.shared_anonymous = resident.anonymous.saturating_sub(proportional.anonymous);
        self.swept_file = resident.file;
        self.file_share = proportional.file;
    }

    /// Returns the PSS that goes with a new sample.
    fn follow(&mut self, rss: Rss, file_of_others: u64) -> u64 {
        self.shared_anonymous = self.shared_anonymous.min(rss.anonymous);
        let gained = rss.file.saturating_sub(self.swept_file).saturating_sub(file_of_others);
        let lost = self.swept_file.saturating_sub(rss.file);
        rss.anonymous - self.shared_anonymous + (self.file_share + gained).saturating_sub(lost)
    }
}

struct RunningSweep {
    processes: Vec<ProcessId>,
    result: Receiver<Sweep>,
}

#[derive(Default)]
pub struct PssSampler {
    estimates: FxHashMap<ProcessId, Estimate>,
    running_sweep: Option<RunningSweep>,
    /// The processes of the last sweep that has finished.
    swept: Vec<ProcessId>,
    /// A forked process is running that is not among them.
    has_new_fork: bool,
    swept_at_ns: u64,
    pause_ns: u64,
    /// Of processes that were running before the recording, nothing is known until the first sweep.
    has_baseline: bool,
    /// If above 1, the pauses are this many times as long as usual.
    pub slowdown: u64,
    has_reported_unreadable: bool,
}

impl PssSampler {
    /// Writes the PSS of all running processes, as far as it has changed.
    pub fn sample(&mut self, now_ns: u64, residents: &[Resident], trace: &mut Trace) {
        let running: FxHashSet<_> = residents.iter().map(|resident| resident.process).collect();
        // The end of a process may reach the file later, while the others have its share already.
        for (process, estimate) in self.estimates.extract_if(|process, _| !running.contains(process)) {
            if estimate.written_bytes > 0 {
                trace.writer.write(Record::Pss { process, bytes: 0 });
            }
        }
        self.update_estimates(residents);
        self.take_sweep(now_ns, residents, trace);
        let swept = LazyCell::new(|| FxHashSet::from_iter(&self.swept));
        self.has_new_fork =
            residents.iter().any(|resident| !resident.is_recorded_from_start && !swept.contains(&resident.process));
        self.write_changes(residents, &mut trace.writer);
    }

    /// Writes the PSS of these processes, and leaves that of the others as it is.
    pub fn follow(&mut self, residents: &[Resident], writer: &mut TraceWriter) {
        self.update_estimates(residents);
        self.write_changes(residents, writer);
    }

    /// The end of the process is in the file.
    pub fn forget(&mut self, process: ProcessId) {
        self.estimates.remove(&process);
    }

    fn update_estimates(&mut self, residents: &[Resident]) {
        for resident in residents {
            self.has_baseline |= resident.is_recorded_from_start;
            if let Some(estimate) = self.estimates.get_mut(&resident.process) {
                estimate.rss = resident.rss;
                continue;
            }
            let others = residents.iter().filter(|other| other.process != resident.process).map(|other| other.rss);
            let known = self.estimates.values().map(|estimate| estimate.rss);
            let largest_other = others.chain(known).map(|rss| rss.anonymous).max().unwrap_or(0);
            self.estimates.insert(resident.process, Estimate::first(resident, largest_other));
        }
    }

    pub fn is_sweep_due(&self, now_ns: u64, residents: &[Resident]) -> bool {
        let waited_ns = now_ns - self.swept_at_ns;
        if self.running_sweep.is_some() || waited_ns < self.pause_ns {
            return false;
        }
        let sum = |bytes: fn(&Estimate) -> u64| self.estimates.values().map(bytes).sum::<u64>();
        let min_change = MIN_CHANGE_BYTES.max(sum(|estimate| estimate.written_bytes) * MIN_CHANGE_PERCENT / 100);
        let file_change_of =
            |resident: &Resident| resident.rss.file.abs_diff(self.estimates[&resident.process].swept_file);
        let has_changed = !residents.iter().map(|resident| &resident.process).eq(&self.swept)
            || residents.iter().map(file_change_of).sum::<u64>() >= min_change;
        // A process that runs alone, with a heap of its own, is spared the walk.
        let may_share = residents.len() > 1 || sum(|estimate| estimate.shared_anonymous) >= min_change;
        has_changed || (may_share && waited_ns >= self.pause_ns * QUIET_PAUSES)
    }

    /// An upper bound on the anonymous bytes that a process shares. There is none while a sweep has yet to read a new
    /// fork, which may be its child.
    pub fn max_shared_anonymous(&self, process: ProcessId) -> Option<u64> {
        let is_current = self.estimates.len() == 1 || !self.has_new_fork;
        // At least half of each shared page is the share of others.
        self.estimates.get(&process).filter(|_| is_current).map(|estimate| 2 * estimate.shared_anonymous)
    }

    /// Drops the sweep that is running.
    pub fn discard_sweep(&mut self) {
        self.running_sweep = None;
    }

    /// `result` will have the shares of `processes`, in their order.
    pub fn await_sweep(&mut self, processes: Vec<ProcessId>, result: Receiver<Sweep>) {
        self.running_sweep = Some(RunningSweep { processes, result });
    }

    fn take_sweep(&mut self, now_ns: u64, residents: &[Resident], trace: &mut Trace) {
        let Some(running) = self.running_sweep.take() else { return };
        let sweep = match running.result.try_recv() {
            Ok(sweep) => sweep,
            Err(TryRecvError::Empty) => {
                self.running_sweep = Some(running);
                return;
            }
            Err(TryRecvError::Disconnected) => return,
        };
        let pause_per_cost = MIN_PAUSE_PER_COST.max(MIN_PAUSE_PER_PROCESS_COST / running.processes.len() as u64);
        self.pause_ns = INTERVAL_NS.max(sweep.cpu_ns * pause_per_cost) * self.slowdown.max(1);
        self.swept_at_ns = now_ns;
        self.has_baseline = true;
        let mut shares_by_process: FxHashMap<_, _> = running.processes.iter().zip(sweep.shares).collect();
        for &Resident { process, rss, .. } in residents {
            let shares = match shares_by_process.remove(&process) {
                Some(Ok(shares)) => shares,
                Some(Err(error)) if error.kind() == ErrorKind::PermissionDenied => {
                    self.report_unreadable(trace);
                    PageShares { resident: rss, proportional: rss }
                }
                _ => continue,
            };
            self.estimates.entry(process).and_modify(|estimate| estimate.correct(shares));
        }
        self.swept = running.processes;
    }

    fn report_unreadable(&mut self, trace: &mut Trace) {
        if !std::mem::replace(&mut self.has_reported_unreadable, true) {
            let message = "PSS counts all pages of a process that has changed its user or is not dumpable, and may be \
                           too high; record as root to read its shares";
            trace.report(diagnostic::PSS_UNREADABLE, message);
        }
    }

    /// Decreases come first, then each spike by itself, and then increases, so that no sum in between is too high.
    fn write_changes(&mut self, residents: &[Resident], writer: &mut TraceWriter) {
        if !self.has_baseline {
            return;
        }
        let all_file: u64 = self.estimates.values().map(|estimate| estimate.rss.file).sum();
        let mut total: u64 = self.estimates.values().map(|estimate| estimate.written_bytes).sum();
        let mut decreases = Vec::new();
        let mut spikes = Vec::new();
        let mut increases = Vec::new();
        for &Resident { process, rss, spike_bytes, .. } in residents {
            let Some(estimate) = self.estimates.get_mut(&process) else { continue };
            let file_of_others = all_file - rss.file;
            let bytes = estimate.follow(rss, file_of_others);
            if spike_bytes > file_of_others {
                spikes.push((process, bytes + spike_bytes - file_of_others));
                spikes.push((process, bytes.min(estimate.written_bytes)));
            }
            if bytes < estimate.written_bytes {
                decreases.push((process, bytes));
            } else if bytes > estimate.written_bytes {
                increases.push((process, bytes));
            }
        }
        for (process, bytes) in decreases.into_iter().chain(spikes).chain(increases) {
            let Some(estimate) = self.estimates.get_mut(&process) else { continue };
            total = total - std::mem::replace(&mut estimate.written_bytes, bytes) + bytes;
            writer.write(Record::Pss { process, bytes });
            writer.totals.peak_pss = writer.totals.peak_pss.max(Some(total).filter(|&bytes| bytes > 0));
        }
    }
}
