//! Text formats, line by line: with LF or CRLF, with or without a byte order mark, in any 8-bit encoding.

use std::fmt::Display;
use std::io::{BufRead, Read};

use super::input::Source;
use crate::error::{Error, Result};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// A folded stack of 100,000 long names fits.
const MAX_LINE_LENGTH: usize = 64 << 20;
/// Lines in a row that hold nothing, beyond which the file is not what its start claims.
const MAX_IDLE_LINES: u64 = 1_000_000;

/// The lines of a file's head that are not blank; the last may be cut.
pub fn of_head(head: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head).split(|&byte| byte == b'\n');
    lines.map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty())
}

pub struct Line<'a> {
    /// Not blank, and without trailing white space.
    pub text: &'a [u8],
    pub number: u64,
    /// False for a last line without a newline, which may have been cut.
    pub is_whole: bool,
}

impl Line<'_> {
    pub fn error(&self, cause: impl Display) -> Error {
        let start = self.text[..self.text.len().min(60)].escape_ascii();
        Error::Input(format!("line {} (\"{start}\"): {cause}", self.number))
    }
}

/// `visit` returns whether the line held anything.
pub fn for_each(source: &mut Source, mut visit: impl FnMut(&Line) -> Result<bool>) -> Result<()> {
    let (mut number, mut idle) = (0, 0);
    let mut take = |bytes: &[u8], is_whole: bool| {
        number += 1;
        let text = bytes.strip_prefix(BYTE_ORDER_MARK).filter(|_| number == 1).unwrap_or(bytes).trim_ascii_end();
        let line = Line { text, number, is_whole };
        if bytes.len() >= MAX_LINE_LENGTH {
            return Err(line.error("it is over 64 MiB long"));
        }
        idle = if !text.is_empty() && visit(&line)? { 0 } else { idle + 1 };
        if idle > MAX_IDLE_LINES { Err(line.error("a million lines in a row hold no record")) } else { Ok(()) }
    };
    let mut long_line = Vec::new();
    loop {
        let buffer = source.fill_buf()?;
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', buffer) {
            take(&buffer[start..end], true)?;
            start = end + 1;
        }
        source.consume(start);
        long_line.clear();
        if source.by_ref().take(MAX_LINE_LENGTH as u64).read_until(b'\n', &mut long_line)? == 0 {
            return Ok(());
        }
        take(&long_line, long_line.ends_with(b"\n"))?;
    }
}

/// Counts lines that were passed over, for one diagnostic.
#[derive(Default)]
pub struct Skipped {
    count: u64,
    first: u64,
}

impl Skipped {
    pub fn add(&mut self, line: &Line) {
        self.first = if self.count == 0 { line.number } else { self.first };
        self.count += 1;
    }

    pub fn message(&self, reason: &str) -> Option<String> {
        let lines = memtrace_model::units::counted(self.count, "line");
        (self.count > 0).then(|| format!("skipped {lines} {reason}, first at line {}", self.first))
    }
}
