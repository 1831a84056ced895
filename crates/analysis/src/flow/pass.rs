//! One pass over all streams of packets.
//!
//! A thread's stack goes with it from CPU to CPU, so the streams are merged by time. The decoder stops wherever
//! tracing starts afresh, since only there can the thread change. The stream with the earliest such stop goes next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use memtrace_binaries::AddressMap;
use memtrace_pt::{Block, CallStack, Decoder, Event, FlowSink, Gap, StopReason};
use rustc_hash::FxHashMap;

use super::binaries::BinaryCache;
use super::process_code::{ProcessCode, ProcessCodeReader};
use super::slicer::Slicer;
use super::stats::{GapCause, PassStats};
use super::unseen_turns::UnseenTurns;
use crate::build::Builder;
use crate::error::Result;
use crate::profile::ThreadId;
use crate::store::capture::{Capture, PacketRun, Stream};

const FIRST_KERNEL_ADDRESS: u64 = 1 << 63;
/// This many changes of a stack may wait for the next timing packet.
const MAX_PENDING_CHANGES: usize = 1 << 16;
/// As a time to flush with, this makes pending changes wait no longer, and gives them the last known time.
const WITHOUT_WAITING: Option<u64> = Some(0);
/// The kernel may report a CPU's first thread so long before the first packet, without any having been overwritten.
const MAX_START_DELAY_NS: u64 = 20_000;

#[derive(Clone, Copy, PartialEq)]
pub enum PassMode {
    /// Learns the callers that returns show, and whether time passes at all.
    Survey,
    RecordByTime,
    /// The clock is the number of instructions that all threads have run.
    RecordByCount,
}

/// Each thread's id with its stack, which after a survey knows the callers that returns have shown.
pub type CallStacks = Vec<(u32, CallStack)>;

/// Decodes the whole capture. `surveyed` is what the survey returned, and is empty for the survey itself.
pub fn run(
    capture: &Capture,
    binaries: &mut BinaryCache,
    builder: &mut Builder,
    mode: PassMode,
    surveyed: CallStacks,
) -> Result<(CallStacks, PassStats)> {
    let slicers = surveyed.into_iter().map(|(thread, stack)| (thread, Slicer::new(stack.for_second_pass()))).collect();
    let mut pass = Pass {
        capture,
        binaries,
        builder,
        mode,
        slicers,
        processes: FxHashMap::default(),
        unseen_turns: UnseenTurns::default(),
        stats: PassStats::default(),
    };
    let mut cursors: Vec<_> = capture.streams.values().map(|stream| StreamCursor::new(stream, capture)).collect();
    let mut by_time: BinaryHeap<_> = (0..cursors.len()).map(|index| Reverse((0, index))).collect();
    while let Some(Reverse((_, index))) = by_time.pop() {
        let cursor = &mut cursors[index];
        if pass.decode_to_restart(cursor) {
            by_time.push(Reverse((cursor.time(capture).unwrap_or(0), index)));
        }
        pass.builder.check_limits()?;
    }
    Ok(pass.finish())
}

/// How far one stream has been decoded.
struct StreamCursor<'a> {
    stream: &'a Stream,
    later_runs: std::slice::Iter<'a, PacketRun>,
    decoder: Decoder<'a>,
    /// The time of the last packet in the runs before the current one.
    seen_until: Option<u64>,
    /// The last thread that ran in the current run of packets.
    thread: Option<u32>,
    /// The CR3 register when known code last ran, which tells the traced process from others.
    own_page_table: Option<u64>,
}

impl<'a> StreamCursor<'a> {
    fn new(stream: &'a Stream, capture: &'a Capture) -> Self {
        let decoder = Decoder::new(&[], &capture.config);
        Self { stream, later_runs: stream.runs.iter(), decoder, seen_until: None, thread: None, own_page_table: None }
    }

    /// `None` until the packets have given an absolute time.
    fn time(&self, capture: &Capture) -> Option<u64> {
        capture.time_of(self.decoder.packet_time()?)
    }
}

/// Passes the decoded flow to a thread's stack, and counts the gaps.
struct StackSink<'a> {
    call_stack: &'a mut CallStack,
    modules: &'a AddressMap<u32>,
    stats: &'a mut PassStats,
    /// Code that is in no module is then no gap in the traced process's flow.
    may_be_other_process: bool,
}

