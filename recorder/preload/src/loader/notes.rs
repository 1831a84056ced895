//! Reads ELF notes.

const NT_GNU_BUILD_ID: usize = 3;
/// A note starts with three 32-bit fields: the size of its name, the size of its content, and its type.
const NOTE_HEADER_BYTES: usize = 12;

/// The build id among the notes of one `PT_NOTE` segment.
pub fn find_build_id(mut notes: &[u8], alignment: usize) -> Option<&[u8]> {
    loop {
        let field = |index: usize| Some(u32::from_ne_bytes(*notes.get(index * 4..)?.first_chunk()?) as usize);
        let name_end = NOTE_HEADER_BYTES + field(0)?;
        let content_start = name_end.next_multiple_of(alignment);
        let content_end = content_start + field(1)?;
        if field(2)? == NT_GNU_BUILD_ID && notes.get(NOTE_HEADER_BYTES..name_end)? == b"GNU\0" {
            return notes.get(content_start..content_end);
        }
        notes = notes.get(content_end.next_multiple_of(alignment)..)?;
    }
}
