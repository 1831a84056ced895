use object::{Object, ObjectSegment, ReadRef};

/// Turns offsets in a file into the addresses that its symbols and unwind tables use.
pub struct FileLayout(Vec<((u64, u64), u64)>);

impl FileLayout {
    pub fn of<'a>(elf: &object::File<'a, impl ReadRef<'a>>) -> Self {
        Self(elf.segments().map(|segment| (segment.file_range(), segment.address())).collect())
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.0.iter().find_map(|&((start, length), address)| {
            offset.checked_sub(start).filter(|&inside| inside < length).map(|inside| address.wrapping_add(inside))
        })
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.0.iter().find_map(|&((offset, length), start)| {
            address.checked_sub(start).filter(|&inside| inside < length).map(|inside| offset.wrapping_add(inside))
        })
    }

    pub fn first_address(&self) -> u64 {
        self.0.first().map_or(0, |&(_, address)| address)
    }
}
