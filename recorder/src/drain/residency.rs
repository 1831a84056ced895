//! Samples each process's resident memory.

use std::ops::Range;

use memtrace_format::Record;
use rangemap::RangeSet;

use super::census::Census;
use super::processes::{Process, Processes};
use super::transcript::Transcript;
use crate::clock::thread_cpu_ns;
use crate::procfs::{self, Resident};

const INTERVAL_NS: u64 = 10_000_000;
/// With many processes, samples thin out so that taking them stays under one part in this many of the time.
const TIME_SHARE: u64 = 25;
/// Measuring the recorder's share walks page tables, and that share settles early.
const OWN_SHARE_INTERVAL_NS: u64 = 200_000_000;
const MAX_OWN_RANGE: u64 = 1 << 30;

#[derive(Default)]
pub struct Residency {
    own_ranges: RangeSet<u64>,
    own: Resident,
    /// The total at which `own` was measured, and when.
    own_basis: Option<(Resident, u64)>,
    last: Option<(Resident, u64)>,
    pub census: Census,
}

impl Residency {
    pub fn add_own(&mut self, range: Range<u64>) {
        if (1..MAX_OWN_RANGE).contains(&(range.end - range.start)) {
            self.own_ranges.insert(range);
        }
    }

    /// The program's share, and the recorder's.
    fn measure(&mut self, pid: u32, now_ns: u64) -> Option<(Resident, u64)> {
        let total = procfs::resident(pid)?;
        // The rings count as file-backed, so their growth is seen at once.
        let is_stale = |(basis, when): (Resident, u64)| {
            basis.file != total.file || (basis != total && now_ns - when > OWN_SHARE_INTERVAL_NS)
        };
        if self.own_basis.is_none_or(is_stale) {
            self.own = procfs::resident_in(pid, self.own_ranges.iter().cloned()).unwrap_or(self.own);
            self.own_basis = Some((total, now_ns));
        }
        let own = Resident {
            anonymous: self.own.anonymous.min(total.anonymous),
            file: self.own.file.min(total.file),
            ..total
        };
        let program = Resident { anonymous: total.anonymous - own.anonymous, file: total.file - own.file, ..total };
        Some((program, own.anonymous + own.file))
    }
}

#[derive(Default)]
pub struct Sampler {
    next_ns: u64,
    /// A census costs more than a sample, so it has a share of its own.
    next_census_ns: u64,
}

impl Sampler {
    pub fn sample(&mut self, processes: &mut Processes, transcript: &mut Transcript) {
        let now_ns = transcript.clock.now_ns();
        if now_ns < self.next_ns {
            return;
        }
        // CPU time, since one long wait for a process's memory lock says nothing about the next sample.
        let began = thread_cpu_ns();
        let is_running = |process: &&mut Process| process.is_announced() && !process.is_gone && !process.is_in_exec;
        let Some(total) =
            processes.iter_mut().filter(is_running).filter_map(|it| sample(it, transcript)).reduce(|a, b| a + b)
        else {
            return;
        };
        transcript.totals.peak_rss = transcript.totals.peak_rss.max(Some(total));
        // Early on, memory changes fastest, and a short program would otherwise get a single sample.
        self.next_ns = now_ns + INTERVAL_NS.min(now_ns / 4).max((thread_cpu_ns() - began) * TIME_SHARE);
        if now_ns >= self.next_census_ns {
            let began = thread_cpu_ns();
            processes.iter_mut().filter(is_running).for_each(|process| _ = take_census(process, transcript));
            self.next_census_ns = now_ns + (thread_cpu_ns() - began) * TIME_SHARE;
        }
    }
}

fn take_census(process: &mut Process, transcript: &mut Transcript) -> Option<()> {
    let Residency { census, own_ranges, last, .. } = &mut process.residency;
    let anonymous = last.as_ref()?.0.anonymous;
    let [allocator, mappings, other] =
        census.take_if_due(process.local_pid?, anonymous, &process.anonymous, own_ranges)?;
    let id = process.id(transcript);
    transcript.record(Record::RssBreakdown { process: id, allocator, mappings, other });
    Some(())
}

/// Returns the program's resident bytes.
fn sample(process: &mut Process, transcript: &mut Transcript) -> Option<u64> {
    let (pid, id, now_ns) = (process.local_pid?, process.id(transcript), transcript.clock.now_ns());
    let Some((program, recorder)) = process.residency.measure(pid, now_ns) else {
        // This is also how the end of a raw clone is noticed: the kernel does not cut its robust mutexes.
        process.is_gone = procfs::is_gone(pid);
        return None;
    };
    if process.residency.last.replace((program, recorder)) != Some((program, recorder)) {
        transcript.record(Record::Rss { process: id, anonymous: program.anonymous, file: program.file, recorder });
    }
    if let Some(command) = process.title.check(pid, now_ns) {
        transcript.record(Record::ProcessTitle { process: id, command });
    }
    Some(program.anonymous + program.file)
}
