//! Converts between file offsets and image addresses, by an ELF file's program headers.

use object::{Object, ObjectSegment, ReadRef};

use crate::address::{FileOffset, ImageAddress};

/// The part of a loadable segment that comes from the file.
struct Segment {
    offset: FileOffset,
    address: ImageAddress,
    length: u64,
}

pub struct FileLayout {
    segments: Vec<Segment>,
}

impl FileLayout {
    pub fn of<'a>(elf: &object::File<'a, impl ReadRef<'a>>) -> Self {
        let segments = elf.segments().map(|segment| {
            let (offset, length) = segment.file_range();
            Segment { offset, address: segment.address(), length }
        });
        Self { segments: segments.collect() }
    }

    pub fn image_address_of(&self, offset: FileOffset) -> Option<ImageAddress> {
        self.segments.iter().find_map(|segment| {
            let distance = offset.checked_sub(segment.offset)?;
            (distance < segment.length).then(|| segment.address.wrapping_add(distance))
        })
    }

    pub fn file_offset_of(&self, address: ImageAddress) -> Option<FileOffset> {
        self.segments.iter().find_map(|segment| {
            let distance = address.checked_sub(segment.address)?;
            (distance < segment.length).then(|| segment.offset.wrapping_add(distance))
        })
    }

    /// The start of the first segment, which is 0 for a position-independent file.
    pub fn first_address(&self) -> ImageAddress {
        self.segments.first().map_or(0, |segment| segment.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_segment_has_its_own_distance_between_offset_and_address() {
        let segments = vec![
            Segment { offset: 0, address: 0x20_0000, length: 0x500 },
            Segment { offset: 0x500, address: 0x20_1500, length: 0x100 },
        ];
        let layout = FileLayout { segments };
        let addresses = [0x4ff, 0x500, 0x600].map(|offset| layout.image_address_of(offset));
        assert_eq!(addresses, [Some(0x20_04ff), Some(0x20_1500), None]);
        assert_eq!([0x20_15ff, 0x20_0500].map(|address| layout.file_offset_of(address)), [Some(0x5ff), None]);
    }
}
