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
        Self((size.min(16 * (SIZE_CLASSES as u64 - 2)) as usize + 7) / 16)
    }
}

/// What goes into a column for an address, besides its op.
#[derive(Debug, PartialEq)]
pub enum CodedAddress {
    Distance(u8),
    Step(u64),
}

/// The part of an [`AddressHistory`] that a loop keeps in registers.
#[derive(Clone, Copy, Default)]
pub struct AddressCursor {
    /// The group of the current thread, and its previous address.
    group: usize,
    previous: u64,
    /// The place of the last entry in `recent`.
    newest: u8,
}

/// What encoder and decoder both remember within one chunk.
///
/// The remainders in its indexes change nothing, but spare the bounds checks.
pub struct AddressHistory {
    recent: [u64; 256],
    /// The cursor has that of the current group.
    previous: [u64; THREAD_GROUPS],
    step_bases: [[u64; SIZE_CLASSES]; THREAD_GROUPS],
    /// By the hash of an address, the encoder's guess at its place in `recent`.
    slots_by_hash: [u8; 1 << HASH_BITS],
}

impl Default for AddressHistory {
    fn default() -> Self {
        Self { recent: [0; _], previous: [0; _], step_bases: [[0; _]; _], slots_by_hash: [0; _] }
    }
}

impl AddressHistory {
    #[inline(always)]
    pub fn switch_to(&mut self, cursor: &mut AddressCursor, thread: ThreadId) {
        self.previous[cursor.group % THREAD_GROUPS] = cursor.previous;
        cursor.group = thread.0 as usize % THREAD_GROUPS;
        cursor.previous = self.previous[cursor.group];
    }

    /// Returns the coding, for the low bits of the op. `put` is called unless that says all.
    #[inline(always)]
    pub fn encode(
        &mut self,
        cursor: &mut AddressCursor,
        address: u64,
        class: SizeClass,
        put: impl FnOnce(CodedAddress),
    ) -> u8 {
        if address == cursor.previous {
            return PREVIOUS;
        }
        let hash = (address.wrapping_mul(HASH_FACTOR) >> (64 - HASH_BITS)) as usize;
        let slot = std::mem::replace(&mut self.slots_by_hash[hash], cursor.newest.wrapping_add(1));
        let coding = if self.recent[usize::from(slot)] == address {
            put(CodedAddress::Distance(cursor.newest.wrapping_sub(slot)));
            RECENT
        } else {
            let step = address.wrapping_sub(std::mem::replace(self.step_base(cursor, class), address)) as i64;
            let is_aligned = step % (1 << ALIGNMENT_BITS) == 0;
            put(CodedAddress::Step(varint::zigzag(if is_aligned { step >> ALIGNMENT_BITS } else { step })));
            if is_aligned { ALIGNED_STEP } else { STEP }
        };
        self.remember(cursor, address);
        coding
    }

    #[inline(always)]
    pub fn decode(
        &mut self,
        cursor: &mut AddressCursor,
        op: u8,
        class: SizeClass,
        distances: &mut &[u8],
        steps: &mut &[u8],
    ) -> Result<u64, Malformed> {
        // Two branches are predicted better than a table of jumps.
        let address = if op & ALIGNED_STEP != 0 {
            let shift = if op & CODING_MASK == STEP { 0 } else { ALIGNMENT_BITS };
            let step = varint::unzigzag(varint::take(steps)?) << shift;
            let base = self.step_base(cursor, class);
            *base = base.wrapping_add_signed(step);
            *base
        } else if op & RECENT != 0 {
            self.recent[usize::from(cursor.newest.wrapping_sub(varint::take_byte(distances)?))]
        } else {
            return Ok(cursor.previous);
        };
        self.remember(cursor, address);
        Ok(address)
    }

    #[inline(always)]
    fn step_base(&mut self, cursor: &AddressCursor, class: SizeClass) -> &mut u64 {
        &mut self.step_bases[cursor.group % THREAD_GROUPS][class.0 % SIZE_CLASSES]
    }

    #[inline(always)]
    fn remember(&mut self, cursor: &mut AddressCursor, address: u64) {
        (cursor.newest, cursor.previous) = (cursor.newest.wrapping_add(1), address);
        self.recent[usize::from(cursor.newest)] = address;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_gets_the_shortest_coding() {
        let (mut history, mut cursor) = (AddressHistory::default(), AddressCursor::default());
        let mut values = Vec::new();
        let codings = [0x100, 0x100, 0x120, 0x100, 0x123]
            .map(|address| history.encode(&mut cursor, address, SizeClass::of(24), |coded| values.push(coded)));
        assert_eq!(codings, [ALIGNED_STEP, PREVIOUS, ALIGNED_STEP, RECENT, STEP]);
        let step = |step| CodedAddress::Step(varint::zigzag(step));
        assert_eq!(values, [step(0x10), step(2), CodedAddress::Distance(1), step(3)]);
    }
}
