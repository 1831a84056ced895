//! Writes the history while a trace is read. A second thread compresses and stores it.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use rusqlite::Connection;
use rustc_hash::FxHashMap;

use super::batch::BatchEncoder;
use super::checkpoint;
use super::cursor::{BATCH_ENTRIES, Cursor};
use super::interval::{IntervalStats, encode_all};
use super::slices::SliceEncoder;
use crate::error::Result;
use crate::profile::{Entry, LiveBlock, Slice, ThreadId, Totals, Track};
use crate::store::capture::Capture;

/// The entries between two checkpoints, for each item that one holds.
const ENTRIES_PER_ITEM: u64 = if cfg!(test) { 1 } else { 8 };
const MIN_CHECKPOINT_GAP: u64 = 8 * BATCH_ENTRIES;
/// Live blocks are stored in parts of this size, so that their checkpoint is never in memory as a whole.
const CHECKPOINT_PART_BYTES: usize = if cfg!(test) { 32 } else { 1 << 20 };
const CAPTURE_PART_BYTES: usize = 1 << 20;
/// With more ticks than this in a batch, their statistics would take about as long to read as its entries.
const MAX_TICKS: usize = if cfg!(test) { 4 } else { 256 };
const MAX_QUEUED_ROWS: usize = 16;

/// What the storing thread is given.
enum Row {
    Batch { stats: Box<IntervalStats>, ticks: Vec<IntervalStats>, bytes: Vec<u8> },
    Checkpoint { kind: &'static str, position: u64, bytes: Vec<u8> },
    Slices(SliceEncoder),
    CapturePart(Vec<u8>),
}

pub struct HistoryWriter {
    rows: SyncSender<Row>,
    storing_thread: JoinHandle<Result<Connection>>,
    encoder: BatchEncoder,
    /// The statistics of the open batch's ticks. The last that there is room for also takes all later ones.
    ticks: Vec<IntervalStats>,
    open_tick: IntervalStats,
    /// Where the next entry goes.
    cursor: Cursor,
    /// The cursor whose time the open batch has reached. A time without entries is not encoded.
    encoded: Cursor,
    /// The positions of the latest checkpoints.
    totals_stored_at: u64,
    live_blocks_stored_at: u64,
    open_chunks: FxHashMap<(ThreadId, Track), SliceEncoder>,
}

impl HistoryWriter {
    pub fn new(index: Connection) -> Self {
        let (rows, queue) = sync_channel(MAX_QUEUED_ROWS);
        Self {
            rows,
            storing_thread: std::thread::spawn(move || store_rows(index, queue)),
            encoder: BatchEncoder::default(),
            ticks: Vec::new(),
            open_tick: IntervalStats::default(),
            cursor: Cursor::default(),
            encoded: Cursor::default(),
            totals_stored_at: 0,
            live_blocks_stored_at: 0,
            open_chunks: FxHashMap::default(),
        }
    }

    /// Starts the next tick.
    pub fn advance_to(&mut self, time_ns: u64) {
        self.cursor.time_ns = time_ns;
        self.cursor.tick += 1;
    }

    #[inline(always)]
    pub fn push(&mut self, entry: &Entry) {
        if self.cursor.position.is_multiple_of(BATCH_ENTRIES) {
            self.start_batch();
        }
        if self.encoded.tick != self.cursor.tick {
            self.start_tick();
        }
        self.encoder.push(entry);
        self.open_tick.include(self.cursor, entry);
        self.cursor.position += 1;
    }

    #[inline(never)]
    fn start_tick(&mut self) {
        self.encoder.advance(self.cursor.time_ns - self.encoded.time_ns, self.cursor.tick - self.encoded.tick);
        self.encoded = self.cursor;
        if self.ticks.len() < MAX_TICKS {
            self.close_tick();
        }
    }

    fn close_tick(&mut self) {
        self.ticks.push(self.open_tick);
        self.open_tick = IntervalStats::starting(self.cursor, self.open_tick.end);
    }

    #[cold]
    fn start_batch(&mut self) {
        self.close_tick();
        let mut ticks = std::mem::take(&mut self.ticks);
        if self.cursor.position > 0 {
            let mut stats = Box::new(ticks[0]);
            ticks[1..].iter().for_each(|tick| stats.append(tick));
            if ticks.len() > MAX_TICKS {
                ticks = Vec::new();
            }
            let bytes = self.encoder.take_bytes();
            self.send(Row::Batch { stats, ticks, bytes });
        }
        self.encoded = self.cursor;
    }

