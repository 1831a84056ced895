//! The container: a file header, then checksummed chunks of compressed columns, then an end mark.

use std::io::{self, Read, Write};

use crate::chunk::Chunk;
use crate::error::Malformed;
use crate::packer::{Effort, PackedChunk, Packer};
use crate::varint;

pub const MAGIC: [u8; 8] = *b"\x89MTRACE\n";
pub const VERSION: u32 = 1;

/// This is far above what the recorder writes, which is a few MB. It is also small enough to allocate merely because a
/// file says so.
const MAX_CHUNK_BYTES: usize = 64 << 20;

/// Puts chunks into a file.
pub struct Writer<W> {
    out: W,
    packer: Packer,
    bytes_written: u64,
    chunks_written: u32,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        out.write_all(&header)?;
        Ok(Self { out, packer: Packer::new(Effort::Quick)?, bytes_written: header.len() as u64, chunks_written: 0 })
    }

    /// Packs `chunk`, which leaves it empty, and writes it.
    pub fn write(&mut self, chunk: &mut Chunk) -> io::Result<()> {
        let packed = self.packer.pack(chunk, PackedChunk::default())?;
        self.write_packed(&packed)
    }

    pub fn write_packed(&mut self, packed: &PackedChunk) -> io::Result<()> {
        self.write_framed(&packed.0)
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
        let header = [length, checksum(self.chunks_written, payload)].map(u32::to_le_bytes);
        self.out.write_all(header.as_flattened())?;
        self.out.write_all(payload)?;
        self.bytes_written += (size_of_val(&header) + payload.len()) as u64;
        self.chunks_written += 1;
        Ok(())
    }
}

/// It also covers the chunk's number, so that a dropped chunk or a run of zeros cannot pass.
fn checksum(number: u32, payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&number.to_le_bytes());
    hasher.update(payload);
    hasher.finalize()
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is not an .mtrace file")]
    NotMtrace,
    #[error("it has .mtrace version {0} and this memtrace reads version {VERSION}; update memtrace")]
    Version(u32),
    #[error("it ends at byte {0}, before its end mark")]
    Truncated(u64),
    #[error("the chunk at byte {offset} is damaged: {cause}")]
    Damaged { offset: u64, cause: &'static str },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Checks and decompresses a file's chunks.
pub struct Reader<R> {
    input: R,
    decompressor: zstd::bulk::Decompressor<'static>,
    buffer: Vec<u8>,
    /// How many bytes of the file have been read.
    offset: u64,
    chunk_offset: u64,
    chunks_read: u32,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<Self, ReadError> {
        let decompressor = zstd::bulk::Decompressor::new()?;
        let mut reader = Self { input, decompressor, buffer: Vec::new(), offset: 0, chunk_offset: 0, chunks_read: 0 };
        let filled = reader.fill(MAGIC.len() + 4);
        // A short file of another kind is not taken for a truncated trace.
        if reader.buffer.iter().zip(MAGIC).any(|(found, wanted)| *found != wanted) {
            return Err(ReadError::NotMtrace);
        }
        filled?;
        match reader.u32_at(MAGIC.len()) {
            VERSION => Ok(reader),
            other => Err(ReadError::Version(other)),
        }
    }

    /// Reads the next chunk into `chunk`. Returns false at the end mark.
    pub fn read(&mut self, chunk: &mut Chunk) -> Result<bool, ReadError> {
        self.chunk_offset = self.offset;
        self.fill(8)?;
        let length = self.u32_at(0) as usize;
        let stored_checksum = self.u32_at(4);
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

    /// The end mark that would follow the whole chunks so far.
    pub fn end_mark(&self) -> Vec<u8> {
        [0, checksum(self.chunks_read, &[])].map(u32::to_le_bytes).concat()
    }

    /// Where in the file the chunk starts that was read last.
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
                if unpacked.ok() != Some(length) {
                    return Err(Malformed);
                }
            }
        }
        Ok(())
    }

    /// Replaces the buffer's content with the next `length` bytes of the file.
    fn fill(&mut self, length: usize) -> Result<(), ReadError> {
        self.buffer.clear();
        let found = self.input.by_ref().take(length as u64).read_to_end(&mut self.buffer)?;
        self.offset += found as u64;
        if found < length { Err(ReadError::Truncated(self.offset)) } else { Ok(()) }
    }

    fn u32_at(&self, start: usize) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|byte| self.buffer[start + byte]))
    }
}
