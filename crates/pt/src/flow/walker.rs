//! Walks the code up to the point that a packet stands for, and reports the blocks on the way.
//!
//! TNT and TIP packets are nearly all of a trace, and stand for the ends of blocks, so they have a fast walk of their
//! own. The other packets may stand for a point within a block or at a direct branch, and share a slower one.

use std::ops::Range;

use super::event::{Event, FlowSink, Gap};
use super::execution::{AddressSource, Execution, Tracing};
use super::packet_reader::PacketReader;
use crate::block::{Block, BlockCache, BlockIndex};
use crate::code::CodeReader;
use crate::instruction::{ExecutionMode, InstructionKind};

pub struct Walker<'a, C, S> {
    blocks: &'a mut BlockCache,
    code: &'a mut C,
    sink: &'a mut S,
    /// The block at the current address, if it has been looked up.
    current: Option<BlockIndex>,
    has_walked: bool,
}

/// What the slow walk is to do with the next block.
enum Step {
    /// It runs, and the walk goes on.
    Continue,
    /// It runs, and is the last.
    EndAfter,
    /// Only this part of it runs.
    EndWithin(Block),
    EndBefore,
}

impl<'a, C: CodeReader, S: FlowSink> Walker<'a, C, S> {
    pub fn new(blocks: &'a mut BlockCache, code: &'a mut C, sink: &'a mut S) -> Self {
        Self { blocks, code, sink, current: None, has_walked: false }
    }

    #[inline(always)]
    pub fn report(&mut self, event: Event) {
        self.sink.event(event);
    }

    /// Must be called when a packet sets the current address.
    #[inline(always)]
    pub fn forget_current_block(&mut self) {
        self.current = None;
    }

    /// Whether there has been a walk since the last call.
    #[inline(always)]
    pub fn take_has_walked(&mut self) -> bool {
        std::mem::take(&mut self.has_walked)
    }

    /// Follows the `count` bits of a TNT packet, from the highest down.
    #[inline(always)]
    pub fn follow_tnt(&mut self, execution: &mut Execution, bits: u64, mut count: u8, packets: &mut PacketReader) {
        let mut index = self.begin(execution);
        while count > 0 {
            let Some(branch) = self.run_to_traced_branch(execution, index) else { return };
            let block = self.blocks.get(branch);
            let is_taken = bits >> (count - 1) & 1 != 0;
            let target = match block.kind {
                InstructionKind::Conditional => {
                    index = self.blocks.successor(branch, is_taken, self.code);
                    count -= 1;
                    continue;
                }
                InstructionKind::Return => {
                    count -= 1;
                    // A compressed return is always marked as taken.
                    execution.returns.pop().filter(|_| is_taken)
                }
                kind => {
                    if kind == InstructionKind::IndirectCall {
                        execution.returns.push(block.end);
                    }
                    packets.read_deferred_target(execution)
                }
            };
            let Some(target) = target else { return lose_track(execution, block, self.sink) };
            index = self.blocks.find(target, execution.mode, self.code);
        }
        execution.address = self.blocks.get(index).start;
        execution.address_source = AddressSource::Branch;
        self.current = Some(index);
    }

    /// Up to and including the branch whose target a TIP packet gives.
    #[inline(always)]
    pub fn follow_to_indirect_branch(&mut self, execution: &mut Execution) {
        let start = self.begin(execution);
        let Some(branch) = self.run_to_traced_branch(execution, start) else { return };
        let block = self.blocks.get(branch);
        if block.kind == InstructionKind::Conditional {
            lose_track(execution, block, self.sink);
        } else {
            update_return_stack(execution, block);
        }
    }

    /// Up to the instruction at `address`, without it.
    pub fn follow_to(&mut self, execution: &mut Execution, address: u64) {
        self.follow(execution, |block, code| {
            if block.start == address {
                Step::EndBefore
            } else {
                block.part_before(address, code).map_or(Step::Continue, Step::EndWithin)
            }
        });
    }

    /// Up to and including the instruction that left the traced code. `target` is where it went, if the packet tells.
    /// If there are any `filters`, only those addresses are traced.
    pub fn follow_to_exit(&mut self, execution: &mut Execution, target: Option<u64>, filters: &[Range<u64>]) {
        let is_untraced = |address| !filters.is_empty() && !filters.iter().any(|range| range.contains(&address));
        // SKL014: a direct branch out of the filters may not tell its target.
        let is_exit = |address| target.map_or_else(|| is_untraced(address), |target| target == address);
        self.follow(execution, |block, code| {
            let part = target.and_then(|target| block.part_before(target, code)).filter(|part| !part.is_empty());
            if let Some(part) = part.filter(|part| is_untraced(part.end)) {
                return Step::EndWithin(part);
            }
            match block.kind {
                InstructionKind::Jump | InstructionKind::Call if !is_exit(block.target) => Step::Continue,
                InstructionKind::Plain if !is_exit(block.end) => Step::Continue,
                InstructionKind::Paging if target.is_some() => Step::Continue,
                _ => Step::EndAfter,
            }
        });
    }

