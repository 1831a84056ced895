//! The container: a file header, then checksummed chunks of compressed columns, then an end mark.

use std::io::{self, Read, Write};

use super::{Malformed, varint};

pub const MAGIC: [u8; 8] = *b"\x89MTRACE\n";
pub const VERSION: u32 = 1;

/// Far above what the recorder writes (a few MB), and small enough to allocate on a file's word.
const MAX_CHUNK_BYTES: usize = 64 << 20;
/// Higher levels gain little on columns, and compression competes with the traced program for a core.
const COMPRESSION_LEVEL: i32 = 1;

/// Events split by field, since like values compress best together.
#[derive(Default)]
pub struct Chunk {
    pub(super) ops: Vec<u8>,
    pub(super) records: Vec<u8>,
    pub(super) times: Vec<u8>,
    pub(super) threads: Vec<u8>,
    pub(super) parents: Vec<u8>,
    pub(super) locations: Vec<u8>,
    pub(super) stacks: Vec<u8>,
    pub(super) sizes: Vec<u8>,
    pub(super) distances: Vec<u8>,
    pub(super) alloc_steps: Vec<u8>,
    pub(super) free_steps: Vec<u8>,
}

impl Chunk {
    fn columns(&mut self) -> [&mut Vec<u8>; 11] {
        [
            &mut self.ops,
            &mut self.records,
            &mut self.times,
            &mut self.threads,
            &mut self.parents,
            &mut self.locations,
            &mut self.stacks,
            &mut self.sizes,
            &mut self.distances,
            &mut self.alloc_steps,
            &mut self.free_steps,
        ]
    }
}

pub struct Writer<W> {
    out: W,
    compressor: zstd::bulk::Compressor<'static>,
    bytes_written: u64,
    chunks_written: u32,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        out.write_all(&header)?;
        let compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
        Ok(Self { out, compressor, bytes_written: header.len() as u64, chunks_written: 0 })
    }

    /// Writes `chunk` and leaves it empty, with its capacity.
    pub fn write(&mut self, chunk: &mut Chunk) -> io::Result<()> {
        let mut payload = Vec::new();
        for column in chunk.columns() {
            varint::put(&mut payload, column.len() as u64);
            if !column.is_empty() {
                varint::put_bytes(&mut payload, &self.compressor.compress(column)?);
            }
            column.clear();
        }
        self.write_framed(&payload)
    }

    /// Writes the end mark, without which the file reads as cut.
    pub fn finish(&mut self) -> io::Result<()> {
        self.write_framed(&[])?;
        self.out.flush()
    }

    pub fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    fn write_framed(&mut self, payload: &[u8]) -> io::Result<()> {
        let length = payload.len() as u32;
        let framed = [&length.to_le_bytes(), &checksum(self.chunks_written, payload).to_le_bytes(), payload].concat();
        self.out.write_all(&framed)?;
        self.bytes_written += framed.len() as u64;
        self.chunks_written += 1;
        Ok(())
    }
}

/// Covers the chunk's number, so that a dropped chunk or a run of zeros cannot pass.
fn checksum(number: u32, payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&number.to_le_bytes());
    hasher.update(payload);
    hasher.finalize()
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is not an .mtrace file")]
    Foreign,
    #[error("it has .mtrace version {0} and this memtrace reads version {VERSION}; update memtrace")]
    Version(u32),
    #[error("it ends at byte {0}, before its end mark")]
    Cut(u64),
    #[error("the chunk at byte {offset} is damaged: {cause}")]
    Damaged { offset: u64, cause: &'static str },
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Reader<R> {
    input: R,
    decompressor: zstd::bulk::Decompressor<'static>,
    buffer: Vec<u8>,
    offset: u64,
    chunk_offset: u64,
    chunks_read: u32,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<Self, ReadError> {
        let decompressor = zstd::bulk::Decompressor::new()?;
        let mut reader = Self { input, decompressor, buffer: Vec::new(), offset: 0, chunk_offset: 0, chunks_read: 0 };
        let filled = reader.fill(MAGIC.len() + 4);
        if reader.buffer.iter().zip(MAGIC).any(|(found, wanted)| *found != wanted) {
            return Err(ReadError::Foreign);
        }
        filled?;
        match reader.word_at(MAGIC.len()) {
            VERSION => Ok(reader),
            other => Err(ReadError::Version(other)),
        }
    }

    /// Reads the next chunk into `chunk`; false at the end mark.
    pub fn read(&mut self, chunk: &mut Chunk) -> Result<bool, ReadError> {
        self.chunk_offset = self.offset;
        self.fill(8)?;
        let (length, stored_checksum) = (self.word_at(0) as usize, self.word_at(4));
        if length > MAX_CHUNK_BYTES {
            return Err(self.damaged("its length is impossible"));
        }
        self.fill(length)?;
        if checksum(self.chunks_read, &self.buffer) != stored_checksum {
            return Err(self.damaged("its checksum does not match"));
        }
        self.chunks_read = self.chunks_read.wrapping_add(1);
        if length > 0 {
            self.unpack(chunk).map_err(|Malformed| self.damaged("its columns do not decompress"))?;
        }
        Ok(length > 0)
    }

    /// Of the chunk that was read last.
    pub fn chunk_offset(&self) -> u64 {
        self.chunk_offset
    }

    fn damaged(&self, cause: &'static str) -> ReadError {
        ReadError::Damaged { offset: self.chunk_offset, cause }
    }

    fn unpack(&mut self, chunk: &mut Chunk) -> Result<(), Malformed> {
        let mut payload = &self.buffer[..];
        let mut budget = MAX_CHUNK_BYTES;
        for column in chunk.columns() {
            let length = varint::take_u32(&mut payload)? as usize;
            budget = budget.checked_sub(length).ok_or(Malformed)?;
            column.clear();
            if length > 0 {
                column.reserve(length);
                let unpacked = self.decompressor.decompress_to_buffer(varint::take_bytes(&mut payload)?, column);
                unpacked.ok().filter(|&found| found == length).ok_or(Malformed)?;
            }
        }
        Ok(())
    }

    fn fill(&mut self, length: usize) -> Result<(), ReadError> {
        self.buffer.clear();
        let found = self.input.by_ref().take(length as u64).read_to_end(&mut self.buffer)?;
        self.offset += found as u64;
        if found < length { Err(ReadError::Cut(self.offset)) } else { Ok(()) }
    }

    fn word_at(&self, at: usize) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|byte| self.buffer[at + byte]))
    }
}
