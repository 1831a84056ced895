//! One pass over all streams, in order of time, since a thread's stack goes with it from CPU to CPU.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use memtrace_pt::{Block, CallStack, Decoder, Event, FlowSink, Gap, StopReason};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::code::{Library, Placement, Space, View};
use super::slicer::Slicer;
use crate::build::Builder;
use crate::error::Result;
use crate::profile::ThreadId;
use crate::store::capture::{Capture, PacketRun, Stream};

const FIRST_KERNEL_ADDRESS: u64 = 1 << 63;
/// Changes that may wait for the next timing packet.
const MAX_UNDATED: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// With the module, if the address is in one.
    NoCode(Option<u32>),
    Mismatch,
    Overflow,
    Damage,
    FullBuffer,
    NoThread,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// Learn the callers that returns show, and whether time passes at all.
    Survey,
    BookByTime,
    BookByCount,
}

#[derive(Default)]
pub struct Findings {
    pub gaps: BTreeMap<Cause, u64>,
    pub has_kernel: bool,
    pub has_time: bool,
    pub instructions: u64,
    /// Those for which no later timing packet came.
    pub undated: u64,
}

struct Cursor<'a> {
    stream: &'a Stream,
    pieces: std::slice::Iter<'a, PacketRun>,
    decoder: Decoder<'a>,
    thread: Option<u32>,
    /// CR3 when known code last ran.
    own_page_table: Option<u64>,
}

pub struct Pass<'a, 'b> {
    capture: &'a Capture,
    library: &'a mut Library<'b>,
    builder: &'a mut Builder,
    goal: Goal,
    slicers: FxHashMap<u32, Slicer>,
    spaces: FxHashMap<u32, Space<'a>>,
    findings: Findings,
}

/// Takes the flow from one fresh start to the next. It cannot book, as the decoder has the code meanwhile.
struct Listener<'a> {
    calls: &'a mut CallStack,
    placements: &'a RangeMap<u64, Placement>,
    findings: &'a mut Findings,
    is_stranger: bool,
}

impl FlowSink for Listener<'_> {
    #[inline(always)]
    fn block(&mut self, block: &Block) {
        self.calls.block(block);
    }

    fn event(&mut self, event: Event) {
        let cause = match event {
            Event::Gap(Gap::NoCode(FIRST_KERNEL_ADDRESS..)) => {
                self.findings.has_kernel = true;
                return self.calls.event(Event::Disabled(None));
            }
            Event::Gap(Gap::NoCode(address)) if self.is_stranger && !self.placements.contains_key(&address) => return,
            Event::Gap(Gap::NoCode(address)) => Cause::NoCode(self.placements.get(&address).map(|it| it.module)),
            Event::Gap(Gap::Mismatch(_)) => Cause::Mismatch,
            Event::Gap(Gap::Overflow) => Cause::Overflow,
            Event::Gap(Gap::Damage) => Cause::Damage,
            _ => return self.calls.event(event),
        };
        note_gap(self.calls, cause, self.findings);
    }
}

/// Losses with nothing found in between are one gap, but each cause is named.
fn note_gap(calls: &mut CallStack, cause: Cause, findings: &mut Findings) {
    *findings.gaps.entry(cause).or_default() += u64::from(!calls.follows_gap);
    calls.event(Event::Gap(Gap::Damage));
}

