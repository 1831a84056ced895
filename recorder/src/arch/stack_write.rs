//! What the frame of an injected call takes.

/// Bytes that must be written to the thread's stack.
pub struct StackWrite {
    pub address: u64,
    pub bytes: Vec<u8>,
}
