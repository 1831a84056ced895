//! One importer for each format, recognised by content.

mod input;
mod mtrace;

use crate::builder::Builder;
use crate::{Error, Result, SymbolSource};

use input::Source;
pub use input::{HEAD_BYTES, Input};

struct Importer {
    name: &'static str,
    /// Sees the first [`HEAD_BYTES`], or all of a shorter file.
    recognises: fn(&[u8]) -> bool,
    read: fn(&mut Source, &mut Builder, &mut dyn SymbolSource) -> Result<()>,
}

/// Those with a magic number come first.
const IMPORTERS: &[Importer] = &[mtrace::IMPORTER];

fn importer_for(head: &[u8]) -> Result<&'static Importer> {
    if head.is_empty() {
        return Err(Error::Input("it is empty; if a recorder wrote it, see what that printed".into()));
    }
    IMPORTERS.iter().find(|importer| (importer.recognises)(head)).ok_or_else(|| {
        let names: Vec<_> = IMPORTERS.iter().map(|importer| importer.name).collect();
        let start = head[..head.len().min(8)].escape_ascii();
        Error::Input(format!("it starts with \"{start}\", which is in none of the formats {}", names.join(", ")))
    })
}

/// The name of the input's format, without reading more than its start.
pub fn recognise(input: Input) -> Result<&'static str> {
    Ok(importer_for(Source::open(input)?.head())?.name)
}

pub(crate) fn read(input: Input, builder: &mut Builder, files: &mut dyn SymbolSource) -> Result<()> {
    let mut source = Source::open(input)?;
    let importer = importer_for(source.head())?;
    builder.set_format(importer.name);
    let result = (importer.read)(&mut source, builder, files);
    source.conclude(result, builder)
}