impl<'a, 'b> Pass<'a, 'b> {
    /// `stacks` are those of the survey.
    pub fn run(
        capture: &'a Capture,
        library: &'a mut Library<'b>,
        builder: &'a mut Builder,
        goal: Goal,
        stacks: Vec<(u32, CallStack)>,
    ) -> Result<(Vec<(u32, CallStack)>, Findings)> {
        let slicers =
            stacks.into_iter().map(|(thread, calls)| (thread, Slicer::new(calls.for_second_pass()))).collect();
        let mut pass = Self {
            capture,
            library,
            builder,
            goal,
            slicers,
            spaces: FxHashMap::default(),
            findings: Findings::default(),
        };
        let start = |stream: &'a Stream| {
            let decoder = Decoder::new(&[], &capture.config);
            Cursor { stream, pieces: stream.runs.iter(), decoder, thread: None, own_page_table: None }
        };
        let mut cursors: Vec<_> = capture.streams.values().map(start).collect();
        let mut waiting: BinaryHeap<_> = (0..cursors.len()).map(|index| Reverse((0, index))).collect();
        while let Some(Reverse((_, index))) = waiting.pop() {
            if pass.advance(&mut cursors[index]) {
                waiting.push(Reverse((pass.time_of(&cursors[index].decoder).unwrap_or(0), index)));
            }
            pass.builder.check_limits()?;
        }
        let mut threads: Vec<u32> = pass.slicers.keys().copied().collect();
        threads.sort_unstable();
        for thread in threads {
            pass.slicers.entry(thread).or_default().calls.clear();
            pass.reach(thread, Some(0));
        }
        Ok((pass.slicers.into_iter().map(|(thread, slicer)| (thread, slicer.calls)).collect(), pass.findings))
    }

    fn time_of(&self, decoder: &Decoder) -> Option<u64> {
        self.capture.time_of(decoder.packet_time()?)
    }

    /// Dates what the thread has done. Without a time that has advanced, that waits for a later one while it can.
    fn reach(&mut self, thread: u32, time: Option<u64>) {
        let slicer = self.slicers.entry(thread).or_default();
        let has_advanced = time.is_some_and(|time| time > slicer.time() || time == 0);
        if self.goal != Goal::BookByCount && !has_advanced && slicer.calls.changes.len() < MAX_UNDATED {
            return;
        }
        let count = slicer.undated_instructions();
        self.findings.instructions += count;
        let takes_time = time > Some(slicer.time());
        self.findings.has_time |= count > 0 && takes_time;
        self.findings.undated += if takes_time { 0 } else { count };
        if self.goal == Goal::Survey {
            slicer.calls.changes.clear();
        }
        let time = if self.goal == Goal::BookByCount { self.findings.instructions } else { time.unwrap_or(0) };
        slicer.reach(time, ThreadId(thread), self.library, self.builder);
    }

    /// Before a thread goes on: the time until now passed where it stood.
    fn resume(&mut self, thread: u32, time: Option<u64>) {
        let slicer = self.slicers.entry(thread).or_default();
        if self.goal == Goal::BookByCount {
            return slicer.reach(self.findings.instructions, ThreadId(thread), self.library, self.builder);
        }
        if time > Some(slicer.time()) {
            self.reach(thread, Some(0));
            self.reach(thread, time);
        }
    }

    /// Decodes up to the next fresh start; false at the end of the stream.
    fn advance(&mut self, cursor: &mut Cursor<'a>) -> bool {
        let time = self.time_of(&cursor.decoder);
        let thread = cursor.stream.thread_at(time.unwrap_or(u64::MAX)).filter(|_| cursor.decoder.is_on());
        let mut pause = StopReason::Time;
        match thread {
            Some(thread) => {
                cursor.thread = Some(thread);
                self.resume(thread, time);
                while pause == StopReason::Time {
                    pause = self.follow(thread, time, cursor);
                    self.reach(thread, cursor.decoder.flow_time().and_then(|tsc| self.capture.time_of(tsc)));
                }
            }
            None => {
                let (mut space, mut calls, mut findings) = (Space::new(&[]), CallStack::default(), Findings::default());
                if cursor.decoder.is_on() {
                    self.findings.gaps.insert(Cause::NoThread, 1);
                }
                while pause == StopReason::Time {
                    let placements = &space.placements;
                    let mut listener =
                        Listener { calls: &mut calls, placements, findings: &mut findings, is_stranger: true };
                    pause = cursor.decoder.run(
                        &mut space.blocks,
                        &mut View { placements, library: self.library },
                        &mut listener,
                    );
                }
                findings
                    .gaps
                    .into_iter()
                    .for_each(|(cause, count)| *self.findings.gaps.entry(cause).or_default() += count);
            }
        }
        pause == StopReason::Restart || self.next_piece(cursor)
    }

    fn follow(&mut self, thread: u32, since: Option<u64>, cursor: &mut Cursor) -> StopReason {
        let process = self.builder.processes.thread_mut(ThreadId(thread)).map_or(0, |it| it.process.0);
        let mappings = self.capture.mappings.get(&process).map_or(&[][..], Vec::as_slice);
        let space = self.spaces.entry(process).or_insert_with(|| Space::new(mappings));
        space.advance_to(since.unwrap_or(u64::MAX));
        let (calls, placements) = (&mut self.slicers.entry(thread).or_default().calls, &space.placements);
        let (before, page_table) = (calls.instructions, cursor.decoder.page_table);
        let is_stranger = self.capture.has_other_processes
            && cursor.own_page_table.is_none_or(|own| own != page_table)
            && page_table != 0;
        let mut listener = Listener { calls, placements, findings: &mut self.findings, is_stranger };
        let pause =
            cursor.decoder.run(&mut space.blocks, &mut View { placements, library: self.library }, &mut listener);
        if listener.calls.instructions > before {
            cursor.own_page_table = Some(page_table);
        }
        pause
    }

    fn next_piece(&mut self, cursor: &mut Cursor<'a>) -> bool {
        let Some(piece) = cursor.pieces.next() else { return false };
        cursor.decoder = Decoder::new(&piece.bytes, &self.capture.config);
        if piece.follows_loss {
            *self.findings.gaps.entry(Cause::FullBuffer).or_default() += 1;
        }
        // Any thread may have run unseen in between, but only for this one is that certain.
        if let Some(slicer) = cursor.thread.take().and_then(|thread| self.slicers.get_mut(&thread)) {
            slicer.calls.event(Event::Gap(Gap::Damage));
        }
        true
    }
}
