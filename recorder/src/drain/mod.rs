//! Merges the rings and perf's records into one order and writes that to the file.
//!
//! Each round reads the clock, then the rings' heads, and takes the records stamped before that reading. This never
//! waits for a thread: a free is published before the allocator runs, so whatever could precede a taken record is
//! already visible, and a record that turns up late was concurrent with all that was taken.

mod binaries;
mod blind_spots;
mod census;
mod flow;
mod mailbox;
mod named_code;
mod processes;
mod profiler;
mod reader;
mod records;
mod residency;
mod roster;
mod snapshots;
mod stacks;
mod title;
mod transcript;
mod watch;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use memtrace_format::Record;
use memtrace_model::units::{count, counted, duration};
use memtrace_shm::{PAGE_WORDS, Pool, RING_PAGES};

use crate::clock::Clock;
use crate::output::Output;
use crate::segment::Segment;
use processes::Processes;
use reader::Reader;
use records::Lane;
use watch::Watch;

pub use blind_spots::is_foreign;
pub use mailbox::Mailbox;
pub use profiler::Profiler;
pub use transcript::{Totals, Transcript};

/// A file that is still being written is at most this far behind.
const FLUSH_INTERVAL_NS: u64 = 500_000_000;

/// The place of perf's records among the rings.
const PROFILER: usize = usize::MAX;

pub enum Load {
    Idle,
    Busy,
    /// A ring was half full, so its thread may soon have to wait.
    Behind,
}

pub struct Outcome {
    pub totals: Totals,
    /// Each with whether it means that data is missing.
    pub diagnostics: Vec<(String, bool)>,
    /// Paths and ids.
    pub modules: Vec<(PathBuf, String)>,
    pub file_bytes: io::Result<u64>,
    /// Processes whose heap was still being recorded.
    pub running: Vec<u32>,
}

pub struct Drain<'a> {
    segment: &'a Segment,
    pool: &'static Pool,
    mailbox: Mailbox,
    lanes: Vec<(Reader, Lane)>,
    processes: Processes,
    pub transcript: Transcript,
    sampler: residency::Sampler,
    profiler: Option<Profiler>,
    watch: Option<Watch>,
    flushed_ns: u64,
}

impl<'a> Drain<'a> {
    /// `command` has NUL between its arguments.
    pub fn new(
        segment: &'a Segment,
        clock: Clock,
        mailbox: Mailbox,
        output: Output,
        command: Vec<u8>,
        profiler: Option<Profiler>,
    ) -> Self {
        let (pool, mut transcript) = (segment.pool(), Transcript::begin(output, clock, command));
        transcript.totals.sample_bytes = pool.control.sample_bytes.load(Relaxed);
        profiler.iter().for_each(|profiler| profiler.begin(&mut transcript));
        let (lanes, sampler, watch, flushed_ns) = Default::default();
        Self {
            segment,
            pool,
            mailbox,
            lanes,
            processes: Processes::new(),
            transcript,
            sampler,
            profiler,
            watch,
            flushed_ns,
        }
    }

    /// A program that was started with the preload library.
    pub fn expect(&mut self, pid: u32, program: &[u8]) {
        self.transcript.blind_spots.expect(pid, program);
    }

    /// A process that was running already.
    pub fn attach(&mut self, pid: u32) {
        self.profiler.iter_mut().for_each(|profiler| profiler.attach(pid, &mut self.transcript));
        (self.watch, self.processes.is_attached) = (Some(Watch::new(pid)), true);
        if self.pool.control.attached_at.load(Relaxed) != 0 {
            let message =
                "the recording began while the process ran: earlier blocks are unknown, and no heap figure counts them";
            self.transcript.diagnose("attached", message.into(), false);
        }
    }

    pub fn end_flow(&mut self) {
        self.profiler.iter_mut().for_each(|profiler| profiler.end_flow(&mut self.transcript));
    }

    pub fn max_poll_interval(&self) -> Duration {
        self.profiler.as_ref().map_or(Duration::MAX, |profiler| profiler.session.max_poll_interval())
    }

    pub fn mailbox(&self) -> RawFd {
        self.mailbox.descriptor()
    }

    pub fn has_failed(&self) -> bool {
        self.transcript.output.has_failed()
    }

    pub fn file_bytes(&self) -> u64 {
        self.transcript.output.bytes_written()
    }

    pub fn round(&mut self) -> Load {
        let limit = self.transcript.clock.tick();
        self.find_new_rings();
        self.find_deaths();
        // A process that was just found gone may have started a thread since the first look.
        self.find_new_rings();
        let fullest = self.lanes.iter_mut().map(|(reader, _)| reader.refresh()).max().unwrap_or(0);

        let perf_share = self.profiler.as_mut().map_or(0.0, |profiler| profiler.gather(&mut self.transcript));

        self.merge(limit);
        self.lanes.retain(|(reader, _)| !reader.is_closed());

        let now_ns = self.transcript.advance_to_tick();
        let has_mail = self.mailbox.deliver(self.segment, &mut self.processes, &mut self.transcript);
        self.sampler.sample(&mut self.processes, &mut self.transcript);
        if now_ns - self.flushed_ns >= FLUSH_INTERVAL_NS {
            self.transcript.output.flush();
            self.flushed_ns = now_ns;
        }
        match fullest as usize {
            _ if perf_share > 0.25 => Load::Behind,
            0 if !has_mail && perf_share < 0.05 => Load::Idle,
            words if words < RING_PAGES * PAGE_WORDS / 2 => Load::Busy,
            _ => Load::Behind,
        }
    }

