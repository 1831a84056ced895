use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rusqlite::Connection;

use super::{BLOCK_ENTRIES, Chunk, Gauges, Lane, Moment, Slice, Span, block, checkpoint, tracks};
use crate::ledger::{Change, Entry, Totals, add, grown};
use crate::profile::ThreadId;
use crate::{Error, Result};

/// The position after every entry.
const END: u64 = u64::MAX;

pub struct History {
    index: Mutex<Connection>,
    spans: Vec<Span>,
    chunks: Vec<Chunk>,
}

fn decompress(bytes: &[u8]) -> Result<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(bytes).ok().flatten().ok_or(Error::StaleIndex)?;
    Ok(zstd::bulk::decompress(bytes, size as usize)?)
}

impl History {
    pub fn open(index: Connection) -> Result<Self> {
        let read = |row: &rusqlite::Row| Ok(Span::decode(&row.get::<_, Vec<u8>>(0)?)?);
        let spans =
            index.prepare("SELECT data FROM spans ORDER BY block")?.query_and_then([], read)?.collect::<Result<_>>()?;
        let read = |row: &rusqlite::Row| {
            let time = |column| row.get::<_, i64>(column).map(|time| time as u64);
            let (id, thread, lane) = (row.get(0)?, ThreadId(row.get(1)?), Lane(row.get(2)?));
            Ok(Chunk { id, thread, lane, start_ns: time(3)?, end_ns: time(4)?, covered_ns: time(5)?, calls: time(6)? })
        };
        let sql = "SELECT * FROM slice_chunks ORDER BY id";
        let chunks = index.prepare(sql)?.query_map([], read)?.collect::<Result<_, _>>()?;
        Ok(Self { index: Mutex::new(index), spans, chunks })
    }

    /// The chunks of slices that touch `range`; those of one thread and lane are in order.
    pub fn chunks_in(&self, range: Range<u64>) -> impl Iterator<Item = &Chunk> {
        self.chunks.iter().filter(move |chunk| chunk.start_ns <= range.end && range.start <= chunk.end_ns)
    }

    /// Empty if the trace has none.
    pub fn packets(&self) -> Result<Vec<u8>> {
        let (index, mut bytes) = (self.index(), Vec::new());
        for part in
            index.prepare("SELECT data FROM packets ORDER BY part")?.query_map([], |row| row.get::<_, Vec<u8>>(0))?
        {
            bytes.extend(decompress(&part?)?);
        }
        Ok(bytes)
    }

    pub fn slices(&self, chunk: &Chunk, visit: impl FnMut(Slice)) -> Result<()> {
        let sql = "SELECT data FROM slices WHERE chunk = ?1";
        let stored: Vec<u8> = self.index().prepare_cached(sql)?.query_row([chunk.id], |row| row.get(0))?;
        tracks::decode(chunk, &stored, visit)
    }

    pub fn index(&self) -> MutexGuard<'_, Connection> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A position at or just after the last entry's end.
    pub fn end(&self) -> u64 {
        self.spans.len() as u64 * BLOCK_ENTRIES
    }

    /// The time of a tick, to within one block.
    pub fn time_near(&self, tick: u64) -> u64 {
        let after = self.spans.partition_point(|span| span.start.tick <= tick);
        after.checked_sub(1).map_or(0, |index| self.spans[index].start.time_ns.midpoint(self.spans[index].last_time_ns))
    }

    /// The blocks that hold any of `positions`, with their spans.
    pub fn spans_in(&self, positions: &Range<u64>) -> impl Iterator<Item = &Span> {
        let first = (positions.start / BLOCK_ENTRIES) as usize;
        let end = if positions.is_empty() { 0 } else { positions.end };
        self.spans.iter().skip(first).take_while(move |span| span.start.position < end)
    }

    /// Visits the entries at `positions`, each with the moment just before it.
    pub fn replay(&self, positions: Range<u64>, mut visit: impl FnMut(Moment, Entry)) -> Result<()> {
        for span in self.spans_in(&positions) {
            let number = (span.start.position / BLOCK_ENTRIES) as i64;
            let sql = "SELECT data FROM blocks WHERE block = ?1";
            let stored: Vec<u8> = self.index().prepare_cached(sql)?.query_row([number], |row| row.get(0))?;
            block::decode(&decompress(&stored)?, span.start, |before, entry| {
                if positions.contains(&before.position) {
                    visit(before, entry);
                }
            })?;
        }
        Ok(())
    }

