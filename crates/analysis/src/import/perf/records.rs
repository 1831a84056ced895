//! Splits the data into records, and unpacks the compressed ones.

use std::borrow::Cow;

use zstd::stream::raw::{Decoder, Operation};

use super::bytes::Bytes;
use super::header::Data;
use crate::{Error, Result};

pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const THROTTLE: u32 = 5;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const AUX: u32 = 11;
    pub const ITRACE_START: u32 = 12;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const ATTR: u32 = 64;
    pub const EVENT_TYPE: u32 = 65;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE_INFO: u32 = 70;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

/// Copies of an idle thread's stack compress several thousand times.
const FREE_EXPANSION_BYTES: u64 = 1 << 30;
const MAX_EXPANSION: u64 = 5000;

pub struct Record<'a> {
    /// In the file; for one that was compressed, that of its container.
    pub offset: usize,
    pub kind: u32,
    pub misc: u16,
    /// With the payload that follows some kinds.
    pub body: Cow<'a, [u8]>,
}

pub fn damaged(offset: usize, cause: &str) -> Error {
    Error::Input(format!("the record at byte {offset} is damaged: {cause}"))
}

pub enum End {
    Whole,
    Cut(usize),
    /// perf's own messages, which land in a pipe's file when stderr goes there too.
    Text(usize),
}

/// The first record of `bytes` and its length with any payload that follows it; `None` if it is not all there.
fn frame(mut bytes: Bytes<'_>, offset: usize) -> Result<Option<(Record<'_>, usize)>> {
    let whole = bytes.rest;
    let (Some(kind), Some(misc), Some(size)) = (bytes.u32(), bytes.u16(), bytes.u16()) else { return Ok(None) };
    let body_size = size.checked_sub(8).ok_or_else(|| damaged(offset, "its size is less than that of its header"))?;
    let Some(body) = bytes.take(body_size.into()) else { return Ok(None) };
    let payload = match kind {
        kind::AUXTRACE => body.over(body.rest).u64(),
        kind::TRACING_DATA => body.over(body.rest).u32().map(|size| u64::from(size).next_multiple_of(8)),
        _ => Some(0),
    };
    let length =
        payload.ok_or_else(|| damaged(offset, "it lacks the size of its payload"))?.saturating_add(size.into());
    let body = usize::try_from(length).ok().and_then(|length| whole.get(8..length));
    Ok(body.map(|body| (Record { offset, kind, misc, body: body.into() }, length as usize)))
}

/// All compressed records form one zstd stream, and an inner record may span two of them.
struct Unpacker {
    decoder: Decoder<'static>,
    buffer: Vec<u8>,
    pending: Vec<u8>,
    produced: u64,
}

impl Unpacker {
    fn unpack<'a>(
        &mut self,
        mut input: Bytes,
        offset: usize,
        visit: &mut impl FnMut(Record<'a>) -> Result<()>,
    ) -> Result<()> {
        loop {
            let step = self.decoder.run_on_buffers(input.rest, &mut self.buffer);
            let step = step.map_err(|error| damaged(offset, &format!("it does not decompress ({error})")))?;
            input.rest = &input.rest[step.bytes_read..];
            self.pending.extend_from_slice(&self.buffer[..step.bytes_written]);
            self.produced += step.bytes_written as u64;
            let mut used = 0;
            while let Some((record, length)) = frame(input.over(&self.pending[used..]), offset)? {
                visit(Record { body: record.body.into_owned().into(), offset, kind: record.kind, misc: record.misc })?;
                used += length;
            }
            self.pending.drain(..used);
            if self.produced > FREE_EXPANSION_BYTES.max(offset as u64 * MAX_EXPANSION) || self.pending.len() > 1 << 20 {
                return Err(damaged(offset, "it expands far beyond any real recording"));
            }
            if input.rest.is_empty() && step.bytes_written < self.buffer.len() {
                return Ok(());
            }
        }
    }
}

pub fn for_each<'a>(file: Bytes<'a>, data: &Data, mut visit: impl FnMut(Record<'a>) -> Result<()>) -> Result<End> {
    let mut unpacker =
        Unpacker { decoder: Decoder::new()?, buffer: vec![0; 1 << 17], pending: Vec::new(), produced: 0 };
    let mut offset = data.start;
    while offset < data.end {
        let rest = &file.rest[offset..data.end];
        if data.is_pipe
            && rest.len() >= 4
            && rest[..4].iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
        {
            let is_all_text = !rest.contains(&0);
            return if is_all_text {
                Ok(End::Text(offset))
            } else {
                Err(damaged(offset, "it is text; keep perf's stderr out of the pipe"))
            };
        }
        let Some((record, length)) = frame(file.over(rest), offset)? else { return Ok(End::Cut(offset)) };
        let mut body = file.over(&record.body);
        match record.kind {
            kind::COMPRESSED => unpacker.unpack(body, offset, &mut visit)?,
            kind::COMPRESSED2 => {
                let packed = body.u64().and_then(|size| body.take(size));
                unpacker.unpack(
                    packed.ok_or_else(|| damaged(offset, "its data is longer than itself"))?,
                    offset,
                    &mut visit,
                )?;
            }
            _ => visit(record)?,
        }
        offset += length;
    }
    Ok(if unpacker.pending.is_empty() { End::Whole } else { End::Cut(offset) })
}
