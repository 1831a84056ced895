//! Walks the code up to the point that a packet stands for.

use super::{Basis, Decoder, Event, Gap, Sink, State};
use crate::{Block, Blocks, Code, Kind};

/// The CPU remembers this many calls, and compresses only the returns to those.
const RETURN_DEPTH: usize = 64;

pub struct Returns {
    addresses: [u64; RETURN_DEPTH],
    top: usize,
    count: usize,
}

impl Default for Returns {
    fn default() -> Self {
        Self { addresses: [0; RETURN_DEPTH], top: 0, count: 0 }
    }
}

impl Returns {
    #[inline(always)]
    pub fn push(&mut self, address: u64) {
        (self.top, self.count) = ((self.top + 1) % RETURN_DEPTH, (self.count + 1).min(RETURN_DEPTH));
        self.addresses[self.top] = address;
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<u64> {
        self.count = self.count.checked_sub(1)?;
        let address = self.addresses[self.top % RETURN_DEPTH];
        self.top = (self.top + RETURN_DEPTH - 1) % RETURN_DEPTH;
        Some(address)
    }

    pub fn clear(&mut self) {
        self.count = 0;
    }
}

pub struct Walk<'a, C, S> {
    blocks: &'a mut Blocks,
    code: &'a mut C,
    pub sink: &'a mut S,
    /// The block at the decoder's address, if it has been looked up.
    pub current: Option<u32>,
    pub has_moved: bool,
}

impl<'a, C, S> Walk<'a, C, S> {
    pub fn new(blocks: &'a mut Blocks, code: &'a mut C, sink: &'a mut S) -> Self {
        Self { blocks, code, sink, current: None, has_moved: false }
    }
}

/// What to do with the next block.
enum Verdict {
    Pass,
    /// It runs, and is the last.
    EndAfter,
    /// Only this part of it runs.
    EndWith(Block),
    EndBefore,
}

