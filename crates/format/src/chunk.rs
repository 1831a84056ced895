//! A run of events, split by field into columns, since like values compress best together.

/// The bytes of the `ops` column.
pub(crate) mod op {
    pub const RECORD: u8 = 0;
    pub const TIME: u8 = 1;
    pub const THREAD: u8 = 2;
    pub const LOCATION: u8 = 3;
    pub const STACK: u8 = 4;
    /// The low two bits of `ALLOC` and `FREE` say how the address is coded.
    pub const ALLOC: u8 = 8;
    pub const FREE: u8 = 12;
}

pub(crate) const COLUMN_COUNT: usize = 11;

#[derive(Default)]
pub struct Chunk {
    /// One byte for each event, which says from which other columns it takes its values.
    pub(crate) ops: Vec<u8>,
    /// Records, and the definitions of locations.
    pub(crate) records: Vec<u8>,
    /// How far time advances, in microseconds.
    pub(crate) times: Vec<u8>,
    pub(crate) threads: Vec<u8>,
    /// For each new stack, how far its parent lies before the last stack.
    pub(crate) parents: Vec<u8>,
    /// For each new stack, its innermost frame.
    pub(crate) locations: Vec<u8>,
    /// For each allocation, its stack plus 1, or 0 for the stack that was defined last.
    pub(crate) stacks: Vec<u8>,
    pub(crate) sizes: Vec<u8>,
    /// This and the next two hold the addresses of blocks, as [`crate::addresses`] codes them.
    pub(crate) distances: Vec<u8>,
    pub(crate) alloc_steps: Vec<u8>,
    pub(crate) free_steps: Vec<u8>,
}

impl Chunk {
    /// In their order in the file.
    pub(crate) fn columns(&mut self) -> [&mut Vec<u8>; COLUMN_COUNT] {
        [
            &mut self.ops,
            &mut self.records,
            &mut self.times,
            &mut self.threads,
            &mut self.parents,
            &mut self.locations,
            &mut self.stacks,
            &mut self.sizes,
            &mut self.distances,
            &mut self.alloc_steps,
            &mut self.free_steps,
        ]
    }
}
