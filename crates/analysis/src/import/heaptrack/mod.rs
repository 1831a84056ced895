//! heaptrack's text, formats 0 to 3, raw or interpreted, and memtrace-utils' dialect of it.
//!
//! Each line starts with a letter for its kind. A raw file has runtime addresses of code and of blocks. An interpreted
//! one has names instead, and from format 1 on its events name only a size and a stack, so a free cannot be matched
//! with one block.

mod fields;
mod reader;

use crate::build::Builder;
use crate::error::Result;
use crate::import::importer::Importer;
use crate::import::input::Source;
use crate::import::lines;
use crate::symbolize::SymbolSource;
use fields::parse_hexadecimal;
use reader::{FIRST_HEAPTRACK_VERSION, Reader};

pub const IMPORTER: Importer = Importer { name: "heaptrack", recognises, read };

fn recognises(head: &[u8]) -> bool {
    let records = || lines::of_head(head).filter(|line| !line.starts_with(b"#"));
    let has_start = match records().next() {
        Some([b'v', b' ', version @ ..]) => {
            let numbers: Vec<_> = version.split(|&byte| byte == b' ').map(parse_hexadecimal).collect();
            matches!(numbers[..], [Some(_), Some(_)] | [Some(FIRST_HEAPTRACK_VERSION..)])
        }
        // Format 0 has no version line, and starts with the program.
        Some([b'x' | b'X', b' ', ..]) => {
            records().take(5).any(|line| line.starts_with(b"s ") || line.starts_with(b"m "))
        }
        _ => false,
    };
    has_start && records().take(2).all(|line| matches!(line, [b'A'] | [_, b' ', ..]))
}

fn read(source: &mut Source, builder: &mut Builder, _: &mut dyn SymbolSource) -> Result<()> {
    let mut reader = Reader::new(builder);
    lines::for_each(source, |line| reader.read_line(line))?;
    reader.finish();
    Ok(())
}