impl Decoder<'_> {
    #[inline(always)]
    fn start<C: Code, S: Sink>(&mut self, walk: &mut Walk<C, S>) -> u32 {
        (walk.has_moved, self.basis) = (true, Basis::Other);
        walk.current.take().unwrap_or_else(|| walk.blocks.find(self.address, self.mode, walk.code))
    }

    #[cold]
    fn lose(&mut self, block: &Block, sink: &mut impl Sink) {
        self.state = State::Lost;
        if block.kind == Kind::Missing {
            return sink.event(Event::Gap(Gap::NoCode(block.start)));
        }
        self.returns.clear();
        sink.event(Event::Gap(Gap::Mismatch(block.start)));
    }

    /// Runs the blocks that need no packet, from `index` on, and returns the first that does. That has run too.
    #[inline(always)]
    fn run_to_decision<C: Code, S: Sink>(&mut self, mut index: u32, walk: &mut Walk<C, S>) -> Option<u32> {
        let mut passed = 0;
        loop {
            let block = walk.blocks.get(index);
            if block.count == 0 || passed > walk.blocks.count() {
                self.lose(block, walk.sink);
                return None;
            }
            walk.sink.block(block);
            let is_taken = match block.kind {
                Kind::Plain | Kind::Paging => false,
                Kind::Jump => true,
                Kind::Call => {
                    self.returns.push(block.end);
                    true
                }
                _ => return Some(index),
            };
            (index, passed) = (walk.blocks.after(index, is_taken, walk.code), passed + 1);
        }
    }

    #[inline(always)]
    pub(super) fn follow_bits<C: Code, S: Sink>(&mut self, bits: u64, mut count: u8, walk: &mut Walk<C, S>) {
        let mut index = self.start(walk);
        while count > 0 {
            let Some(decision) = self.run_to_decision(index, walk) else { return };
            let (block, is_taken) = (walk.blocks.get(decision), bits >> (count - 1) & 1 != 0);
            let target = match block.kind {
                Kind::Conditional => {
                    (index, count) = (walk.blocks.after(decision, is_taken, walk.code), count - 1);
                    continue;
                }
                Kind::Return => {
                    count -= 1;
                    self.returns.pop().filter(|_| is_taken)
                }
                kind => {
                    if kind == Kind::IndirectCall {
                        self.returns.push(block.end);
                    }
                    self.deferred_target()
                }
            };
            let Some(target) = target else { return self.lose(block, walk.sink) };
            index = walk.blocks.find(target, self.mode, walk.code);
        }
        (self.address, walk.current, self.basis) = (walk.blocks.get(index).start, Some(index), Basis::Branch);
    }

    #[inline(always)]
    pub(super) fn follow_to_indirect<C: Code, S: Sink>(&mut self, walk: &mut Walk<C, S>) {
        let start = self.start(walk);
        let Some(index) = self.run_to_decision(start, walk) else { return };
        match walk.blocks.get(index) {
            block if block.kind == Kind::Conditional => self.lose(block, walk.sink),
            block => self.note_stack(block),
        }
    }

    #[inline(always)]
    fn note_stack(&mut self, block: &Block) {
        match block.kind {
            Kind::Call | Kind::IndirectCall => self.returns.push(block.end),
            Kind::Return => _ = self.returns.pop(),
            _ => {}
        }
    }

    /// The slow walk, for points that may lie within a block or at a direct branch.
    fn follow<C: Code, S: Sink>(&mut self, walk: &mut Walk<C, S>, mut judge: impl FnMut(&Block, &mut C) -> Verdict) {
        let mut index = self.start(walk);
        for passed in 0.. {
            let block = *walk.blocks.get(index);
            let verdict = judge(&block, walk.code);
            match verdict {
                Verdict::EndBefore => return self.address = block.start,
                Verdict::EndWith(part) => {
                    walk.sink.block(&part);
                    return self.address = part.end;
                }
                _ if block.count == 0 || passed > walk.blocks.count() => return self.lose(&block, walk.sink),
                _ => walk.sink.block(&block),
            }
            self.note_stack(&block);
            match (verdict, direct_way(&block)) {
                (Verdict::EndAfter, _) => return self.address = block.end,
                (_, Some(is_taken)) => index = walk.blocks.after(index, is_taken, walk.code),
                (_, None) => return self.lose(&block, walk.sink),
            }
        }
    }

    /// Up to the instruction at `address`, without it.
    pub(super) fn follow_to<C: Code, S: Sink>(&mut self, address: u64, walk: &mut Walk<C, S>) {
        self.follow(walk, |block, code| match block.start == address {
            true => Verdict::EndBefore,
            false => block.before(address, code).map_or(Verdict::Pass, Verdict::EndWith),
        });
    }

    pub(super) fn leads_to<C: Code, S: Sink>(&mut self, address: u64, walk: &mut Walk<C, S>) -> bool {
        let (mut index, mut passed) = (self.start(walk), 0);
        loop {
            let block = walk.blocks.get(index);
            let has_it = block.start == address || (block.start..block.end).contains(&address);
            match direct_way(block).filter(|_| !has_it && passed <= walk.blocks.count()) {
                Some(is_taken) => (index, passed) = (walk.blocks.after(index, is_taken, walk.code), passed + 1),
                None => return has_it,
            }
        }
    }

    /// Up to the instruction that stopped tracing. `target` is where it went, if that is told.
    pub(super) fn follow_to_exit<C: Code, S: Sink>(&mut self, target: Option<u64>, walk: &mut Walk<C, S>) {
        let filters = &self.config.filters;
        // SKL014: a direct branch out of the filters may not tell its target.
        let is_outside = |address| !filters.is_empty() && !filters.iter().any(|range| range.contains(&address));
        let is_exit = |address| target.map_or_else(|| is_outside(address), |target| target == address);
        self.follow(walk, |block, code| {
            let part = target.and_then(|target| block.before(target, code)).filter(|part| part.count > 0);
            match (part, direct_way(block)) {
                (Some(part), _) if is_outside(part.end) => Verdict::EndWith(part),
                (_, Some(true)) if !is_exit(block.target) => Verdict::Pass,
                (_, Some(false)) if block.kind == Kind::Plain && !is_exit(block.end) => Verdict::Pass,
                (_, Some(false)) if block.kind == Kind::Paging && target.is_some() => Verdict::Pass,
                _ => Verdict::EndAfter,
            }
        });
    }

    /// A change of page tables comes from a write to CR3, or from a far branch, whose TIP is still to come.
    pub(super) fn follow_to_paging<C: Code, S: Sink>(&mut self, walk: &mut Walk<C, S>) {
        self.follow(walk, |block, _| match direct_way(block) {
            _ if block.kind == Kind::Paging => Verdict::EndAfter,
            None if block.count > 0 => Verdict::EndBefore,
            _ => Verdict::Pass,
        });
    }

    /// Runs the instruction at `address` if it is a VM entry, and says so.
    pub(super) fn follow_vm_entry<C: Code, S: Sink>(&mut self, address: u64, walk: &mut Walk<C, S>) -> bool {
        let index = walk.blocks.find(address, self.mode, walk.code);
        let entry = Some(walk.blocks.get(index)).filter(|block| block.kind == Kind::VmEntry && block.count == 1);
        entry.inspect(|block| walk.sink.block(block)).is_some()
    }
}

/// Whether a block that needs no packet branches.
fn direct_way(block: &Block) -> Option<bool> {
    match block.kind {
        Kind::Plain | Kind::Paging => Some(false),
        Kind::Jump | Kind::Call => Some(true),
        _ => None,
    }
}
