//! Dates one thread's calls and returns, and books them.

use memtrace_pt::{CallStack, StackChange};

use super::code::Library;
use crate::build::Builder;
use crate::profile::{Slice, StackId, TRUNCATED, ThreadId, Track};

/// The trace's clock, and how many of the thread's instructions had run by then.
#[derive(Clone, Copy, Default)]
struct Mark {
    time: u64,
    instructions: u64,
}

#[derive(Default)]
pub struct Slicer {
    pub calls: CallStack,
    known: Mark,
    root: StackId,
    /// Each with its slice so far.
    frames: Vec<(StackId, Slice)>,
    /// The last change, and whether it was a call.
    last: (Mark, bool),
}

impl Slicer {
    pub fn new(calls: CallStack) -> Self {
        Self { calls, ..Self::default() }
    }

    pub fn time(&self) -> u64 {
        self.known.time
    }

    pub fn undated_instructions(&self) -> u64 {
        self.calls.instructions - self.known.instructions
    }

    /// All instructions so far had run by `time`. Changes since the last such call are spread evenly over them.
    pub fn reach(&mut self, time: u64, thread: ThreadId, library: &mut Library, builder: &mut Builder) {
        let now = Mark { time: time.max(self.known.time), instructions: self.calls.instructions };
        let (from, mut changes) = (std::mem::replace(&mut self.known, now), std::mem::take(&mut self.calls.changes));
        let pace = (now.time - from.time) as f64 / (now.instructions - from.instructions).max(1) as f64;
        for (instructions, change) in changes.drain(..) {
            let time =
                from.time.saturating_add(((instructions - from.instructions) as f64 * pace) as u64).min(now.time);
            self.end_step(Mark { time, instructions }, thread, builder);
            match change {
                StackChange::Restart { has_root: true } => self.root = StackId(0),
                StackChange::Restart { has_root: false } => {
                    self.root = builder.tables.intern_stack(StackId(0), TRUNCATED)
                }
                StackChange::Enter { function, is_call } => {
                    let location = library.location(function, &mut builder.tables);
                    let stack = builder
                        .tables
                        .intern_stack(self.frames.last().map_or(self.root, |(stack, _)| *stack), location);
                    let slice =
                        Slice { start_ns: time, site: builder.site(thread, stack), is_call, ..Slice::default() };
                    self.frames.push((stack, slice));
                    self.last.1 = is_call;
                }
                StackChange::Leave => {
                    if let Some((_, slice)) = self.frames.pop() {
                        builder.add_flow_slice(
                            thread,
                            Track::of_calls_at(self.frames.len()),
                            Slice { end_ns: time, ..slice },
                        );
                    }
                }
            }
        }
        self.calls.changes = changes;
    }

    /// Books what the innermost frame has done since the last change.
    fn end_step(&mut self, now: Mark, thread: ThreadId, builder: &mut Builder) {
        let (since, is_call) = std::mem::replace(&mut self.last, (now, false));
        let instructions = now.instructions - since.instructions;
        if instructions > 0 || is_call || (now.time > since.time && !self.frames.is_empty()) {
            // Before the first function there may be a PLT stub, which has no frame to count for.
            let site = self.frames.last().map_or_else(|| builder.site(thread, StackId(0)), |(_, slice)| slice.site);
            let start_ns = if self.frames.is_empty() { now.time } else { since.time };
            builder.add_flow_slice(
                thread,
                Track::SELF_TIME,
                Slice { start_ns, end_ns: now.time, site, instructions, is_call },
            );
        }
    }
}
