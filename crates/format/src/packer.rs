//! Compresses the columns of chunks.
//!
//! A program that allocates at random gives columns that zstd shrinks by little, for a quarter of the recorder's time.
//! Once a chunk has shown that, each column gets the cheapest method that does nearly as well, for a while.

use std::io;

use zstd::bulk::Compressor;
use zstd::zstd_safe::{BLOCKSIZE_MAX, CParameter, ParamSwitch, compress_bound};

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

/// The ways to make a zstd frame of a column, from the slowest to the quickest.
#[derive(Clone, Copy)]
enum Method {
    /// Searches for repeated strings, as zstd usually does.
    Search,
    /// Only gives frequent bytes shorter codes. Where the repeats are short, that takes a third of the time.
    Huffman,
    Copy,
}

/// Several packers can work for one [`crate::Writer`].
pub struct Packer {
    searching: Compressor<'static>,
    huffman: Compressor<'static>,
    /// The frame of the current column.
    frame: Vec<u8>,
    /// By column, for the chunks until the next trial.
    methods: [Method; COLUMN_COUNT],
    chunks_until_trial: u32,
}

impl Packer {
    pub fn new(effort: Effort) -> io::Result<Self> {
        let mut huffman = Compressor::new(Effort::Quick as i32)?;
        // At this level, the target length is the step of the search, which thus passes over a whole block.
        huffman.set_parameter(CParameter::TargetLength(BLOCKSIZE_MAX))?;
        huffman.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
        Ok(Self {
            searching: Compressor::new(effort as i32)?,
            huffman,
            frame: Vec::new(),
            methods: [Method::Search; COLUMN_COUNT],
            chunks_until_trial: 0,
        })
    }

    /// Leaves `chunk` empty. It keeps its capacity, so that it can be filled again. The result takes the memory of `spare`.
    pub fn pack(&mut self, chunk: &mut Chunk, spare: PackedChunk) -> io::Result<PackedChunk> {
        let is_trial = self.chunks_until_trial == 0;
        let PackedChunk(mut payload) = spare;
        payload.clear();
        let mut packed_lengths = [0; COLUMN_COUNT];
        for (index, column) in chunk.columns().into_iter().enumerate() {
            varint::put(&mut payload, column.len() as u64);
            let start = payload.len();
            match if is_trial { Method::Search } else { self.methods[index] } {
                _ if column.is_empty() => {}
                Method::Search => {
                    varint::put_bytes(&mut payload, compress(&mut self.searching, column, &mut self.frame)?)
                }
                Method::Huffman => {
                    varint::put_bytes(&mut payload, compress(&mut self.huffman, column, &mut self.frame)?)
                }
                Method::Copy => put_stored_frame(&mut payload, column),
            }
            packed_lengths[index] = payload.len() - start;
        }

        let plain_bytes: usize = chunk.columns().iter().map(|column| column.len()).sum();
        let is_noisy = payload.len() > plain_bytes / 2;
        self.chunks_until_trial = match (is_noisy, is_trial) {
            (true, true) if plain_bytes >= MIN_TELLING_BYTES => CHUNKS_BETWEEN_TRIALS,
            (true, false) => self.chunks_until_trial - 1,
            _ => 0,
        };
        for (index, column) in chunk.columns().into_iter().enumerate() {
            if is_trial && self.chunks_until_trial > 0 {
                self.methods[index] = self.choose_method(column, packed_lengths[index])?;
            }
            column.clear();
        }
        Ok(PackedChunk(payload))
    }

    /// `searched_length` is what [`Method::Search`] has made of the column.
    fn choose_method(&mut self, column: &[u8], searched_length: usize) -> io::Result<Method> {
        if searched_length > column.len() / 3 * 2 {
            return Ok(Method::Copy);
        }
        // Long repeats are quick to find.
        let has_long_repeats = searched_length <= column.len() / 16;
        let is_huffman_enough = !has_long_repeats
            && compress(&mut self.huffman, column, &mut self.frame)?.len() < searched_length + column.len() / 6;
        Ok(if is_huffman_enough { Method::Huffman } else { Method::Search })
    }
}

/// Puts the frame of `content` into `frame`, and returns that.
fn compress<'a>(compressor: &mut Compressor, content: &[u8], frame: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
    frame.clear();
    frame.reserve(compress_bound(content.len()));
    compressor.compress_to_buffer(content, frame)?;
    Ok(frame)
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

    #[test]
    fn beside_noise_only_a_column_with_long_repeats_is_searched_for_them() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut column = |limit, length| (0..length).map(|_| random.u8(..limit)).collect::<Vec<_>>();
        let [noise, few_values, repeats] = [column(255, BYTES), column(4, BYTES / 4), column(255, 64).repeat(1024)];
        let packer = &mut Packer::new(Effort::Quick).unwrap();
        let mut packed_size = |ops: &[u8], stacks: &[u8]| {
            let chunk = &mut Chunk { sizes: noise.clone(), ops: ops.into(), stacks: stacks.into(), ..Chunk::default() };
            packer.pack(chunk, PackedChunk::default()).unwrap().0.len() - BYTES
        };
        packed_size(&few_values, &repeats);

        assert!(packed_size(&few_values, &repeats) < few_values.len() / 3);
        assert!(packed_size(&repeats, &[]) > repeats.len() / 2, "the ops are no longer searched");
    }
}
