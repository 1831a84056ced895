//! Codes the addresses of blocks, which are most of a trace's entropy.
//!
//! Allocators hand back what was just freed, and otherwise walk through memory separately for each thread and size
//! class. Programs often free what they have just allocated, or free in the order in which they allocated. So an
//! address is coded in the first of these ways that fits:
//!
//! 1. It is the thread's previous address. That takes no byte besides the op.
//! 2. It is among the last 256 addresses of all threads. One byte says how far back.
//! 3. It is a step from the last address that was coded so for this thread and size class. Frees are a class of their
//!    own, since they have no size. Steps repeat, so they compress well, and a multiple of 16 is stored divided by 16.
//!
//! Threads share their history in 16 groups, which bounds its size. The encoder finds a recent address through a small
//! hash table without chains. If that has forgotten the address, it only costs a step, so the decoder needs no such
//! table.

use crate::error::Malformed;
use crate::ids::ThreadId;
use crate::varint;

// The codings, for the low bits of an op.
const PREVIOUS: u8 = 0;
const RECENT: u8 = 1;
const ALIGNED_STEP: u8 = 2;
const STEP: u8 = 3;
pub const CODING_MASK: u8 = 0b11;

const ALIGNMENT_BITS: u32 = 4;
const THREAD_GROUPS: usize = 16;
const SIZE_CLASSES: usize = 64;
const HASH_BITS: u32 = 12;
/// 2 to the 64, divided by the golden ratio.
const HASH_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

/// Says which earlier address a step is measured from.
#[derive(Clone, Copy)]
pub struct SizeClass(usize);

impl SizeClass {
    pub const FREED: Self = Self(SIZE_CLASSES - 1);

    /// The classes follow glibc's, whose chunks grow by 16 bytes and spend 8 on their header. Large sizes share one.
    #[inline]
    pub fn of(size: u64) -> Self {
        Self((size.saturating_add(7) / 16).min(SIZE_CLASSES as u64 - 2) as usize)
    }
}

/// What encoder and decoder both remember within one chunk.
///
/// The remainders in its indexes change nothing, but spare the bounds checks.
pub struct AddressHistory {
    /// A ring, whose last entry is at `newest`.
    recent: [u64; 256],
    newest: u8,
    /// The group of the current thread.
    group: usize,
    previous: [u64; THREAD_GROUPS],
    step_bases: [[u64; SIZE_CLASSES]; THREAD_GROUPS],
    /// By the hash of an address, the encoder's guess at its place in `recent`.
    slots_by_hash: [u8; 1 << HASH_BITS],
}

impl AddressHistory {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            recent: [0; 256],
            newest: 0,
            group: 0,
            previous: [0; THREAD_GROUPS],
            step_bases: [[0; SIZE_CLASSES]; THREAD_GROUPS],
            slots_by_hash: [0; 1 << HASH_BITS],
        })
    }

    #[inline]
    pub fn switch_to(&mut self, thread: ThreadId) {
        self.group = thread.0 as usize % THREAD_GROUPS;
    }

    /// Appends to at most one of the two columns. Returns the coding, for the low bits of the op.
    #[inline(always)]
    pub fn encode(&mut self, address: u64, class: SizeClass, distances: &mut Vec<u8>, steps: &mut Vec<u8>) -> u8 {
        if address == self.previous[self.group % THREAD_GROUPS] {
            return PREVIOUS;
        }
        let hash = (address.wrapping_mul(HASH_FACTOR) >> (64 - HASH_BITS)) as usize;
        let slot = self.slots_by_hash[hash];
        let coding = if self.recent[usize::from(slot)] == address {
            distances.push(self.newest.wrapping_sub(slot));
            RECENT
        } else {
            let step = address.wrapping_sub(std::mem::replace(self.step_base(class), address)) as i64;
            let is_aligned = step % (1 << ALIGNMENT_BITS) == 0;
            varint::put(steps, varint::zigzag(if is_aligned { step >> ALIGNMENT_BITS } else { step }));
            if is_aligned { ALIGNED_STEP } else { STEP }
        };
        self.remember(address);
        self.slots_by_hash[hash] = self.newest;
        coding
    }

    #[inline(always)]
    pub fn decode(
        &mut self,
        op: u8,
        class: SizeClass,
        distances: &mut &[u8],
        steps: &mut &[u8],
    ) -> Result<u64, Malformed> {
        // Two branches are predicted better than a table of jumps.
        let address = if op & ALIGNED_STEP != 0 {
            let shift = if op & CODING_MASK == STEP { 0 } else { ALIGNMENT_BITS };
            let step = varint::unzigzag(varint::take(steps)?) << shift;
            let base = self.step_base(class);
            *base = base.wrapping_add_signed(step);
            *base
        } else if op & RECENT != 0 {
            self.recent[usize::from(self.newest.wrapping_sub(varint::take_byte(distances)?))]
        } else {
            return Ok(self.previous[self.group % THREAD_GROUPS]);
        };
        self.remember(address);
        Ok(address)
    }

    #[inline(always)]
    fn step_base(&mut self, class: SizeClass) -> &mut u64 {
        &mut self.step_bases[self.group % THREAD_GROUPS][class.0 % SIZE_CLASSES]
    }

    #[inline(always)]
    fn remember(&mut self, address: u64) {
        self.newest = self.newest.wrapping_add(1);
        self.recent[usize::from(self.newest)] = address;
        self.previous[self.group % THREAD_GROUPS] = address;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_gets_the_shortest_coding() {
        let mut history = AddressHistory::new();
        let mut distances = Vec::new();
        let mut steps = Vec::new();
        let codings = [0x100, 0x100, 0x120, 0x100, 0x123]
            .map(|address| history.encode(address, SizeClass::of(24), &mut distances, &mut steps));
        assert_eq!(codings, [ALIGNED_STEP, PREVIOUS, ALIGNED_STEP, RECENT, STEP]);
        assert_eq!(distances, [1]);
        assert_eq!(steps, [0x10, 2, 3].map(|step| varint::zigzag(step) as u8));
    }
}