impl FlowSink for StackSink<'_> {
    #[inline(always)]
    fn block(&mut self, block: &Block) {
        self.call_stack.block(block);
    }

    fn event(&mut self, event: Event) {
        let cause = match event {
            Event::Gap(Gap::NoCode(FIRST_KERNEL_ADDRESS..)) => {
                self.stats.has_kernel = true;
                return self.call_stack.event(Event::Disabled(None));
            }
            Event::Gap(Gap::NoCode(address)) => match self.modules.resolve(address) {
                None if self.may_be_other_process => return,
                found => GapCause::NoCode { module: found.map(|(module, _)| module) },
            },
            Event::Gap(Gap::Mismatch(_)) => GapCause::Mismatch,
            Event::Gap(Gap::Overflow) => GapCause::Overflow,
            Event::Gap(Gap::Damage) => GapCause::Damage,
            _ => return self.call_stack.event(event),
        };
        self.stats.add_gaps(cause, u64::from(!self.call_stack.follows_gap));
        self.call_stack.event(Event::Gap(Gap::Damage));
    }
}

struct Pass<'a, 'b> {
    capture: &'a Capture,
    binaries: &'a mut BinaryCache<'b>,
    builder: &'a mut Builder,
    mode: PassMode,
    /// By thread.
    slicers: FxHashMap<u32, Slicer>,
    processes: FxHashMap<u32, ProcessCode<'a>>,
    unseen_turns: UnseenTurns,
    stats: PassStats,
}

