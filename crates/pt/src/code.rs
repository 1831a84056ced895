//! What the decoder asks of the traced program: the bytes of its code, and which function they belong to.

/// Where in its function an address lies.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CodeRole {
    #[default]
    Body,
    /// At the function's first instruction.
    Entry,
    /// In a part that the compiler has split off, such as `.cold`. The tag names the function that owns it.
    Part,
    /// In a PLT entry, which only passes a call on.
    Stub,
}

/// What a [`CodeReader`] says of a block's first address, in numbers of its own choice. The decoder only hands it on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FunctionTag {
    pub function: u32,
    pub module: u32,
    pub role: CodeRole,
    /// Whether a symbol names the function.
    pub is_named: bool,
}

/// The code of one address space.
pub trait CodeReader {
    /// Fills `buffer` from `address` on, as far as there is code. Returns how many bytes that was.
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize;

    fn tag(&mut self, _address: u64) -> FunctionTag {
        FunctionTag::default()
    }
}
