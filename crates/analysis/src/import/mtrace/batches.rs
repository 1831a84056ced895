//! Reads and decodes the file on a thread of its own, which takes a third of the work off the builder's thread.
//!
//! Events cross over in large batches, which go back to be used again. The builder takes each batch in short runs. For
//! each run, the decoding thread also lists the blocks that are likely to miss the cache, so that they can be
//! prefetched together.

use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};

use memtrace_format::{Chunk, Decoder, Event, Malformed, ReadError, Reader};

use crate::build::UpcomingBlock;
use crate::import::input::Source;

const BATCH_EVENTS: usize = 1 << 13;
const MAX_BATCHES_AHEAD: usize = 8;
/// The cache misses of this many events overlap.
const RUN_EVENTS: usize = 128;
/// A block this close to the one before is likely to be in the cache.
const NEAR_BYTES: u64 = 2048;

#[derive(Default)]
struct Batch {
    /// Where its chunk is in the file, for messages.
    chunk_offset: u64,
    events: Vec<Event>,
    /// The blocks of those events that are far from the one before.
    far_blocks: Vec<UpcomingBlock>,
    /// By run: where its part of `far_blocks` starts.
    run_starts: Vec<usize>,
}

impl Batch {
    fn emptied(mut self) -> Self {
        self.events.clear();
        self.far_blocks.clear();
        self.run_starts.clear();
        self
    }
}

fn malformed(offset: u64) -> ReadError {
    ReadError::Damaged { offset, cause: "a record is malformed or names something undefined" }
}

/// Calls `take` with each run of events and its far blocks, until it returns false. After an error, the events that it
/// has been given are still good.
pub fn for_each_run(
    source: &mut Source,
    mut take: impl FnMut(&[Event], &[UpcomingBlock]) -> Result<bool, Malformed>,
) -> Result<(), ReadError> {
    let (full_sender, full_batches) = sync_channel(MAX_BATCHES_AHEAD);
    let (used_sender, used_batches) = channel();
    std::thread::scope(|scope| {
        let decoding = scope.spawn(move || decode(source, &full_sender, &used_batches));
        for mut batch in full_batches {
            batch.run_starts.push(batch.far_blocks.len());
            for (events, bounds) in batch.events.chunks(RUN_EVENTS).zip(batch.run_starts.windows(2)) {
                let far_blocks = &batch.far_blocks[bounds[0]..bounds[1]];
                if !take(events, far_blocks).map_err(|Malformed| malformed(batch.chunk_offset))? {
                    return Ok(());
                }
            }
            // This fails only once the other thread has finished, and needs no more batches.
            let _ = used_sender.send(batch);
        }
        decoding.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// When its batches are no longer wanted, it ends with an error that nobody reads.
fn decode(source: &mut Source, full: &SyncSender<Batch>, used: &Receiver<Batch>) -> Result<(), ReadError> {
    let mut reader = Reader::new(source)?;
    let mut decoder = Decoder::default();
    let mut chunk = Chunk::default();
    let mut batch = Batch::default();
    let mut previous_address = 0u64;
    while reader.read(&mut chunk)? {
        let chunk_offset = reader.chunk_offset();
        let send = |batch: &mut Batch| {
            let filled = std::mem::replace(batch, used.try_recv().map(Batch::emptied).unwrap_or_default());
            full.send(Batch { chunk_offset, ..filled }).map_err(|_| Malformed)
        };
        let decoded = decoder.decode(
            &chunk,
            #[inline(always)]
            |event| {
                if batch.events.len().is_multiple_of(RUN_EVENTS) {
                    if batch.events.len() == BATCH_EVENTS {
                        send(&mut batch)?;
                    }
                    batch.run_starts.push(batch.far_blocks.len());
                }
                let mut note_block = |address: u64, stack| {
                    if previous_address.abs_diff(address) > NEAR_BYTES {
                        batch.far_blocks.push(UpcomingBlock { address, stack });
                    }
                    previous_address = address;
                };
                match event {
                    Event::Alloc { address, stack, .. } => note_block(address, Some(stack)),
                    Event::Free { address } => note_block(address, None),
                    _ => {}
                }
                batch.events.push(event);
                Ok(())
            },
        );
        // The events before a fault are sent too.
        send(&mut batch).and(decoded).map_err(|Malformed| malformed(chunk_offset))?;
    }
    Ok(())
}
