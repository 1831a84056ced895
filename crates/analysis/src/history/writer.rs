use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use rusqlite::Connection;
use rustc_hash::FxHashMap;

use super::block::BlockEncoder;
use super::tracks::ChunkEncoder;
use super::{BLOCK_ENTRIES, Lane, LiveBlock, Moment, Slice, Span, checkpoint};
use crate::Result;
use crate::ledger::{Entry, Totals};
use crate::profile::ThreadId;

/// Entries between two checkpoints, for each item that one holds.
const ENTRIES_PER_ITEM: u64 = if cfg!(test) { 1 } else { 8 };
const MIN_GAP: u64 = 8 * BLOCK_ENTRIES;
/// Live blocks are stored in parts of this size, so that a checkpoint is never in memory as a whole.
const PART_BYTES: usize = if cfg!(test) { 32 } else { 1 << 20 };

enum Row {
    Block(Box<Span>, Vec<u8>),
    Checkpoint(&'static str, u64, Vec<u8>),
    Slices(ChunkEncoder),
    Packets(Vec<u8>),
}

/// Compresses and stores on a second thread.
pub struct HistoryWriter {
    rows: SyncSender<Row>,
    store: JoinHandle<Result<Connection>>,
    encoder: BlockEncoder,
    span: Span,
    now: Moment,
    /// The time and tick that the block being written has reached.
    encoded: (u64, u64),
    last_totals: u64,
    last_live_blocks: u64,
    tracks: FxHashMap<(ThreadId, Lane), ChunkEncoder>,
}

impl HistoryWriter {
    pub fn new(index: Connection) -> Self {
        let (rows, queue) = sync_channel(16);
        let store = std::thread::spawn(move || store(index, queue));
        let (encoder, span, now, encoded, tracks) = Default::default();
        Self { rows, store, encoder, span, now, encoded, last_totals: 0, last_live_blocks: 0, tracks }
    }

    pub fn advance_to(&mut self, time_ns: u64) {
        (self.now.time_ns, self.now.tick) = (time_ns, self.now.tick + 1);
    }

    #[inline(always)]
    pub fn push(&mut self, entry: &Entry) {
        if self.now.position.is_multiple_of(BLOCK_ENTRIES) {
            self.start_block();
        }
        if self.encoded.1 != self.now.tick {
            self.encoder.advance(self.now.time_ns - self.encoded.0, self.now.tick - self.encoded.1);
            self.encoded = (self.now.time_ns, self.now.tick);
        }
        self.encoder.push(entry);
        self.span.include(self.now, entry);
        self.now.position += 1;
    }

    #[cold]
    fn start_block(&mut self) {
        if self.now.position > 0 {
            let block = Row::Block(Box::new(self.span), self.encoder.take());
            self.send(block);
        }
        self.span = Span::starting(self.now, self.span.end);
        self.encoded = (self.now.time_ns, self.now.tick);
    }

    pub fn push_slice(&mut self, thread: ThreadId, lane: Lane, slice: Slice) {
        let track = self.tracks.entry((thread, lane));
        if track.or_insert_with(|| ChunkEncoder::new(thread, lane, slice.start_ns)).push(slice)
            && let Some(full) = self.tracks.remove(&(thread, lane))
        {
            self.send(Row::Slices(full));
        }
    }

    /// Keeps a hardware trace as it came, for exporting it.
    pub fn keep_packets(&self, bytes: &[u8]) {
        bytes.chunks(1 << 20).for_each(|part| self.send(Row::Packets(part.to_vec())));
    }

    /// If storing has failed, `finish` tells why.
    fn send(&self, row: Row) {
        let _ = self.rows.send(row);
    }

    pub fn checkpoint_if_due(
        &mut self,
        totals: &Totals,
        block_count: usize,
        for_each_block: impl FnOnce(&mut dyn FnMut(LiveBlock)),
    ) {
        let position = self.now.position;
        let is_due =
            |last: u64, items: usize, least: u64| position - last >= least.max(items as u64 * ENTRIES_PER_ITEM);
        let items = totals.heap.len() + totals.series.iter().map(Vec::len).sum::<usize>() / 2;
        if is_due(self.last_totals, items, MIN_GAP) {
            self.last_totals = position;
            self.send(Row::Checkpoint(checkpoint::TOTALS, position, checkpoint::encode_totals(totals)));
        }
        if !totals.heap.is_empty() && is_due(self.last_live_blocks, 2 * block_count, 2 * MIN_GAP) {
            self.last_live_blocks = position;
            let mut part = Vec::new();
            for_each_block(&mut |block| {
                checkpoint::put_block(&mut part, block);
                if part.len() >= PART_BYTES {
                    self.send(Row::Checkpoint(checkpoint::LIVE_BLOCKS, position, std::mem::take(&mut part)));
                }
            });
            self.send(Row::Checkpoint(checkpoint::LIVE_BLOCKS, position, part));
        }
    }

    pub fn finish(mut self) -> Result<Connection> {
        self.start_block();
        std::mem::take(&mut self.tracks).into_values().for_each(|rest| self.send(Row::Slices(rest)));
        drop(self.rows);
        self.store.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn store(index: Connection, rows: Receiver<Row>) -> Result<Connection> {
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    for row in rows {
        match row {
            Row::Block(span, bytes) => {
                let number = (span.start.position / BLOCK_ENTRIES) as i64;
                index.prepare_cached("INSERT INTO spans VALUES (?1, ?2)")?.execute((number, span.encode()))?;
                index
                    .prepare_cached("INSERT INTO blocks VALUES (?1, ?2)")?
                    .execute((number, compressor.compress(&bytes)?))?
            }
            Row::Slices(ChunkEncoder { chunk, bytes, .. }) => {
                let [start, end, covered, calls] =
                    [chunk.start_ns, chunk.end_ns, chunk.covered_ns, chunk.calls].map(|time| time as i64);
                let row = (chunk.thread.0, chunk.lane.0, start, end, covered, calls);
                index.prepare_cached("INSERT INTO slice_chunks VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6)")?.execute(row)?;
                index.prepare_cached("INSERT INTO slices VALUES (last_insert_rowid(), ?1)")?.execute([bytes])?
            }
            Row::Packets(bytes) => {
                index.execute("INSERT INTO packets VALUES (NULL, ?1)", [compressor.compress(&bytes)?])?
            }
            Row::Checkpoint(kind, position, bytes) => {
                let row = (kind, position as i64, compressor.compress(&bytes)?);
                index.prepare_cached("INSERT INTO checkpoints VALUES (?1, ?2, ?3)")?.execute(row)?
            }
        };
    }
    Ok(index)
}
