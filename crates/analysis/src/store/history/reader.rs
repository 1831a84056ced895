//! Reads a stored history: replays its entries, and restores the state at any position.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rusqlite::{Connection, OptionalExtension, Row};

use super::cursor::{BATCH_ENTRIES, Cursor};
use super::interval::{IntervalStats, decode_all};
use super::slices::{self, SliceChunk};
use super::{batch, checkpoint};
use crate::error::{Error, Result};
use crate::profile::{Entry, EntryKind, Gauges, SiteId, Slice, ThreadId, Totals, Track, add_wrapping, get_or_grow};
use crate::store::capture::Capture;
use crate::store::compression::decompress;

pub struct History {
    index: Mutex<Connection>,
    batches: Vec<IntervalStats>,
    chunks: Vec<SliceChunk>,
}

/// Before the first one, there is a checkpoint without parts at position 0.
struct StoredCheckpoint {
    position: u64,
    compressed_parts: Vec<Vec<u8>>,
}

impl StoredCheckpoint {
    /// It is empty at position 0.
    fn only_part(&self) -> Result<Vec<u8>> {
        self.compressed_parts.first().map_or(Ok(Vec::new()), |part| decompress(part))
    }
}

impl History {
    pub fn open(index: Connection) -> Result<Self> {
        let mut batches = Vec::new();
        for stored in index.prepare("SELECT data FROM spans ORDER BY block")?.query_map([], |row| row.get(0))? {
            let stored: Vec<u8> = stored?;
            decode_all(&stored, |batch| batches.push(*batch))?;
        }
        let chunks = index
            .prepare("SELECT * FROM slice_chunks ORDER BY id")?
            .query_map([], read_chunk)?
            .collect::<Result<_, _>>()?;
        Ok(Self { index: Mutex::new(index), batches, chunks })
    }

    fn index(&self) -> MutexGuard<'_, Connection> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The chunks of slices that touch `times`, with both ends. Those of one thread and track are in order.
    pub fn chunks_in(&self, times: Range<u64>) -> impl Iterator<Item = &SliceChunk> {
        self.chunks.iter().filter(move |chunk| chunk.start_ns <= times.end && times.start <= chunk.end_ns)
    }

    pub fn for_each_slice(&self, chunk: &SliceChunk, visit: impl FnMut(Slice)) -> Result<()> {
        slices::decode(chunk, &self.select_blob("SELECT data FROM slices WHERE chunk = ?1", chunk.id)?, visit)
    }

    /// The hardware trace, if there is one.
    pub fn capture(&self) -> Result<Option<Capture>> {
        let index = self.index();
        let mut statement = index.prepare("SELECT data FROM packets ORDER BY part")?;
        let mut bytes = Vec::new();
        for part in statement.query_map([], |row| row.get::<_, Vec<u8>>(0))? {
            bytes.extend(decompress(&part?)?);
        }
        if bytes.is_empty() {
            return Ok(None);
        }
        bincode::deserialize(&bytes).map(Some).map_err(|_| Error::StaleIndex)
    }

    /// The end of the last batch, which is at or just after the last entry.
    pub fn end_position(&self) -> u64 {
        self.batches.len() as u64 * BATCH_ENTRIES
    }

    /// The time of a tick, to within one batch.
    pub fn approximate_time_of(&self, tick: u64) -> u64 {
        let started = &self.batches[..self.batches.partition_point(|batch| batch.start.tick <= tick)];
        started.last().map_or(0, |batch| batch.start.time_ns.midpoint(batch.last_time_ns))
    }

    /// The statistics of the batches that hold any of `positions`.
    pub fn batches_in(&self, positions: &Range<u64>) -> impl Iterator<Item = &IntervalStats> {
        let first = (positions.start / BATCH_ENTRIES) as usize;
        let end = if positions.is_empty() { 0 } else { positions.end };
        self.batches.iter().skip(first).take_while(move |batch| batch.start.position < end)
    }

    /// Visits the statistics of each tick of a batch. Returns false, and visits none, if it has too many.
    pub fn for_each_tick(&self, batch: &IntervalStats, visit: impl FnMut(&IntervalStats)) -> Result<bool> {
        let sql = "SELECT data FROM ticks WHERE block = ?1";
        let stored = self.index().prepare_cached(sql)?.query_row([batch.start.batch_number()], |row| row.get(0));
        let Some::<Vec<u8>>(stored) = stored.optional()? else { return Ok(false) };
        decode_all(&stored, visit)?;
        Ok(true)
    }