    /// The moment before the first entry at or after `time_ns`.
    pub fn moment_at(&self, time_ns: u64) -> Result<Moment> {
        let mut found = None;
        if let Some(span) = self.spans.get(self.spans.partition_point(|span| span.last_time_ns < time_ns)) {
            self.replay(span.start.position..span.start.position + BLOCK_ENTRIES, |before, _| {
                found = found.or((before.time_ns >= time_ns).then_some(before));
            })?;
        }
        Ok(found.unwrap_or(Moment { position: END, time_ns, tick: u64::MAX }))
    }

    /// The position of the last checkpoint of `kind` up to `position`, and its parts.
    fn checkpoint(&self, kind: &str, position: u64) -> Result<(u64, Vec<Vec<u8>>)> {
        let index = self.index();
        let sql = "SELECT coalesce(max(position), 0) FROM checkpoints WHERE kind = ?1 AND position <= ?2";
        let found: i64 =
            index.prepare_cached(sql)?.query_row((kind, position.min(i64::MAX as u64) as i64), |row| row.get(0))?;
        let mut parts = index.prepare_cached("SELECT data FROM checkpoints WHERE kind = ?1 AND position = ?2")?;
        let parts = parts.query_map((kind, found), |row| row.get(0))?.collect::<Result<_, _>>()?;
        Ok((found as u64, parts))
    }

    pub fn totals_at(&self, position: u64) -> Result<Totals> {
        let (start, parts) = self.checkpoint(checkpoint::TOTALS, position)?;
        let mut totals = match parts.first() {
            Some(stored) => checkpoint::decode_totals(&decompress(stored)?)?,
            None => Totals::default(),
        };
        self.replay(start..position, |_, entry| totals.apply(&entry))?;
        Ok(totals)
    }

    pub fn gauges_at(&self, position: u64) -> Result<Gauges> {
        let whole_blocks = ((position / BLOCK_ENTRIES) as usize).min(self.spans.len());
        let before = whole_blocks.checked_sub(1).map(|last| self.spans[last].end).unwrap_or_default();
        let mut span = Span::starting(Moment::default(), before);
        self.replay(whole_blocks as u64 * BLOCK_ENTRIES..position, |before, entry| span.include(before, &entry))?;
        Ok(span.end)
    }

    /// By site: the bytes that were allocated from `start` on and not freed before `end`.
    pub fn leaked_between(&self, start: Moment, end: u64) -> Result<Vec<i64>> {
        let mut leaked = Vec::new();
        let (stored_at, parts) = self.checkpoint(checkpoint::LIVE_BLOCKS, end)?;
        let is_inside = |before: Moment, entry: &Entry| before.tick - entry.age >= start.tick;
        if stored_at > start.position {
            for part in parts {
                checkpoint::decode_blocks(&decompress(&part)?, |block| {
                    add(
                        grown(&mut leaked, block.site.0 as usize),
                        if block.birth >= start.tick { block.size as i64 } else { 0 },
                    );
                })?;
            }
            // Blocks whose process had ended by then are not among the live ones.
            for span in self.spans_in(&(start.position..stored_at)).filter(|span| span.losses > 0) {
                let positions =
                    span.start.position.max(start.position)..stored_at.min(span.start.position + BLOCK_ENTRIES);
                self.replay(positions, |before, entry| {
                    if matches!(entry.change, Change::Release | Change::Abandon) && is_inside(before, &entry) {
                        add(grown(&mut leaked, entry.site.0 as usize), entry.amount);
                    }
                })?;
            }
        }
        self.replay(stored_at.max(start.position)..end, |before, entry| {
            if entry.change != Change::Release && is_inside(before, &entry) {
                add(grown(&mut leaked, entry.site.0 as usize), entry.live_change());
            }
        })?;
        Ok(leaked)
    }
}
