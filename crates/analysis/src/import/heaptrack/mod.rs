//! heaptrack's text, formats 0 to 3, raw or interpreted, and memtrace-utils' dialect of it.

mod fields;

use memtrace_model::diagnostic;
use memtrace_model::timeline::Rss;
use memtrace_model::units;
use rangemap::RangeMap;

use crate::build::{AddressReuse, Builder};
use crate::error::Result;
use crate::import::exit_figures::ExitFigures;
use crate::import::exit_figures::nanoseconds_of;
use crate::import::importer::Importer;
use crate::import::input::Source;
use crate::import::lines::{self, Line, Skipped};
use crate::profile::{HeapDetail, LocationId, Module, ModuleId, NamedFrame, ProcessId, SiteId, StackId, ThreadId};
use crate::symbolize::SymbolSource;
use fields::{Fields, hexadecimal};

pub const IMPORTER: Importer = Importer { name: "heaptrack", recognises, read };

const NEWEST_FORMAT: u128 = 3;
/// Versions of heaptrack start here; memtrace-utils writes its own, lower number.
const FIRST_HEAPTRACK: u128 = 0x1_0000;

/// Format 0 has no version line, and starts with the program.
fn recognises(head: &[u8]) -> bool {
    let records = || lines::of_head(head).filter(|line| !line.starts_with(b"#"));
    let is_record = |line: &[u8]| matches!(line, [b'A'] | [_, b' ', ..]);
    let has_start = match records().next() {
        Some([b'v', b' ', version @ ..]) => {
            let numbers: Vec<_> = version.split(|&byte| byte == b' ').map(hexadecimal).collect();
            matches!(numbers[..], [Some(_), Some(_)] | [Some(FIRST_HEAPTRACK..)])
        }
        Some([b'x' | b'X', b' ', ..]) => {
            records().take(5).any(|line| line.starts_with(b"s ") || line.starts_with(b"m "))
        }
        _ => false,
    };
    has_start && records().take(2).all(is_record)
}

/// One distinct size and stack.
struct Info {
    site: SiteId,
    size: u64,
    live: u64,
}

struct Reader<'a> {
    builder: &'a mut Builder,
    thread: ThreadId,
    format: u128,
    /// Set for memtrace-utils' dialect.
    exit_figures: Option<ExitFigures>,
    page_size: u64,
    is_raw: bool,
    program: Vec<u8>,
    /// In a raw file: the module and its load bias.
    segments: RangeMap<u64, (ModuleId, u64)>,
    strings: Vec<String>,
    locations: Vec<LocationId>,
    stacks: Vec<StackId>,
    infos: Vec<Info>,
    last_allocated: Option<usize>,
    has_end_mark: bool,
    unknown: Skipped,
    unmatched: Skipped,
}

fn read(source: &mut Source, builder: &mut Builder, _: &mut dyn SymbolSource) -> Result<()> {
    let thread = builder.add_sole_thread();
    let no_address = builder.tables.intern_label("[unknown]");
    let mut reader = Reader {
        builder,
        thread,
        format: 0,
        exit_figures: None,
        page_size: 4096,
        is_raw: false,
        program: Vec::new(),
        segments: RangeMap::new(),
        strings: vec![String::new()],
        locations: vec![no_address],
        stacks: vec![StackId(0)],
        infos: Vec::new(),
        last_allocated: None,
        has_end_mark: false,
        unknown: Skipped::default(),
        unmatched: Skipped::default(),
    };
    lines::for_each(source, |line| reader.take(line))?;
    reader.finish();
    Ok(())
}