    fn find_new_rings(&mut self) {
        self.pool.rings_new.drain(|number| {
            let reader = Reader::new(self.pool, number);
            let lane = Lane::open(&reader, &mut self.processes);
            self.lanes.push((reader, lane));
        });
    }

    fn find_deaths(&mut self) {
        if let Some(watch) = &mut self.watch {
            watch.check(self.pool, &mut self.lanes, &mut self.processes, &mut self.transcript);
        }
        for (reader, lane) in &mut self.lanes {
            let process = &mut self.processes[lane.process];
            if !reader.is_abandoned && (reader.has_dead_owner() || lane.is_dead || process.is_gone) {
                reader.is_abandoned = true;
                process.living_writers -= 1;
            }
        }
        self.processes.check_unwatched();
    }

    fn merge(&mut self, limit: u64) {
        self.processes.end_finished(&mut self.transcript);
        let mut waiting = BinaryHeap::new();
        for index in (0..self.lanes.len()).chain([PROFILER]) {
            self.requeue(index, limit, &mut waiting);
        }
        while let Some(Reverse((_, index))) = waiting.pop() {
            let until = waiting.peek().map_or(limit, |Reverse((order, _))| order / 2);
            match self.lanes.get_mut(index) {
                Some((reader, lane)) => lane.take_run(reader, until, &mut self.processes, &mut self.transcript),
                None => self.profiler.iter_mut().for_each(|profiler| profiler.take_next(&mut self.transcript)),
            }
            self.requeue(index, limit, &mut waiting);
        }
    }

    /// Puts a ring back in line, or closes it. A process ends right after its last record, so that its memory does
    /// not overlap with that of the next one that its parent starts.
    #[inline]
    fn requeue(&mut self, index: usize, limit: u64, waiting: &mut BinaryHeap<Reverse<(u64, usize)>>) {
        let Some((reader, lane)) = self.lanes.get_mut(index) else {
            let stamp = self.profiler.as_ref().and_then(|profiler| profiler.next_stamp(&self.transcript));
            return waiting.extend(stamp.map(|stamp| Reverse((stamp * 2, PROFILER))));
        };
        match reader.peek() {
            Some(record) if record.stamp < limit => waiting.push(Reverse((record.order(), index))),
            None if reader.is_abandoned => {
                lane.close(reader, &mut self.processes, &mut self.transcript);
                reader.close();
            }
            _ => {}
        }
    }

    /// `limit` is the flag that ended the recording early, if one did.
    pub fn finish(mut self, status: Option<ExitStatus>, limit: Option<&str>) -> Outcome {
        self.end_flow();
        // The second round takes what threads that still run wrote before they saw the pool closed.
        self.processes.check_all();
        self.round();
        self.pool.control.closed.store(true, Relaxed);
        self.round();

        let (control, transcript) = (&self.pool.control, &mut self.transcript);
        let running = self.processes.finish(transcript);
        self.profiler.into_iter().for_each(|profiler| profiler.finish(transcript));
        if let Some(flag) = limit {
            let time = duration(transcript.clock.now_ns());
            transcript.diagnose(
                "limit_reached",
                format!("{flag} closed the trace after {time}; the program ran on"),
                false,
            );
        } else if !running.is_empty() && self.watch.is_none() {
            let message = format!(
                "{} had not ended when the recording was interrupted",
                counted(running.len() as u64, "process")
            );
            transcript.diagnose("still_running", message, false);
        }
        if let lost @ 1.. = control.lost_events.load(Relaxed) {
            let cause = "more than 16,384 threads ran at once, or the program was out of address space";
            transcript.diagnose(
                "lost_events",
                format!("{} could not be recorded: {cause}", counted(lost, "event")),
                true,
            );
        }
        if control.checks_stacks.load(Relaxed) {
            let (checked, differing) = (control.stacks_checked.load(Relaxed), control.stacks_differing.load(Relaxed));
            let message =
                format!("{} of {} differ from the system unwinder's", count(differing), counted(checked, "stack"));
            transcript.diagnose(if differing == 0 { "stacks_agree" } else { "stacks_differ" }, message, false);
        }
        match status.map(|status| (status.code(), status.signal())) {
            Some((Some(code), _)) => transcript.record(Record::Exited { code: code as u32 }),
            Some((_, Some(signal))) => transcript.record(Record::Killed { signal: signal as u32 }),
            _ => {}
        }
        self.transcript.finish(running.into_iter().flatten().collect())
    }
}