    pub fn push_slice(&mut self, thread: ThreadId, track: Track, slice: Slice) {
        let key = (thread, track);
        let encoder = self.open_chunks.entry(key).or_insert_with(|| SliceEncoder::new(thread, track, slice.start_ns));
        encoder.push(slice);
        if encoder.is_full()
            && let Some(full) = self.open_chunks.remove(&key)
        {
            self.send(Row::Slices(full));
        }
    }

    /// Keeps a hardware trace as it came, for exporting it.
    pub fn store_capture(&self, capture: &Capture) {
        let bytes = bincode::serialize(capture).expect("a capture has only plain data");
        for part in bytes.chunks(CAPTURE_PART_BYTES) {
            self.send(Row::CapturePart(part.to_vec()));
        }
    }

    /// Stores each kind of checkpoint if enough entries have passed to pay for it.
    pub fn checkpoint_if_due(
        &mut self,
        totals: &Totals,
        live_block_count: usize,
        for_each_live_block: impl FnOnce(&mut dyn FnMut(LiveBlock)),
    ) {
        let position = self.cursor.position;
        let gap_for = |items: usize| MIN_CHECKPOINT_GAP.max(items as u64 * ENTRIES_PER_ITEM);

        // A site's sum in a series is about half as large as its heap counts.
        let items = totals.heap.len() + totals.series.iter().map(Vec::len).sum::<usize>() / 2;
        if position - self.totals_stored_at >= gap_for(items) {
            self.totals_stored_at = position;
            let send = |kind, bytes| self.send(Row::Checkpoint { kind, position, bytes });
            send(checkpoint::LIVE_BYTES, checkpoint::encode_live_bytes(totals));
            send(checkpoint::OTHER_TOTALS, checkpoint::encode_other_totals(totals));
        }

        // Only the leaks of a range need these, so they are half as dense.
        if !totals.heap.is_empty() && position - self.live_blocks_stored_at >= 2 * gap_for(live_block_count) {
            self.live_blocks_stored_at = position;
            let send_part = |bytes| self.send(Row::Checkpoint { kind: checkpoint::LIVE_BLOCKS, position, bytes });
            let mut part = Vec::new();
            for_each_live_block(&mut |block| {
                checkpoint::encode_live_block(&mut part, block);
                if part.len() >= CHECKPOINT_PART_BYTES {
                    send_part(std::mem::take(&mut part));
                }
            });
            send_part(part);
        }
    }

    /// Stores what is still open, and gives the index back.
    pub fn finish(mut self) -> Result<Connection> {
        self.start_batch();
        for encoder in std::mem::take(&mut self.open_chunks).into_values() {
            self.send(Row::Slices(encoder));
        }
        drop(self.rows);
        self.storing_thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Sending fails only if storing has failed, and then [`Self::finish`] tells why.
    fn send(&self, row: Row) {
        let _ = self.rows.send(row);
    }
}

fn store_rows(index: Connection, rows: Receiver<Row>) -> Result<Connection> {
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    for row in rows {
        match row {
            Row::Batch { stats, ticks, bytes } => {
                let number = stats.start.batch_number();
                let compressed = compressor.compress(&bytes)?;
                index.prepare_cached("INSERT INTO spans VALUES (?1, ?2)")?.execute((number, encode_all(&[*stats])))?;
                if !ticks.is_empty() {
                    let row = (number, encode_all(&ticks));
                    index.prepare_cached("INSERT INTO ticks VALUES (?1, ?2)")?.execute(row)?;
                }
                index.prepare_cached("INSERT INTO blocks VALUES (?1, ?2)")?.execute((number, compressed))?;
            }
            Row::Checkpoint { kind, position, bytes } => {
                let row = (kind, position as i64, compressor.compress(&bytes)?);
                index.prepare_cached("INSERT INTO checkpoints VALUES (?1, ?2, ?3)")?.execute(row)?;
            }
            Row::Slices(SliceEncoder { chunk, bytes, .. }) => {
                let [start_ns, end_ns, covered_ns, calls] =
                    [chunk.start_ns, chunk.end_ns, chunk.covered_ns, chunk.calls].map(|number| number as i64);
                let row = (chunk.thread.0, chunk.track.0, start_ns, end_ns, covered_ns, calls);
                index.prepare_cached("INSERT INTO slice_chunks VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6)")?.execute(row)?;
                index.prepare_cached("INSERT INTO slices VALUES (last_insert_rowid(), ?1)")?.execute([bytes])?;
            }
            Row::CapturePart(bytes) => {
                index.execute("INSERT INTO packets VALUES (NULL, ?1)", [compressor.compress(&bytes)?])?;
            }
        }
    }
    Ok(index)
}
