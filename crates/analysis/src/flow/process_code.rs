//! The code of one process, as the decoder sees it at one time.

use std::ops::Range;

use memtrace_binaries::{AddressMap, Placement};
use memtrace_pt::{BlockCache, CodeReader, FunctionTag};

use super::binaries::BinaryCache;
use crate::store::capture::Mapping;

pub struct ProcessCode<'a> {
    /// The basic blocks that have been decoded under the current mappings.
    pub blocks: BlockCache,
    /// It gives offsets in the modules' files.
    pub modules: AddressMap<u32>,
    upcoming: &'a [Mapping],
}

fn placed(mapping: &Mapping) -> (Range<u64>, Placement<u32>) {
    (mapping.range.clone(), Placement::at_file_offset(mapping.module, mapping.range.start, mapping.offset))
}

impl<'a> ProcessCode<'a> {
    /// Every address starts with its first mapping, however late, since a thread may run code that another one has
    /// only just mapped.
    pub fn new(mappings: &'a [Mapping]) -> Self {
        Self { blocks: BlockCache::default(), modules: mappings.iter().rev().map(placed).collect(), upcoming: mappings }
    }

    /// Applies the mappings up to `time`. One that replaces other code makes all decoded blocks stale.
    pub fn advance_to(&mut self, time: u64) {
        let due_count = self.upcoming.iter().take_while(|mapping| mapping.time <= time).count();
        let (due, upcoming) = self.upcoming.split_at(due_count);
        self.upcoming = upcoming;
        for (range, placement) in due.iter().map(placed).filter(|(range, _)| !range.is_empty()) {
            if self.modules.overlapping(&range).any(|(_, old)| *old != placement) {
                self.modules.insert(range, placement);
                self.blocks = BlockCache::default();
            }
        }
    }
}

/// Gives the decoder a process's code by its runtime addresses.
pub struct ProcessCodeReader<'a, 'b> {
    pub modules: &'a AddressMap<u32>,
    pub binaries: &'a mut BinaryCache<'b>,
}

impl CodeReader for ProcessCodeReader<'_, '_> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let Some((range, placement)) = self.modules.get(address) else { return 0 };
        let bytes = self.binaries.bytes_from(placement.module, placement.module_address(address)).unwrap_or_default();
        let length = bytes.len().min(buffer.len()).min((range.end - address) as usize);
        buffer[..length].copy_from_slice(&bytes[..length]);
        length
    }

    fn tag(&mut self, address: u64) -> FunctionTag {
        self.modules.resolve(address).and_then(|(module, offset)| self.binaries.tag(module, offset)).unwrap_or_default()
    }
}