    /// A change of page tables comes from a write to CR3, or from a far branch, whose TIP is still to come.
    pub fn follow_to_paging(&mut self, execution: &mut Execution) {
        self.follow(execution, |block, _| {
            if block.kind == InstructionKind::Paging {
                Step::EndAfter
            } else if static_direction(block).is_none() && !block.is_empty() {
                Step::EndBefore
            } else {
                Step::Continue
            }
        });
    }

    /// Runs the instruction at `address` if it is a VM entry, and says whether it is.
    pub fn follow_vm_entry(&mut self, address: u64, mode: ExecutionMode) -> bool {
        let index = self.blocks.find(address, mode, self.code);
        let block = self.blocks.get(index);
        let is_vm_entry = block.kind == InstructionKind::VmEntry && block.instruction_count == 1;
        if is_vm_entry {
            self.sink.block(block);
        }
        is_vm_entry
    }

    /// Whether execution gets to `address` without another packet. It reports no blocks.
    pub fn leads_to(&mut self, execution: &mut Execution, address: u64) -> bool {
        let mut index = self.begin(execution);
        let mut passed = 0;
        loop {
            let block = self.blocks.get(index);
            if block.start == address || (block.start..block.end).contains(&address) {
                return true;
            }
            let Some(is_taken) = static_direction(block).filter(|_| passed <= self.blocks.len()) else { return false };
            index = self.blocks.successor(index, is_taken, self.code);
            passed += 1;
        }
    }

    /// Starts a walk, and returns the block at the current address.
    #[inline(always)]
    fn begin(&mut self, execution: &mut Execution) -> BlockIndex {
        self.has_walked = true;
        execution.address_source = AddressSource::Other;
        self.current.take().unwrap_or_else(|| self.blocks.find(execution.address, execution.mode, self.code))
    }

    /// Runs the blocks from `index` on, up to and including the first whose branch needs a packet, and returns that.
    #[inline(always)]
    fn run_to_traced_branch(&mut self, execution: &mut Execution, mut index: BlockIndex) -> Option<BlockIndex> {
        let mut passed = 0;
        loop {
            let block = self.blocks.get(index);
            if block.is_empty() || passed > self.blocks.len() {
                lose_track(execution, block, self.sink);
                return None;
            }
            self.sink.block(block);
            let is_taken = match block.kind {
                InstructionKind::Plain | InstructionKind::Paging => false,
                InstructionKind::Jump => true,
                InstructionKind::Call => {
                    execution.returns.push(block.end);
                    true
                }
                _ => return Some(index),
            };
            index = self.blocks.successor(index, is_taken, self.code);
            passed += 1;
        }
    }

    /// The slow walk. `decide` sees each block before it runs.
    fn follow(&mut self, execution: &mut Execution, mut decide: impl FnMut(&Block, &mut C) -> Step) {
        let mut index = self.begin(execution);
        for passed in 0.. {
            let block = *self.blocks.get(index);
            let is_last = match decide(&block, self.code) {
                Step::Continue => false,
                Step::EndAfter => true,
                Step::EndWithin(part) => {
                    self.sink.block(&part);
                    execution.address = part.end;
                    return;
                }
                Step::EndBefore => {
                    execution.address = block.start;
                    return;
                }
            };
            if block.is_empty() || passed > self.blocks.len() {
                return lose_track(execution, &block, self.sink);
            }
            self.sink.block(&block);
            update_return_stack(execution, &block);
            if is_last {
                execution.address = block.end;
                return;
            }
            let Some(is_taken) = static_direction(&block) else { return lose_track(execution, &block, self.sink) };
            index = self.blocks.successor(index, is_taken, self.code);
        }
    }
}

/// Whether the block's branch is taken, if the code alone tells. `None` if that needs a packet.
fn static_direction(block: &Block) -> Option<bool> {
    match block.kind {
        InstructionKind::Plain | InstructionKind::Paging => Some(false),
        InstructionKind::Jump | InstructionKind::Call => Some(true),
        _ => None,
    }
}

#[inline(always)]
fn update_return_stack(execution: &mut Execution, block: &Block) {
    match block.kind {
        InstructionKind::Call | InstructionKind::IndirectCall => execution.returns.push(block.end),
        InstructionKind::Return => _ = execution.returns.pop(),
        _ => {}
    }
}

/// Gives up at `block` until a packet has an address. Missing code alone is no reason to doubt the return stack.
#[cold]
fn lose_track(execution: &mut Execution, block: &Block, sink: &mut impl FlowSink) {
    execution.tracing = Tracing::Lost;
    if block.kind == InstructionKind::Missing {
        sink.event(Event::Gap(Gap::NoCode(block.start)));
    } else {
        execution.returns.clear();
        sink.event(Event::Gap(Gap::Mismatch(block.start)));
    }
}