impl<'a> Pass<'a, '_> {
    /// Decodes up to where tracing starts afresh. Returns false at the end of the stream.
    fn decode_to_restart(&mut self, cursor: &mut StreamCursor<'a>) -> bool {
        let time = cursor.time(self.capture);
        let thread = cursor.stream.thread_at(time.unwrap_or(u64::MAX)).filter(|_| cursor.decoder.is_on());
        let stop = match thread {
            Some(thread) => self.follow_thread(thread, time, cursor),
            None => self.skip_without_thread(cursor),
        };
        stop == StopReason::Restart || self.start_next_run(cursor)
    }

    fn follow_thread(&mut self, thread: u32, start_time: Option<u64>, cursor: &mut StreamCursor) -> StopReason {
        cursor.thread = Some(thread);
        self.resume(thread, start_time);
        loop {
            let stop = self.decode_to_next_time(thread, start_time, cursor);
            self.flush(thread, cursor.decoder.flow_time().and_then(|tsc| self.capture.time_of(tsc)));
            if stop != StopReason::Time {
                return stop;
            }
        }
    }

    /// The slices are recorded afterwards, since the decoder has the binaries meanwhile.
    fn decode_to_next_time(&mut self, thread: u32, start_time: Option<u64>, cursor: &mut StreamCursor) -> StopReason {
        let process = self.builder.processes.process_of(ThreadId(thread)).0;
        let mappings = self.capture.mappings.get(&process).map_or(&[][..], Vec::as_slice);
        let code = self.processes.entry(process).or_insert_with(|| ProcessCode::new(mappings));
        code.advance_to(start_time.unwrap_or(u64::MAX));

        let call_stack = &mut self.slicers.entry(thread).or_default().call_stack;
        let instructions_before = call_stack.instructions;
        let page_table = cursor.decoder.page_table;
        let may_be_other_process =
            self.capture.has_other_processes && page_table != 0 && cursor.own_page_table != Some(page_table);
        let modules = &code.modules;
        let mut sink = StackSink { call_stack, modules, stats: &mut self.stats, may_be_other_process };
        let stop = cursor.decoder.run(
            &mut code.blocks,
            &mut ProcessCodeReader { modules, binaries: self.binaries },
            &mut sink,
        );
        if sink.call_stack.instructions > instructions_before {
            cursor.own_page_table = Some(page_table);
        }
        stop
    }

    /// Reads on while tracing is off or nothing says whose packets they are. Only their faults are counted.
    fn skip_without_thread(&mut self, cursor: &mut StreamCursor) -> StopReason {
        if cursor.decoder.is_on() {
            self.stats.gaps.insert(GapCause::NoThread, 1);
        }
        let mut code = ProcessCode::new(&[]);
        let modules = &code.modules;
        let mut reader = ProcessCodeReader { modules, binaries: self.binaries };
        let mut stats = PassStats::default();
        let mut sink =
            StackSink { call_stack: &mut CallStack::default(), modules, stats: &mut stats, may_be_other_process: true };
        let mut stop = StopReason::Time;
        while stop == StopReason::Time {
            stop = cursor.decoder.run(&mut code.blocks, &mut reader, &mut sink);
        }
        for (cause, count) in stats.gaps {
            self.stats.add_gaps(cause, count);
        }
        stop
    }

    /// Returns false if the stream has no more runs.
    fn start_next_run(&mut self, cursor: &mut StreamCursor<'a>) -> bool {
        let run = cursor.later_runs.next();
        if self.capture.is_per_cpu {
            self.note_hole(cursor, run);
        }
        let Some(run) = run else { return false };
        cursor.decoder = Decoder::new(&run.bytes, &self.capture.config);
        if run.follows_loss {
            self.stats.add_gaps(GapCause::FullBuffer, 1);
        }
        // Any thread may have run unseen in between, but only for the last one is that certain.
        if let Some(slicer) = cursor.thread.take().and_then(|thread| self.slicers.get_mut(&thread)) {
            slicer.call_stack.event(Event::Gap(Gap::Damage));
        }
        true
    }

    /// Notes which threads ran on a CPU between its packets so far and its `next` run, or the end.
    fn note_hole(&mut self, cursor: &mut StreamCursor, next: Option<&PacketRun>) {
        let last_time = cursor.time(self.capture);
        cursor.seen_until = last_time.or(cursor.seen_until);
        let start = cursor.seen_until.unwrap_or(0);
        let Some(run) = next else {
            // A stream that ends without packets has lost them, and has not started again.
            if last_time.is_none() {
                self.unseen_turns.add_hole(cursor.stream, start..u64::MAX, GapCause::FullBuffer);
            }
            return;
        };
        let start_tsc = Decoder::start_time(&run.bytes, &self.capture.config);
        let Some(end) = start_tsc.and_then(|tsc| self.capture.time_of(tsc)) else { return };
        if run.follows_loss {
            self.unseen_turns.add_hole(cursor.stream, start..end, GapCause::FullBuffer);
        } else {
            let hole = start..end.saturating_sub(MAX_START_DELAY_NS);
            if self.unseen_turns.add_hole(cursor.stream, hole, GapCause::Overwritten) {
                self.stats.overwritten_until = self.stats.overwritten_until.max(Some(end));
            }
        }
    }

    /// Ends the thread's calls where it was last seen, if it has run unseen between then and `time`.
    fn end_calls_if_unseen(&mut self, thread: u32, time: u64) {
        let Some(cause) = self.unseen_turns.take_before(thread, time) else { return };
        let call_stack = &mut self.slicers.entry(thread).or_default().call_stack;
        // What comes before a thread's first flow is no gap in it, and a full buffer has been counted as one.
        if call_stack.instructions > 0 {
            self.stats.add_gaps(cause, u64::from(cause == GapCause::Overwritten));
        }
        call_stack.event(Event::Gap(Gap::Damage));
    }

    /// Must be called before more of a thread's flow is decoded. The time for which it did not run counts for the frame in
    /// which it stood.
    fn resume(&mut self, thread: u32, time: Option<u64>) {
        if let Some(time) = time {
            self.end_calls_if_unseen(thread, time);
        }
        let slicer = self.slicers.entry(thread).or_default();
        if self.mode == PassMode::RecordByCount {
            slicer.flush(self.stats.instructions, ThreadId(thread), self.binaries, self.builder);
        } else if time > Some(slicer.time()) {
            self.flush(thread, WITHOUT_WAITING);
            self.flush(thread, time);
        }
    }

    /// Gives a time to what the thread has done. If `time` has not advanced, that waits for a later one while it can.
    fn flush(&mut self, thread: u32, time: Option<u64>) {
        let slicer = self.slicers.entry(thread).or_default();
        let has_advanced = time > Some(slicer.time());
        let can_wait = self.mode != PassMode::RecordByCount
            && time != WITHOUT_WAITING
            && slicer.call_stack.changes.len() < MAX_PENDING_CHANGES;
        if can_wait && !has_advanced {
            return;
        }
        let instructions = slicer.pending_instructions();
        self.stats.instructions += instructions;
        if has_advanced {
            self.stats.has_time |= instructions > 0;
        } else {
            self.stats.untimed_instructions += instructions;
        }
        if self.mode == PassMode::Survey {
            slicer.call_stack.changes.clear();
        }
        let time = if self.mode == PassMode::RecordByCount { self.stats.instructions } else { time.unwrap_or(0) };
        slicer.flush(time, ThreadId(thread), self.binaries, self.builder);
    }

    /// Ends the calls that are still open.
    fn finish(mut self) -> (CallStacks, PassStats) {
        let mut threads: Vec<u32> = self.slicers.keys().copied().collect();
        threads.sort_unstable();
        for thread in threads {
            self.slicers.entry(thread).or_default().call_stack.clear();
            self.flush(thread, WITHOUT_WAITING);
        }
        (self.slicers.into_iter().map(|(thread, slicer)| (thread, slicer.call_stack)).collect(), self.stats)
    }
}
