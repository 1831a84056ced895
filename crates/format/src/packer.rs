//! Compresses the columns of chunks.
//!
//! A program that allocates at random gives columns that zstd shrinks by less than a third, for a quarter of the recorder's
//! time. Once a chunk has shown that, those columns are only copied into their frames for a while.

use std::io;

use zstd::bulk::Compressor;
use zstd::zstd_safe::{BLOCKSIZE_MAX, compress_bound};

use crate::chunk::{COLUMN_COUNT, Chunk};
use crate::varint;

/// A smaller chunk takes little time, and says little about the next.
const MIN_TELLING_BYTES: usize = 256 << 10;
const CHUNKS_BETWEEN_TRIALS: u32 = 15;

/// A level of zstd. Compression competes with the traced program for a core.
#[derive(Clone, Copy, Default)]
pub enum Effort {
    /// Higher levels gain little on the columns of a native program.
    #[default]
    Quick = 1,
    /// An interpreter's objects repeat in long patterns, which this finds, in three times the time.
    Thorough = 6,
}

/// A compressed chunk, without the frame that depends on its place in a file.
#[derive(Default)]
pub struct PackedChunk(pub(crate) Vec<u8>);

/// Several packers can work for one [`crate::Writer`].
pub struct Packer {
    compressor: Compressor<'static>,
    /// The frame of the current column.
    frame: Vec<u8>,
    /// By column, from the last chunk in which all were compressed.
    is_noise: [bool; COLUMN_COUNT],
    chunks_until_trial: u32,
}

impl Packer {
    pub fn new(effort: Effort) -> io::Result<Self> {
        Ok(Self {
            compressor: Compressor::new(effort as i32)?,
            frame: Vec::new(),
            is_noise: [false; COLUMN_COUNT],
            chunks_until_trial: 0,
        })
    }

    /// Leaves `chunk` empty. It keeps its capacity, so that it can be filled again. The result takes the memory of `spare`.
    pub fn pack(&mut self, chunk: &mut Chunk, spare: PackedChunk) -> io::Result<PackedChunk> {
        let is_trial = self.chunks_until_trial == 0;
        let plain_bytes: usize = chunk.columns().iter().map(|column| column.len()).sum();
        let PackedChunk(mut payload) = spare;
        payload.clear();
        for (column, is_noise) in chunk.columns().into_iter().zip(&mut self.is_noise) {
            *is_noise &= !is_trial;
            varint::put(&mut payload, column.len() as u64);
            if column.is_empty() {
                continue;
            }
            if *is_noise {
                put_stored_frame(&mut payload, column);
            } else {
                self.frame.clear();
                self.frame.reserve(compress_bound(column.len()));
                self.compressor.compress_to_buffer(column, &mut self.frame)?;
                *is_noise = is_trial && self.frame.len() > column.len() / 3 * 2;
                varint::put_bytes(&mut payload, &self.frame);
            }
            column.clear();
        }
        let is_noisy = payload.len() > plain_bytes / 2;
        self.chunks_until_trial = match (is_noisy, is_trial) {
            (true, true) if plain_bytes >= MIN_TELLING_BYTES => CHUNKS_BETWEEN_TRIALS,
            (true, false) => self.chunks_until_trial - 1,
            _ => 0,
        };
        Ok(PackedChunk(payload))
    }
}

/// Writes a length, and a zstd frame of raw blocks (RFC 8878). Even at its lowest level, the library searches its input.
fn put_stored_frame(out: &mut Vec<u8>, content: &[u8]) {
    /// The magic number, no optional fields, and a window of one block.
    const FRAME_HEADER: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 7 << 3];
    const BLOCK_HEADER_BYTES: usize = 3;
    let blocks = content.chunks(BLOCKSIZE_MAX as usize);
    let count = blocks.len();
    varint::put(out, (FRAME_HEADER.len() + count * BLOCK_HEADER_BYTES + content.len()) as u64);
    out.extend_from_slice(&FRAME_HEADER);
    for (number, block) in (1..).zip(blocks) {
        let header = block.len() << 3 | usize::from(number == count);
        out.extend_from_slice(&header.to_le_bytes()[..BLOCK_HEADER_BYTES]);
        out.extend_from_slice(block);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: usize = MIN_TELLING_BYTES;

    /// The packed size of a chunk with one column of random bytes below `limit`.
    fn packed_size(packer: &mut Packer, limit: u8) -> usize {
        let mut random = fastrand::Rng::with_seed(1);
        let mut chunk = Chunk { sizes: (0..BYTES).map(|_| random.u8(..limit)).collect(), ..Chunk::default() };
        packer.pack(&mut chunk, PackedChunk::default()).unwrap().0.len()
    }

    #[test]
    fn zstd_reads_a_stored_frame_of_any_length() {
        let block = BLOCKSIZE_MAX as usize;
        for length in [1, block - 1, block, block + 1, 3 * block] {
            let content: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
            let mut out = Vec::new();
            put_stored_frame(&mut out, &content);
            let mut rest = &out[..];
            let frame = varint::take_bytes(&mut rest).unwrap();
            assert!(rest.is_empty() && zstd::bulk::decompress(frame, length).unwrap() == content, "{length}");
        }
    }

    #[test]
    fn noise_is_only_copied_until_the_next_trial() {
        let packer = &mut Packer::new(Effort::Quick).unwrap();
        assert!(packed_size(packer, 128) < BYTES * 9 / 10);
        assert!((0..CHUNKS_BETWEEN_TRIALS).all(|_| packed_size(packer, 4) > BYTES));
        assert!((0..3).all(|_| packed_size(packer, 4) < BYTES / 2));
    }
}
