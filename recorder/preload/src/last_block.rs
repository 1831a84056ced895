//! What a thread remembers of its last allocation, so that a hook further out does not record that again.

use memtrace_shm::REPORTED_BLOCK;

/// A heap block, as the program asked for it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct LastBlock {
    /// A snapshot would take the plain address for a pointer, and so miss the leak of a thread's last block.
    inverted_address: u64,
    size: u64,
}

impl LastBlock {
    #[inline(always)]
    pub fn new(address: u64, size: u64) -> Self {
        Self { inverted_address: !address, size }
    }

    pub fn is_at(self, address: u64) -> bool {
        self.inverted_address == !address
    }

    /// Whether it is what an allocator gets if it passes a request on, perhaps with the size rounded up.
    pub fn serves(self, address: u64, size: u64) -> bool {
        const MAX_ROUNDING_BYTES: u64 = 64;
        self.inverted_address == !address && self.size.checked_sub(size).is_some_and(|extra| extra < MAX_ROUNDING_BYTES)
    }

    /// One that the program's own allocator has handed out, whatever its size.
    pub fn reported(address: u64) -> Self {
        Self::new(address | REPORTED_BLOCK, 0)
    }
}