    /// The number of entries that [`Self::live_at`] decodes for this position.
    pub fn replay_length(&self, position: u64) -> Result<u64> {
        Ok(entries_to_decode(self.nearest_live_bytes(position)?, position))
    }

    /// The position of the checkpoint of live bytes, before or after `position`, from which that is quickest to reach.
    fn nearest_live_bytes(&self, position: u64) -> Result<u64> {
        let index = self.index();
        let before = last_checkpoint_position(&index, checkpoint::LIVE_BYTES, position)? as u64;
        let sql = "SELECT min(position) FROM checkpoints WHERE kind = ?1 AND position > ?2";
        let after: Option<i64> =
            index.prepare_cached(sql)?.query_row((checkpoint::LIVE_BYTES, before as i64), |row| row.get(0))?;
        let is_nearer = |&after: &u64| entries_to_decode(after, position) < entries_to_decode(before, position);
        Ok(after.map(|after| after as u64).filter(is_nearer).unwrap_or(before))
    }

    /// Visits the entries at `positions`, each with the cursor just before it.
    pub fn replay(&self, positions: Range<u64>, mut visit: impl FnMut(Cursor, Entry)) -> Result<()> {
        for stats in self.batches_in(&positions) {
            let stored = self.select_blob("SELECT data FROM blocks WHERE block = ?1", stats.start.batch_number())?;
            batch::decode(&decompress(&stored)?, stats.start, positions.end, |cursor, entry| {
                if cursor.position >= positions.start {
                    visit(cursor, entry);
                }
            })?;
        }
        Ok(())
    }

    /// Visits the entries of one batch that are among `positions`.
    pub fn replay_batch(
        &self,
        batch: &IntervalStats,
        positions: &Range<u64>,
        visit: impl FnMut(Cursor, Entry),
    ) -> Result<()> {
        let whole = batch.start.batch_positions();
        self.replay(whole.start.max(positions.start)..whole.end.min(positions.end), visit)
    }

    /// The cursor before the first entry at or after `time_ns`. Without such an entry, it is beyond every position.
    pub fn seek(&self, time_ns: u64) -> Result<Cursor> {
        let mut found = None;
        if let Some(batch) = self.batches.get(self.batches.partition_point(|batch| batch.last_time_ns < time_ns)) {
            self.replay(batch.start.batch_positions(), |cursor, _| {
                if found.is_none() && cursor.time_ns >= time_ns {
                    found = Some(cursor);
                }
            })?;
        }
        Ok(found.unwrap_or(Cursor { position: u64::MAX, time_ns, tick: u64::MAX }))
    }

    /// The totals of the entries before `position`.
    pub fn totals_at(&self, position: u64) -> Result<Totals> {
        let stored = self.last_checkpoint(checkpoint::LIVE_BYTES, position)?;
        let others = self.last_checkpoint(checkpoint::OTHER_TOTALS, position)?;
        let live = checkpoint::decode_live_bytes(&stored.only_part()?)?;
        let mut totals = checkpoint::decode_totals(live, &others.only_part()?)?;
        self.replay(stored.position..position, |_, entry| totals.apply(&entry))?;
        Ok(totals)
    }

    /// By site: the live bytes of [`Self::totals_at`], which take less to restore, and can be followed backwards too.
    pub fn live_at(&self, position: u64) -> Result<Vec<i64>> {
        let stored = self.last_checkpoint(checkpoint::LIVE_BYTES, self.nearest_live_bytes(position)?)?;
        let mut live = checkpoint::decode_live_bytes(&stored.only_part()?)?;
        let direction = if stored.position <= position { 1 } else { -1 };
        self.replay(stored.position.min(position)..stored.position.max(position), |_, entry| {
            add_wrapping(get_or_grow(&mut live, entry.site.0 as usize), entry.live_change().wrapping_mul(direction));
        })?;
        Ok(live)
    }

