//! Block addresses are most of a trace's entropy. Allocators hand back what was just freed and otherwise walk through
//! a size class, so an address is coded as a repeat of a recent one, or as a step from the last one of its class.

use super::{Malformed, ThreadId, varint};

const SAME: u8 = 0;
const RECENT: u8 = 1;
const ALIGNED_STEP: u8 = 2;
const STEP: u8 = 3;

const THREAD_GROUPS: usize = 16;
const CLASSES: usize = 64;
const INDEX_BITS: u32 = 12;

/// Which earlier address a step is measured from.
#[derive(Clone, Copy)]
pub struct Class(usize);

impl Class {
    pub const FREED: Self = Self(CLASSES - 1);

    #[inline]
    pub fn of_size(size: u64) -> Self {
        Self((size.saturating_add(7) / 16).min(CLASSES as u64 - 2) as usize)
    }
}

/// What encoder and decoder both remember within one chunk.
pub struct History {
    recent: [u64; 256],
    newest: u8,
    group: usize,
    previous: [u64; THREAD_GROUPS],
    stepped_to: [[u64; CLASSES]; THREAD_GROUPS],
    /// The encoder's guess at where in `recent` an address is.
    index: [u8; 1 << INDEX_BITS],
}

impl History {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            recent: [0; 256],
            newest: 0,
            group: 0,
            previous: [0; THREAD_GROUPS],
            stepped_to: [[0; CLASSES]; THREAD_GROUPS],
            index: [0; 1 << INDEX_BITS],
        })
    }

    #[inline]
    pub fn switch_to(&mut self, thread: ThreadId) {
        self.group = thread.0 as usize % THREAD_GROUPS;
    }

    /// Returns the coding, for the low bits of the op.
    #[inline(always)]
    pub fn encode(&mut self, address: u64, class: Class, distances: &mut Vec<u8>, steps: &mut Vec<u8>) -> u8 {
        if address == self.previous[self.group % THREAD_GROUPS] {
            return SAME;
        }
        let bucket = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - INDEX_BITS)) as usize;
        let place = self.index[bucket];
        let coding = if self.recent[usize::from(place)] == address {
            distances.push(self.newest.wrapping_sub(place));
            RECENT
        } else {
            let step = address.wrapping_sub(std::mem::replace(self.base(class), address)) as i64;
            let aligned = step % 16 == 0;
            varint::put(steps, varint::zigzag(if aligned { step >> 4 } else { step }));
            if aligned { ALIGNED_STEP } else { STEP }
        };
        self.remember(address);
        self.index[bucket] = self.newest;
        coding
    }

    #[inline(always)]
    pub fn decode(&mut self, op: u8, class: Class, distances: &mut &[u8], steps: &mut &[u8]) -> Result<u64, Malformed> {
        let address = match op & 3 {
            SAME => return Ok(self.previous[self.group % THREAD_GROUPS]),
            RECENT => self.recent[usize::from(self.newest.wrapping_sub(varint::take_byte(distances)?))],
            coding => {
                let step = varint::unzigzag(varint::take(steps)?) << if coding == ALIGNED_STEP { 4 } else { 0 };
                let base = self.base(class);
                *base = base.wrapping_add_signed(step);
                *base
            }
        };
        self.remember(address);
        Ok(address)
    }

    #[inline(always)]
    fn base(&mut self, class: Class) -> &mut u64 {
        &mut self.stepped_to[self.group % THREAD_GROUPS][class.0 % CLASSES]
    }

    #[inline(always)]
    fn remember(&mut self, address: u64) {
        self.newest = self.newest.wrapping_add(1);
        self.recent[usize::from(self.newest)] = address;
        self.previous[self.group % THREAD_GROUPS] = address;
    }
}
