//! The text that `perf script` prints: a line for each sample, and under it a line for each frame.

mod fields;
mod samples;
mod stack;

use memtrace_model::diagnostic;

use crate::build::Builder;
use crate::error::Result;
use crate::import::importer::{Importer, JOINED};
use crate::import::input::Source;
use crate::import::lines::{self, Line, SkippedLines};
use crate::import::perf_samples::diagnose_missing_callers;
use crate::symbolize::SymbolSource;
use fields::{Frame, SampleLine, is_tracepoint};
use samples::{OpenSample, Samples};
use stack::SampleStack;

pub const IMPORTER: Importer = Importer { name: "perf-script", recognises, read };

const SIDEBAND: &str = "PERF_RECORD_";
const MAX_DEPTH: usize = 100_000;
/// The comments of `--header` that become facts, and the names that those have for a perf.data.
const FACTS: [(&str, &str); 5] = [
    ("hostname", "host"),
    ("os release", "kernel"),
    ("perf version", "perf"),
    ("arch", "architecture"),
    ("cpudesc", "CPU"),
];

/// A frame that no log or table has by chance: an address that perf has padded, or one with an object.
fn is_certain_frame(line: &str) -> bool {
    let padded_address = line.strip_prefix('\t').and_then(|rest| rest.get(..16));
    let is_padded = padded_address.is_some_and(|address| u64::from_str_radix(address.trim_start(), 16).is_ok());
    let has_object = |frame: Frame| frame.object.is_some_and(|object| object.starts_with(['/', '[', '.']));
    is_padded || Frame::parse(line).is_some_and(has_object)
}

/// Most lines must be perf's, and some must be nothing else.
fn recognises(head: &[u8]) -> bool {
    let has_perf_header = memchr::memmem::find(head, b"\n# captured on").is_some();
    let (mut certain, mut likely, mut others) = (0, 0, 0);
    for line in lines::of_head(head).filter(|line| !line.starts_with(b"#")).take(200) {
        let line = String::from_utf8_lossy(line);
        let sample = SampleLine::parse(&line);
        let has_all_fields = sample.tid.is_some() && sample.time_ns.is_some();
        let is_event = sample.event.is_some_and(|event| is_tracepoint(event) || sample.period.is_some());
        if is_certain_frame(&line)
            || line.contains(SIDEBAND)
            || (has_all_fields && is_event)
            || (sample.is_certain() && is_certain_frame(sample.rest))
        {
            certain += 1;
        } else if sample.is_certain() || line.starts_with([' ', '\t']) {
            likely += 1;
        } else {
            others += 1;
        }
    }
    // Without ids and times, each sample's first line is among the others.
    (certain > 0 && 4 * certain >= likely && certain >= others) || (has_perf_header && others == 0)
}

fn read(source: &mut Source, builder: &mut Builder, _: &mut dyn SymbolSource) -> Result<()> {
    let mut reader = Reader::default();
    lines::for_each(source, |line| reader.read_line(line, builder))?;
    reader.finish(builder)
}

#[derive(Default)]
struct Reader {
    samples: Samples,
    open: Option<OpenSample>,
    stack: SampleStack,
    /// The open sample's frame was on its first line, so that a call chain takes its place.
    has_frame_on_first_line: bool,
    /// A line that begins a sample only if frames follow it, and its number.
    possible_first_line: Option<(String, u64)>,
    has_first_lines: bool,
    /// The samples' first lines have too few fields to be told from other lines, as with `-F comm,ip,sym`.
    has_few_fields: bool,
    has_objects: bool,
    has_callers: bool,
    last_line_number: u64,
    skipped: SkippedLines,
}

