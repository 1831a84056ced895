//! Reads and decodes the file on a thread of its own, which is a third of the work.

use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};

use memtrace_format::{Chunk, Decoder, Event, Malformed, ReadError, Reader};

use crate::build::UpcomingBlock;
use crate::import::input::Source;

const BATCH_EVENTS: usize = 1 << 13;
const BATCHES_AHEAD: usize = 8;
/// The cache misses of this many events overlap.
const RUN_EVENTS: usize = 128;
/// A block this close to the one before is likely to be in the cache.
const NEAR_BYTES: u64 = 2048;

#[derive(Default)]
struct Batch {
    /// Of its chunk in the file.
    offset: u64,
    events: Vec<Event>,
    far: Vec<UpcomingBlock>,
    /// By run: where its part of `far` starts.
    starts: Vec<usize>,
}

impl Batch {
    fn emptied(mut self) -> Self {
        self.events.clear();
        self.far.clear();
        self.starts.clear();
        self
    }
}

fn malformed(offset: u64) -> ReadError {
    ReadError::Damaged { offset, cause: "a record is malformed or names something undefined" }
}

/// It also ends, with an error that nobody reads, when its batches are no longer wanted.
fn decode(source: &mut Source, full: &SyncSender<Batch>, used: &Receiver<Batch>) -> Result<(), ReadError> {
    let (mut reader, mut decoder, mut chunk) = (Reader::new(source)?, Decoder::default(), Chunk::default());
    let (mut batch, mut previous) = (Batch::default(), 0);
    while reader.read(&mut chunk)? {
        let offset = reader.chunk_offset();
        let hand_over = |batch: &mut Batch| {
            let filled = std::mem::replace(batch, used.try_recv().map(Batch::emptied).unwrap_or_default());
            full.send(Batch { offset, ..filled }).map_err(|_| Malformed)
        };
        let decoded = decoder.decode(
            &chunk,
            #[inline(always)]
            |event| {
                if batch.events.len().is_multiple_of(RUN_EVENTS) {
                    if batch.events.len() == BATCH_EVENTS {
                        hand_over(&mut batch)?;
                    }
                    batch.starts.push(batch.far.len());
                }
                let mut note = |address: u64, stack| {
                    if std::mem::replace(&mut previous, address).abs_diff(address) > NEAR_BYTES {
                        batch.far.push(UpcomingBlock { address, stack });
                    }
                };
                match event {
                    Event::Alloc { address, stack, .. } => note(address, Some(stack)),
                    Event::Free { address } => note(address, None),
                    _ => {}
                }
                batch.events.push(event);
                Ok(())
            },
        );
        hand_over(&mut batch).and(decoded).map_err(|Malformed| malformed(offset))?;
    }
    Ok(())
}

/// Calls `take` with runs of events, until it says to stop. After an error, what it has been given is still good.
pub fn for_each_run(
    source: &mut Source,
    mut take: impl FnMut(&[Event], &[UpcomingBlock]) -> Result<bool, Malformed>,
) -> Result<(), ReadError> {
    let ((full, batches), (recycle, used)) = (sync_channel(BATCHES_AHEAD), channel());
    std::thread::scope(|scope| {
        let decoder = scope.spawn(move || decode(source, &full, &used));
        for mut batch in batches {
            batch.starts.push(batch.far.len());
            for (events, bounds) in batch.events.chunks(RUN_EVENTS).zip(batch.starts.windows(2)) {
                if !take(events, &batch.far[bounds[0]..bounds[1]]).map_err(|Malformed| malformed(batch.offset))? {
                    return Ok(());
                }
            }
            let _ = recycle.send(batch);
        }
        decoder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