impl Reader<'_> {
    fn has_pointers(&self) -> bool {
        self.is_raw || self.format == 0
    }

    fn take(&mut self, line: &Line) -> Result<bool> {
        let (kind, rest) = match line.text {
            [b'#', comment @ ..] => {
                self.has_end_mark |= comment.starts_with(b" ips:");
                return Ok(false);
            }
            _ if !line.is_whole => {
                self.builder
                    .metadata
                    .diagnose(diagnostic::TRUNCATED, format!("the file ends in the middle of line {}", line.number));
                return Ok(false);
            }
            [kind, b' ', rest @ ..] => (*kind, rest),
            [kind] => (*kind, &[][..]),
            _ => (0, &[][..]),
        };
        let (fields, is_sized) = (&mut Fields { line, rest }, self.format >= 3);
        match kind {
            b'+' | b'-' => self.take_event(kind == b'+', fields)?,
            b't' => self.take_stack(fields)?,
            b'i' => self.take_address(fields)?,
            b'm' => self.take_module(fields)?,
            b'a' => {
                let (size, stack) = (fields.number()?, self.stacks[fields.index(self.stacks.len(), "stack")?]);
                self.infos.push(Info { site: self.builder.site(self.thread, stack), size, live: 0 });
            }
            b's' => self.strings.push(without_rust_hashes(&String::from_utf8_lossy(fields.last_string(is_sized)?))),
            b'x' => (self.is_raw, self.program) = (true, fields.last_string(is_sized)?.into()),
            b'X' => self.builder.metadata.set_command(String::from_utf8_lossy(rest).into_owned()),
            b'v' => self.take_version(fields)?,
            b'I' => {
                self.page_size = fields.number()?;
                self.builder
                    .metadata
                    .add_fact("host memory", units::bytes(self.page_size.saturating_mul(fields.number()?)));
            }
            b'c' => match (nanoseconds_of(fields.wide_number()?), &mut self.exit_figures) {
                (time, Some(figures)) => figures.time_ns = Some(time),
                (time, None) => self.builder.advance_to(time),
            },
            b'R' => match (fields.number()?, &mut self.exit_figures) {
                (bytes, Some(figures)) => figures.rss_bytes = Some(bytes),
                (pages, None) => {
                    self.builder
                        .set_rss(ProcessId(1), Rss { unsplit: pages.saturating_mul(self.page_size), ..Rss::default() });
                }
            },
            b'A' => self.builder.metadata.diagnose(
                diagnostic::ATTACHED,
                "the recording began while the program ran; earlier blocks are unknown",
            ),
            // Suppressions do not change totals.
            b'S' => {}
            _ => {
                self.unknown.add(line);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn take_version(&mut self, fields: &mut Fields) -> Result<()> {
        let tool = fields.wide_number()?;
        self.format = if fields.rest.is_empty() { 1 } else { fields.wide_number()? };
        if self.format > NEWEST_FORMAT {
            return Err(fields.line.error(format!("only formats up to {NEWEST_FORMAT} are known; update memtrace")));
        }
        if tool < FIRST_HEAPTRACK {
            self.builder.metadata.set_format("memtrace-text");
            self.exit_figures = Some(ExitFigures::default());
        }
        Ok(())
    }

    #[inline]
    fn take_event(&mut self, is_alloc: bool, fields: &mut Fields) -> Result<()> {
        self.exit_figures.iter_mut().for_each(|figures| figures.before_event(self.builder));
        if self.has_pointers() && is_alloc {
            let (size, stack) = (fields.number()?, self.stacks[fields.index(self.stacks.len(), "stack")?]);
            self.builder.alloc(self.thread, stack, fields.number()?, size, AddressReuse::LeaksOldBlock);
        } else if self.has_pointers() {
            self.builder.free(self.thread, fields.number()?);
        } else {
            let index = fields.index(self.infos.len(), "allocation")?;
            let (info, last) =
                (&mut self.infos[index], std::mem::replace(&mut self.last_allocated, is_alloc.then_some(index)));
            if is_alloc {
                info.live += 1;
                self.builder.costs.record_alloc(info.site, info.size);
            } else if info.live > 0 {
                info.live -= 1;
                self.builder.costs.record_free(info.site, info.size, last == Some(index));
            } else {
                self.unmatched.add(fields.line);
            }
        }
        Ok(())
    }

    fn take_stack(&mut self, fields: &mut Fields) -> Result<()> {
        let location = if self.is_raw {
            // Before format 3 these are return addresses, which may be on the line after the call.
            let address = fields.number()?.saturating_sub((self.format < 3).into());
            let (module, bias) = self.segments.get(&address).copied().unwrap_or_default();
            self.builder.tables.intern_address(module, address.wrapping_sub(bias))
        } else {
            self.locations[fields.index(self.locations.len(), "address")?]
        };
        let parent = self.stacks[fields.index(self.stacks.len(), "parent stack")?];
        self.stacks.push(self.builder.tables.push_stack(parent, location));
        self.builder.check_limits()
    }

    fn take_module(&mut self, fields: &mut Fields) -> Result<()> {
        self.is_raw = true;
        let name = fields.inner_string(self.format >= 3)?;
        if name == b"-" {
            self.segments.clear();
            return Ok(());
        }
        let (bias, mut segments) = (fields.number()?, Vec::new());
        while !fields.rest.is_empty() {
            segments.push((bias.wrapping_add(fields.number()?), fields.number()?));
        }
        let loaded_bytes = Some(segments.iter().fold(0, |sum: u64, (_, size)| sum.wrapping_add(*size)));
        let module = self
            .builder
            .tables
            .intern_module(Module { loaded_bytes, ..Module::at(if name == b"x" { &self.program } else { name }) });
        let ranges = segments.into_iter().map(|(start, size)| start..start.saturating_add(size));
        self.segments.extend(ranges.filter(|range| !range.is_empty()).map(|range| (range, (module, bias))));
        Ok(())
    }

    /// `address module`, then from the innermost frame on `function file line`, or only `function`.
    fn take_address(&mut self, fields: &mut Fields) -> Result<()> {
        let (address, path) = (fields.number()?, &self.strings[fields.index(self.strings.len(), "string")?]);
        let string =
            |fields: &mut Fields| fields.index(self.strings.len(), "string").map(|index| self.strings[index].as_str());
        let mut frames = Vec::new();
        while !fields.rest.is_empty() {
            let function = string(fields)?;
            let mut ahead = Fields { line: fields.line, rest: fields.rest };
            let source = string(&mut ahead).ok().zip(ahead.number().ok());
            // In the dialect any frame may lack its file, so the next field must look like one.
            let source =
                source.filter(|(file, _)| self.exit_figures.is_none() || file.contains(['/', '.']) || file.is_empty());
            if source.is_some() {
                fields.rest = ahead.rest;
            }
            let (file, line) = source.map_or((None, 0), |(file, line)| (Some(file), line as u32));
            frames.extend((!function.is_empty()).then_some(NamedFrame { function, file, line }));
        }
        let tables = &mut self.builder.tables;
        let module = (!path.is_empty())
            .then(|| tables.intern_module(Module { is_symbolized: true, ..Module::at(path.as_bytes()) }));
        self.locations.push(tables.intern_location(module.unwrap_or_default(), address, frames.into_iter().rev()));
        Ok(())
    }

    fn finish(self) {
        self.builder.metadata.contents.heap = if self.has_pointers() { HeapDetail::Blocks } else { HeapDetail::Events };
        // A raw file has no end mark.
        if !self.is_raw && !self.has_end_mark {
            self.builder.metadata.diagnose(
                diagnostic::TRUNCATED,
                "the closing `# ips:` line is missing, so the file was cut or is still being written",
            );
        }
        self.unknown
            .message("of an unknown kind")
            .into_iter()
            .for_each(|it| self.builder.metadata.diagnose(diagnostic::SKIPPED_LINES, it));
        self.unmatched
            .message("with a free but no allocation")
            .into_iter()
            .for_each(|it| self.builder.metadata.diagnose(diagnostic::UNMATCHED_FREES, it));
        self.exit_figures.into_iter().for_each(|figures| figures.finish(self.builder));
    }
}

/// memtrace-utils leaves `::h0123456789abcdef` after a Rust name, or `[0123456789abcdef]` after each crate in it.
fn without_rust_hashes(name: &str) -> String {
    let is_hash = |text: &str| (14..=16).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut pieces =
        name.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(name, |(name, _)| name).split('[');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        plain.extend(
            piece.split_once(']').filter(|(hash, _)| is_hash(hash)).map_or(["[", piece], |(_, rest)| ["", rest]),
        );
    }
    plain
}
