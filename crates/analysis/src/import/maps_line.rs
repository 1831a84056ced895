//! One line of a copy of `/proc/PID/maps`.

use std::ops::Range;

pub struct MapsLine<'a> {
    pub range: Range<u64>,
    pub is_executable: bool,
    pub offset: u64,
    /// It is empty for anonymous memory, and may have spaces.
    pub path: &'a [u8],
}

impl<'a> MapsLine<'a> {
    /// Reads `START-END PERMISSIONS OFFSET DEVICE INODE PATH`, or tcmalloc's short `START-END: PATH (@OFFSET)`, which
    /// lists only code. `None` for any other line.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut rest = line.trim_ascii();
        let mut next_word = || {
            let length = rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len());
            let word = str::from_utf8(&rest[..length]).ok();
            rest = rest[length..].trim_ascii_start();
            word
        };
        let hexadecimal = |text: &str| u64::from_str_radix(text, 16).ok();
        let (start, end) = next_word()?.split_once('-')?;
        let range = hexadecimal(start)?..hexadecimal(end.trim_end_matches(':'))?;
        if end.ends_with(':') {
            let path = next_word()?.as_bytes();
            let offset = next_word().and_then(|word| hexadecimal(word.strip_prefix("(@")?.strip_suffix(')')?));
            return Some(Self { range, is_executable: true, offset: offset.unwrap_or(0), path });
        }
        let [permissions, offset, _device, _inode] = std::array::from_fn(|_| next_word());
        Some(Self { range, is_executable: permissions?.contains('x'), offset: hexadecimal(offset?)?, path: rest })
    }
}