    /// The sums over all sites at `position`. They need no checkpoint, since each batch has its own.
    pub fn gauges_at(&self, position: u64) -> Result<Gauges> {
        let whole_batches = ((position / BATCH_ENTRIES) as usize).min(self.batches.len());
        let before = self.batches[..whole_batches].last().map(|batch| batch.end).unwrap_or_default();
        let mut stats = IntervalStats::starting(Cursor::default(), before);
        self.replay(whole_batches as u64 * BATCH_ENTRIES..position, |cursor, entry| stats.include(cursor, &entry))?;
        Ok(stats.end)
    }

    /// By site: the bytes that were allocated from `start` on and not freed before the position `end`.
    ///
    /// A difference of totals would also subtract the frees of older blocks. So this starts from the last checkpoint of
    /// live blocks before `end`, takes those that were born in the range, and replays the rest. An entry that ends a
    /// block has the block's age, which tells whether it was born in the range.
    pub fn leaked_between(&self, start: Cursor, end: u64) -> Result<Vec<i64>> {
        let mut leaked = Vec::new();
        let mut add = |site: SiteId, bytes| add_wrapping(get_or_grow(&mut leaked, site.0 as usize), bytes);
        let is_born_in_range = |cursor: Cursor, entry: &Entry| cursor.birth_tick_of(entry) >= start.tick;

        let stored = self.last_checkpoint(checkpoint::LIVE_BLOCKS, end)?;
        if stored.position > start.position {
            for part in &stored.compressed_parts {
                checkpoint::decode_live_blocks(&decompress(part)?, |block| {
                    if block.birth_tick >= start.tick {
                        add(block.site, block.size as i64);
                    }
                })?;
            }
            // Blocks whose process had ended by then, or whose address was reused, are not in the checkpoint.
            let skipped = start.position..stored.position;
            for batch in self.batches_in(&skipped).filter(|batch| batch.lost_blocks > 0) {
                self.replay_batch(batch, &skipped, |cursor, entry| {
                    if matches!(entry.kind, EntryKind::Release | EntryKind::Abandon) && is_born_in_range(cursor, &entry)
                    {
                        add(entry.site, entry.amount);
                    }
                })?;
            }
        }
        self.replay(stored.position.max(start.position)..end, |cursor, entry| {
            if entry.kind != EntryKind::Release && is_born_in_range(cursor, &entry) {
                add(entry.site, entry.live_change());
            }
        })?;
        Ok(leaked)
    }

    /// The last checkpoint of `kind` at or before `position`.
    fn last_checkpoint(&self, kind: &str, position: u64) -> Result<StoredCheckpoint> {
        let index = self.index();
        let found = last_checkpoint_position(&index, kind, position)?;
        let mut parts = index.prepare_cached("SELECT data FROM checkpoints WHERE kind = ?1 AND position = ?2")?;
        let compressed_parts = parts.query_map((kind, found), |row| row.get(0))?.collect::<Result<_, _>>()?;
        Ok(StoredCheckpoint { position: found as u64, compressed_parts })
    }

    /// Holds the lock only while it copies, so that other queries can go on while this one decodes.
    fn select_blob(&self, sql: &str, id: i64) -> Result<Vec<u8>> {
        Ok(self.index().prepare_cached(sql)?.query_row([id], |row| row.get(0))?)
    }
}

/// A batch is decoded from its start.
fn entries_to_decode(from: u64, to: u64) -> u64 {
    from.max(to) - from.min(to) / BATCH_ENTRIES * BATCH_ENTRIES
}

fn last_checkpoint_position(index: &Connection, kind: &str, position: u64) -> Result<i64> {
    let sql = "SELECT coalesce(max(position), 0) FROM checkpoints WHERE kind = ?1 AND position <= ?2";
    Ok(index.prepare_cached(sql)?.query_row((kind, position.min(i64::MAX as u64) as i64), |row| row.get(0))?)
}

fn read_chunk(row: &Row) -> rusqlite::Result<SliceChunk> {
    let unsigned = |column| row.get::<_, i64>(column).map(|number| number as u64);
    Ok(SliceChunk {
        id: row.get(0)?,
        thread: ThreadId(row.get(1)?),
        track: Track(row.get(2)?),
        start_ns: unsigned(3)?,
        end_ns: unsigned(4)?,
        covered_ns: unsigned(5)?,
        calls: unsigned(6)?,
    })
}
