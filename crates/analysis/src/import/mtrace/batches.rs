//! Reads and decodes the file on a thread of its own, which takes a third of the work off the builder's thread.
//!
//! Events cross over in large batches, which go back to be used again. The builder takes each batch in short runs. For
//! each run, the decoding thread also lists the blocks that are likely to miss the cache, so that they can be
//! prefetched together.

use std::io::BufRead;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};

use memtrace_format::segments::{JoinError, Joiner, is_first_chunk_of_segment};
use memtrace_format::{Chunk, Decoder, Event, MAGIC, Malformed, ReadError, Reader, Record, StackId};

use crate::arch::prefetch_for_write;
use crate::build::UpcomingBlock;
use crate::import::input::Source;

const BATCH_EVENTS: usize = 1 << 13;
const MAX_BATCHES_AHEAD: usize = 8;
/// The cache misses of this many events overlap.
const RUN_EVENTS: usize = 128;
const PREFETCH_EVENTS: usize = 32;
/// A block is likely to be in the cache if one in the same stretch of this many bytes has had an event lately.
const STRETCH_BYTES: u64 = 256;
const RECENT_STRETCHES: usize = 1024;

#[derive(Default)]
struct Batch {
    /// Where its chunk is in the file, for messages.
    chunk_offset: u64,
    events: Vec<Event>,
    /// The blocks of those events that are far from all recent ones.
    far_blocks: Vec<UpcomingBlock>,
    /// By run: where its part of `far_blocks` ends.
    run_ends: Vec<usize>,
}

impl Batch {
    fn emptied(mut self) -> Self {
        self.events.clear();
        self.far_blocks.clear();
        self.run_ends.clear();
        self
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Join(#[from] JoinError),
}

/// Gathers events into batches, and sends each that is full.
struct Batcher<'a> {
    batch: Batch,
    chunk_offset: u64,
    /// The numbers of stretches, by their low bits.
    recent_stretches: [u32; RECENT_STRETCHES],
    /// The first `far_count` are those of the open run.
    far_blocks: [UpcomingBlock; RUN_EVENTS],
    far_count: usize,
    full: &'a SyncSender<Batch>,
    used: &'a Receiver<Batch>,
}

impl<'a> Batcher<'a> {
    fn new(full: &'a SyncSender<Batch>, used: &'a Receiver<Batch>) -> Self {
        let (recent_stretches, far_blocks) = ([0; RECENT_STRETCHES], [UpcomingBlock::default(); RUN_EVENTS]);
        Self { batch: Batch::default(), chunk_offset: 0, recent_stretches, far_blocks, far_count: 0, full, used }
    }

    #[inline(always)]
    fn push(&mut self, event: Event) -> Result<(), Malformed> {
        match event {
            Event::Alloc { address, stack, .. } => self.note_block(address, stack),
            Event::Free { address } => self.note_block(address, StackId(0)),
            _ => {}
        }
        let events = &mut self.batch.events;
        // The builder's core had this memory last, and a store that waits for it would hold up all that follow.
        prefetch_for_write(events, events.len() + PREFETCH_EVENTS);
        events.push(event);
        if events.len().is_multiple_of(RUN_EVENTS) { self.end_run() } else { Ok(()) }
    }

    /// A branch on whether a block is far would often be mispredicted. So every block is written, and the count advances
    /// only for a far one.
    #[inline(always)]
    fn note_block(&mut self, address: u64, stack: StackId) {
        self.far_blocks[self.far_count % RUN_EVENTS] = UpcomingBlock { address, stack };
        let stretch = (address / STRETCH_BYTES) as u32;
        let recent = std::mem::replace(&mut self.recent_stretches[stretch as usize % RECENT_STRETCHES], stretch);
        self.far_count += usize::from(recent != stretch);
    }

    #[inline(never)]
    fn end_run(&mut self) -> Result<(), Malformed> {
        self.batch.far_blocks.extend(&self.far_blocks[..std::mem::take(&mut self.far_count)]);
        self.batch.run_ends.push(self.batch.far_blocks.len());
        if self.batch.events.len() == BATCH_EVENTS { self.send() } else { Ok(()) }
    }

    /// Sends a batch that need not be full.
    fn flush(&mut self) -> Result<(), Malformed> {
        self.end_run()?;
        self.send()
    }

    fn send(&mut self) -> Result<(), Malformed> {
        let filled = std::mem::replace(&mut self.batch, self.used.try_recv().map(Batch::emptied).unwrap_or_default());
        self.full.send(Batch { chunk_offset: self.chunk_offset, ..filled }).map_err(|_| Malformed)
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
) -> Result<(), DecodeError> {
    let (full_sender, full_batches) = sync_channel(MAX_BATCHES_AHEAD);
    let (used_sender, used_batches) = channel();
    std::thread::scope(|scope| {
        let decoding = scope.spawn(move || decode(source, Batcher::new(&full_sender, &used_batches)));
        for batch in full_batches {
            let mut start = 0;
            for (events, &end) in batch.events.chunks(RUN_EVENTS).zip(&batch.run_ends) {
                let far_blocks = &batch.far_blocks[std::mem::replace(&mut start, end)..end];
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

/// Reads one file, or several segments that follow each other. When its batches are no longer wanted, it ends with an
/// error that nobody reads.
fn decode(source: &mut Source, mut batcher: Batcher) -> Result<(), DecodeError> {
    let mut joiner = None;
    let mut chunk = Chunk::default();
    let mut is_first_chunk = true;
    loop {
        let mut reader = Reader::new(&mut *source)?;
        let mut decoder = Decoder::default();
        while reader.read(&mut chunk)? {
            if std::mem::take(&mut is_first_chunk) && is_first_chunk_of_segment(&chunk) {
                joiner = Some(Joiner::default());
            }
            batcher.chunk_offset = reader.chunk_offset();
            let decoded = match &mut joiner {
                None => decoder
                    .decode(
                        &chunk,
                        #[inline(always)]
                        |event| batcher.push(event),
                    )
                    .map_err(JoinError::from),
                Some(joiner) => join(&mut decoder, &chunk, joiner, &mut batcher),
            };
            // The events before a fault are sent too.
            match batcher.flush().map_err(JoinError::from).and(decoded) {
                Err(JoinError::Malformed) => return Err(malformed(batcher.chunk_offset).into()),
                result => result?,
            }
        }
        if source.fill_buf().map_err(ReadError::from)?.first() != Some(&MAGIC[0]) {
            break;
        }
        joiner.as_ref().ok_or(JoinError::NotSegment)?;
    }
    if joiner.is_some_and(|joiner| joiner.continues()) {
        let _ = batcher.push(Event::Record(Record::Continues.into())).and_then(|()| batcher.flush());
    }
    Ok(())
}

#[inline(never)]
fn join(decoder: &mut Decoder, chunk: &Chunk, joiner: &mut Joiner, batcher: &mut Batcher) -> Result<(), JoinError> {
    let mut joined = Vec::new();
    decoder.decode(chunk, |event| {
        joiner.take(event, &mut joined)?;
        Ok(joined.drain(..).try_for_each(|event| batcher.push(event))?)
    })
}
