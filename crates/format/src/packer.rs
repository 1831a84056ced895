//! Compresses the columns of chunks.
//!
//! A program that allocates at random gives columns that zstd shrinks by a fifth at best, for a quarter of the recorder's
//! time. Once a chunk has shown that, those columns are only copied into their frames for a while.

use std::io;

use zstd::bulk::Compressor;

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
pub struct PackedChunk(pub(crate) Vec<u8>);

/// Several packers can work for one [`crate::Writer`].
pub struct Packer {
    compressor: Compressor<'static>,
    /// zstd's lowest level, which stores what it is given.
    copier: Compressor<'static>,
    /// By column, from the last chunk in which all were compressed.
    is_noise: [bool; COLUMN_COUNT],
    chunks_until_trial: u32,
}

impl Packer {
    pub fn new(effort: Effort) -> io::Result<Self> {
        Ok(Self {
            compressor: Compressor::new(effort as i32)?,
            copier: Compressor::new(*zstd::compression_level_range().start())?,
            is_noise: [false; COLUMN_COUNT],
            chunks_until_trial: 0,
        })
    }

    /// Leaves `chunk` empty. It keeps its capacity, so that it can be filled again.
    pub fn pack(&mut self, chunk: &mut Chunk) -> io::Result<PackedChunk> {
        let is_trial = self.chunks_until_trial == 0;
        let (mut payload, mut plain_bytes) = (Vec::new(), 0);
        for (column, is_noise) in chunk.columns().into_iter().zip(&mut self.is_noise) {
            *is_noise &= !is_trial;
            varint::put(&mut payload, column.len() as u64);
            if !column.is_empty() {
                let packed = if *is_noise { &mut self.copier } else { &mut self.compressor }.compress(column)?;
                *is_noise |= is_trial && packed.len() > column.len() / 4 * 3;
                varint::put_bytes(&mut payload, &packed);
            }
            plain_bytes += column.len();
            column.clear();
        }
        let is_noisy = plain_bytes >= MIN_TELLING_BYTES && payload.len() > plain_bytes / 2;
        self.chunks_until_trial = match (is_noisy, is_trial) {
            (false, _) => 0,
            (true, true) => CHUNKS_BETWEEN_TRIALS,
            (true, false) => self.chunks_until_trial - 1,
        };
        Ok(PackedChunk(payload))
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
        packer.pack(&mut chunk).unwrap().0.len()
    }

    #[test]
    fn noise_is_only_copied_until_the_next_trial() {
        let packer = &mut Packer::new(Effort::Quick).unwrap();
        assert!(packed_size(packer, 128) < BYTES * 9 / 10);
        assert!((0..CHUNKS_BETWEEN_TRIALS).all(|_| packed_size(packer, 4) > BYTES));
        assert!((0..3).all(|_| packed_size(packer, 4) < BYTES / 2));
    }
}
