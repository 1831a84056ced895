//! The stream of memtrace-utils: a 16-bit length, then a bincode record with fixed-width little-endian integers.

use std::collections::BTreeMap;
use std::io::Read;

use serde::Deserialize;

use memtrace_model::diagnostic;

use super::exit_figures::{ExitFigures, nanoseconds_of};
use super::importer::Importer;
use super::input::Source;
use crate::build::{AddressReuse, Builder};
use crate::error::{Error, Result};
use crate::profile::{HeapDetail, Module, ModuleId, StackId, ThreadId};
use crate::symbolize::SymbolSource;

pub const IMPORTER: Importer =
    Importer { name: "memtrace-stream", recognises: |head| head.starts_with(&[6, 0, 0, 0, 0, 0]), read };

/// An image's size is the sum of its segments, without the gaps or a fixed-address program's offset from 0.
const IMAGE_SLACK: u64 = 16 << 20;
const KNOWN_TAGS: u32 = 9;
const MAX_UNKNOWN_RECORDS: u64 = 1_000_000;

/// In the order of their tags. Strings are bytes here, so that a path need not be UTF-8.
#[derive(Deserialize)]
enum Record<'a> {
    Version(u16),
    Exec(&'a [u8]),
    Image { name: &'a [u8], bias: u64, size: u64 },
    PageInfo { size: u64, pages: u64 },
    Trace { address: u64, parent: u64 },
    Alloc { address: u64, size: u64, trace: u64 },
    Free { address: u64 },
    Duration { milliseconds: u128 },
    Rss { bytes: u64 },
}

struct Interpreter<'a> {
    builder: &'a mut Builder,
    thread: ThreadId,
    program: Vec<u8>,
    /// By load bias: the end, and the module.
    images: BTreeMap<u64, (u64, ModuleId)>,
    figures: ExitFigures,
}

fn read(source: &mut Source, builder: &mut Builder, _: &mut dyn SymbolSource) -> Result<()> {
    builder.metadata.contents.heap = HeapDetail::Blocks;
    let thread = builder.add_sole_thread();
    let mut interpreter =
        Interpreter { builder, thread, program: Vec::new(), images: BTreeMap::new(), figures: ExitFigures::default() };
    let (mut offset, mut unknown, mut bytes) = (0u64, 0, Vec::new());
    let is_cut = loop {
        let mut fill = |length: usize, bytes: &mut Vec<u8>| {
            bytes.clear();
            source.by_ref().take(length as u64).read_to_end(bytes).map(|found| found == length)
        };
        if !fill(2, &mut bytes)? {
            break !bytes.is_empty();
        }
        if !fill(u16::from_le_bytes([bytes[0], bytes[1]]).into(), &mut bytes)? {
            break true;
        }
        let error = |cause: &str| Error::Input(format!("the record at byte {offset} {cause}"));
        if bytes.first_chunk().is_some_and(|tag| u32::from_le_bytes(*tag) >= KNOWN_TAGS) {
            unknown += 1;
            if unknown > MAX_UNKNOWN_RECORDS {
                return Err(error("is the millionth of an unknown kind; the stream has lost its framing"));
            }
        } else {
            let record = bincode::deserialize(&bytes).map_err(|_| error("is too short for its kind"))?;
            interpreter.take(record).ok_or_else(|| error("names a stack that is not defined yet"))?;
            interpreter.builder.check_limits()?;
        }
        offset += 2 + bytes.len() as u64;
    };
    let Interpreter { builder, figures, .. } = interpreter;
    if is_cut {
        builder
            .metadata
            .diagnose(diagnostic::TRUNCATED, format!("the stream ends in the middle of the record at byte {offset}"));
    } else if figures.time_ns.is_none() {
        builder.metadata.diagnose(
            diagnostic::TRUNCATED,
            "the stream has no closing record: it is cut, or the program did not exit normally",
        );
    }
    if unknown > 0 {
        builder.metadata.diagnose(
            diagnostic::SKIPPED_RECORDS,
            format!("skipped {} of an unknown kind", memtrace_model::units::counted(unknown, "record")),
        );
    }
    figures.finish(builder);
    Ok(())
}

impl Interpreter<'_> {
    /// Stacks have the same numbers in the stream as in the builder.
    fn stack(&self, number: u64) -> Option<StackId> {
        (number < self.builder.tables.stack_count() as u64).then_some(StackId(number as u32))
    }

    fn take(&mut self, record: Record) -> Option<()> {
        match record {
            Record::Version(version) => self.builder.metadata.add_fact("stream version", version.to_string()),
            Record::Exec(path) => {
                self.builder.metadata.set_command(String::from_utf8_lossy(path).into_owned());
                self.program = path.into();
            }
            Record::Image { name, bias, size } => {
                let module =
                    self.builder.tables.intern_module(Module::at(if name.is_empty() { &self.program } else { name }));
                self.images.insert(bias, (bias.saturating_add(size).saturating_add(IMAGE_SLACK), module));
            }
            Record::PageInfo { size, pages } => {
                self.builder.metadata.add_fact("host memory", memtrace_model::units::bytes(size.saturating_mul(pages)))
            }
            Record::Trace { address, parent } => {
                // The stream has return addresses, which may be on the line after the call.
                let address = address.saturating_sub(1);
                let image = self.images.range(..=address).next_back().filter(|(_, (end, _))| address < *end);
                let (module, offset) =
                    image.map_or((ModuleId(0), address), |(bias, (_, module))| (*module, address - bias));
                let (parent, location) = (self.stack(parent)?, self.builder.tables.intern_address(module, offset));
                self.builder.tables.push_stack(parent, location);
            }
            Record::Alloc { address: 0, .. } => self.builder.failed_alloc(self.thread),
            Record::Alloc { address, size, trace } => {
                self.figures.before_event(self.builder);
                self.builder.alloc(self.thread, self.stack(trace)?, address, size, AddressReuse::LeaksOldBlock);
            }
            Record::Free { address } => {
                self.figures.before_event(self.builder);
                self.builder.free(self.thread, address);
            }
            Record::Duration { milliseconds } => self.figures.time_ns = Some(nanoseconds_of(milliseconds)),
            Record::Rss { bytes } => self.figures.rss_bytes = Some(bytes),
        }
        Some(())
    }
}
