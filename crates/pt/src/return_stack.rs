//! The CPU's own stack of return addresses. It writes a return to the address on top as one TNT bit instead of a TIP
//! packet, which is called return compression, so decoder and encoder must keep the same stack.

/// The CPU remembers this many calls, and forgets the oldest.
const DEPTH: usize = 64;

pub struct ReturnStack {
    /// A ring, of which the `count` entries up to `top` are in use.
    addresses: [u64; DEPTH],
    top: usize,
    count: usize,
}

impl Default for ReturnStack {
    fn default() -> Self {
        Self { addresses: [0; DEPTH], top: 0, count: 0 }
    }
}

impl ReturnStack {
    #[inline(always)]
    pub fn push(&mut self, address: u64) {
        self.top = (self.top + 1) % DEPTH;
        self.count = (self.count + 1).min(DEPTH);
        self.addresses[self.top] = address;
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<u64> {
        self.count = self.count.checked_sub(1)?;
        // The remainder changes nothing, but spares a bounds check.
        let address = self.addresses[self.top % DEPTH];
        self.top = (self.top + DEPTH - 1) % DEPTH;
        Some(address)
    }

    pub fn clear(&mut self) {
        self.count = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_64_calls_are_remembered() {
        let mut stack = ReturnStack::default();
        for address in 0..70 {
            stack.push(address);
        }
        assert!(std::iter::from_fn(|| stack.pop()).eq((6..70).rev()));
    }
}