impl Reader {
    /// Returns whether the line held a record.
    fn read_line(&mut self, line: &Line, builder: &mut Builder) -> Result<bool> {
        let text = String::from_utf8_lossy(line.text);
        let follows_blank_line = line.number > std::mem::replace(&mut self.last_line_number, line.number) + 1;
        if let Some(comment) = text.strip_prefix('#').filter(|comment| comment.is_empty() || comment.starts_with(' ')) {
            return self.read_comment(line, comment, builder).map(|()| false);
        }
        let sample = if text.starts_with('\t') { SampleLine::default() } else { SampleLine::parse(&text) };
        let is_in_chain = (self.open.is_some() && !self.has_frame_on_first_line) || self.possible_first_line.is_some();
        let may_be_frame = text.starts_with('\t') || (is_in_chain && !follows_blank_line && !sample.is_certain());
        let frame =
            Frame::parse(&text).filter(|_| may_be_frame || (sample.time_ns.is_none() && is_certain_frame(&text)));

        if let Some(frame) = frame {
            if !line.is_whole && self.has_objects && frame.object.is_none() {
                line.diagnose_cut(&mut builder.metadata);
                return Ok(false);
            }
            return self.add_frame(frame, line, follows_blank_line, builder);
        } else if let Some((_, record)) = text.split_once(SIDEBAND) {
            self.close_sample(builder)?;
            if record.starts_with("LOST") {
                builder.metadata.diagnose(diagnostic::LOST_EVENTS, "perf lost some records; record with a larger -m");
            }
        } else if sample.is_certain() || sample.time_ns.is_some() {
            if !line.is_whole && self.has_objects && sample.frame().is_none_or(|frame| frame.object.is_none()) {
                line.diagnose_cut(&mut builder.metadata);
                return Ok(false);
            }
            self.open_sample(&sample, line, builder)?;
        } else if !(text.starts_with("  ") && self.stack.add_source_line(&text).is_some()) {
            if !line.is_whole {
                line.diagnose_cut(&mut builder.metadata);
            }
            self.skip_possible_first_line();
            self.possible_first_line = Some((text.into_owned(), line.number));
            return Ok(false);
        }
        Ok(true)
    }

    fn read_comment(&mut self, line: &Line, comment: &str, builder: &mut Builder) -> Result<()> {
        let Some((key, value)) = comment.split_once(':').map(|(key, value)| (key.trim(), value.trim())) else {
            return Ok(());
        };
        if key == "captured on" && self.has_first_lines {
            return Err(line.error(JOINED));
        } else if key == "cmdline" {
            builder.metadata.set_command(value.into());
        } else if let Some((_, name)) = FACTS.iter().find(|(known, _)| *known == key) {
            builder.metadata.add_fact(name, value);
        }
        Ok(())
    }

    fn add_frame(
        &mut self,
        frame: Frame,
        line: &Line,
        follows_blank_line: bool,
        builder: &mut Builder,
    ) -> Result<bool> {
        if let Some((text, number)) = self.possible_first_line.take() {
            // Once samples have shown their fields, such a line is a stray one within a chain.
            if self.has_first_lines && self.open.is_some() && !self.has_few_fields {
                self.skipped.add_number(number);
            } else {
                self.open_sample(&SampleLine::parse(&text), line, builder)?;
                self.has_few_fields = true;
            }
        } else if !self.has_first_lines && (follows_blank_line || self.open.is_none()) {
            // With `-F ip,sym`, only a blank line parts the samples.
            self.close_sample(builder)?;
            self.open = Some(self.samples.open(&SampleLine::default(), line, builder)?);
        }
        if self.open.is_none() {
            self.skipped.add(line);
            return Ok(false);
        } else if self.stack.depth() >= MAX_DEPTH {
            return Err(line.error(format!("the stack is over {MAX_DEPTH} frames deep")));
        } else if std::mem::take(&mut self.has_frame_on_first_line) {
            self.stack = SampleStack::default();
        }
        self.has_objects |= frame.object.is_some();
        self.stack.push(frame, &mut builder.tables);
        Ok(true)
    }

    fn open_sample(&mut self, sample: &SampleLine, line: &Line, builder: &mut Builder) -> Result<()> {
        self.skip_possible_first_line();
        self.close_sample(builder)?;
        self.open = Some(self.samples.open(sample, line, builder)?);
        self.has_first_lines = true;
        if let Some(frame) = sample.frame() {
            self.has_objects |= frame.object.is_some();
            self.has_frame_on_first_line = true;
            self.stack.push(frame, &mut builder.tables);
        }
        Ok(())
    }

    fn close_sample(&mut self, builder: &mut Builder) -> Result<()> {
        self.has_callers |= self.stack.depth() > 1;
        self.has_frame_on_first_line = false;
        let stack = self.stack.take(&mut builder.tables);
        self.open.take().map_or(Ok(()), |sample| sample.close(stack, builder))
    }

    fn skip_possible_first_line(&mut self) {
        if let Some((_, number)) = self.possible_first_line.take() {
            self.skipped.add_number(number);
        }
    }

    fn finish(mut self, builder: &mut Builder) -> Result<()> {
        self.skip_possible_first_line();
        self.close_sample(builder)?;
        self.skipped.diagnose(diagnostic::SKIPPED_LINES, "with neither a sample nor a frame", &mut builder.metadata);
        if builder.has_samples() && !self.has_callers {
            diagnose_missing_callers(&mut builder.metadata);
        }
        self.samples.finish(builder);
        Ok(())
    }
}
