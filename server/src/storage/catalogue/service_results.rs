//! What a worker enters for the service that it has claimed.
//!
//! Each step is one transaction, which replaces its inputs by its outputs. A worker that dies before it has changed
//! nothing, and the step is done again. So no figure is lost or counted twice.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use memtrace_analysis::service::tiers::{BlockInfo, HOUR_US, Horizons, MergeStep};
use memtrace_analysis::service::{SegmentReceipt, format_time};
use memtrace_model::service::{Kill, ServiceRetention};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::service_jobs::{MAX_BATCH_SEGMENTS, ServiceJob};
use super::services::{DictionaryPart, read_layout};
use super::values::now_us;
use crate::storage::database::{Connection, Database};

/// Segments that end at most this long before a kill are kept for as long as the hourly roll-ups.
const LAST_MINUTES_US: i64 = HOUR_US / 6;

#[derive(Debug, Serialize, Deserialize)]
pub enum SegmentOutcome {
    Added(Box<SegmentReceipt>),
    /// It was added before, and has expired since.
    Repeat,
    Failed(String),
}

pub struct BatchResult {
    /// By the segment's id.
    pub outcomes: Vec<(String, SegmentOutcome)>,
    pub blocks: Vec<BlockInfo>,
    pub part: Option<DictionaryPart>,
    /// The part holds its whole dictionary, and replaces the others.
    pub is_part_whole: bool,
}

fn retire(db: &Connection, table: &str, blob: &str) -> Result<()> {
    db.execute(&format!("DELETE FROM {table} WHERE blob = $1"), [blob])?;
    db.execute("INSERT INTO retired_blobs VALUES ($1, $2) ON CONFLICT DO NOTHING", (blob, now_us())).map(drop)
}

fn add_block(db: &Connection, service: &str, block: &BlockInfo) -> Result<()> {
    let BlockInfo { name, tier, period_us, dictionary, is_rolled, digests, size_bytes } = block;
    let sql = "INSERT INTO service_blocks VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
    db.execute(sql, (name, tier, period_us, dictionary, is_rolled, digests, size_bytes, service)).map(drop)
}

fn add_kills(db: &Connection, service: &str, receipt: &SegmentReceipt) -> Result<()> {
    for found in &receipt.kills {
        let kill = Kill {
            instance: receipt.instance.id.clone(),
            host: receipt.instance.host().into(),
            time: format_time(found.time_us),
            signal: found.signal,
            is_oom: found.is_oom,
            message: found.message.clone(),
        };
        let row = (service, &kill.instance, found.time_us, serde_json::to_string(&kill)?);
        db.execute("INSERT INTO service_kills VALUES ($1, $2, $3, $4)", row)?;
    }
    Ok(())
}

/// `receipts` are one instance's, in any order.
fn update_instance(db: &Connection, service: &str, id: &str, mut receipts: Vec<SegmentReceipt>) -> Result<()> {
    let sql = "SELECT start_us, latest FROM service_instances WHERE service = $1 AND id = $2";
    let known: Option<(i64, String)> = db.row(sql, (service, id))?;
    let start_us = receipts.iter().map(|receipt| receipt.start_us).chain(known.as_ref().map(|known| known.0)).min();
    receipts.extend(known.map(|(_, json)| serde_json::from_str(&json)).transpose()?);
    receipts.sort_by_key(|receipt| (receipt.number, receipt.end_us));
    let Some(latest) = receipts.into_iter().reduce(|mut earlier, later| {
        earlier.instance.update(&later.instance);
        // A pushed profile of CPU time says nothing of the heap.
        SegmentReceipt { instance: earlier.instance, live_bytes: later.live_bytes.or(earlier.live_bytes), ..later }
    }) else {
        return Ok(());
    };
    let sql = "INSERT INTO service_instances VALUES ($1, $2, $3, $4, NULL, $5) ON CONFLICT (service, id)
               DO UPDATE SET start_us = excluded.start_us, end_us = excluded.end_us, latest = excluded.latest";
    let json = serde_json::to_string(&SegmentReceipt { kills: Vec::new(), ..latest.clone() })?;
    db.execute(sql, (service, id, start_us, latest.end_us, json)).map(drop)
}

fn add_batch(db: &Connection, job: &ServiceJob, result: BatchResult) -> Result<()> {
    let service = &job.service.id;
    let mut by_instance = BTreeMap::<String, Vec<_>>::new();
    for (id, outcome) in result.outcomes {
        let sql = "UPDATE service_segments SET status = $1, detail = $2 WHERE id = $3";
        match outcome {
            SegmentOutcome::Repeat => db.execute(sql, ("done", "", id))?,
            SegmentOutcome::Failed(cause) => db.execute(sql, ("failed", cause, id))?,
            SegmentOutcome::Added(receipt) => {
                add_kills(db, service, &receipt)?;
                let sql = "UPDATE service_segments
                           SET status = 'done', detail = '', instance = $1, number = $2, start_us = $3, end_us = $4
                           WHERE id = $5";
                let changed =
                    db.execute(sql, (&receipt.instance.id, receipt.number, receipt.start_us, receipt.end_us, id))?;
                by_instance.entry(receipt.instance.id.clone()).or_default().push(*receipt);
                changed
            }
        };
    }
    by_instance.into_iter().try_for_each(|(id, receipts)| update_instance(db, service, &id, receipts))?;
    result.blocks.iter().try_for_each(|block| add_block(db, service, block))?;
    if let Some(DictionaryPart { blob, dictionary, stacks, size_bytes }) = result.part {
        let sql = "SELECT blob FROM dictionary_parts WHERE service = $1 AND dictionary = $2 AND $3";
        for replaced in db.rows::<String>(sql, (service, dictionary, result.is_part_whole))? {
            retire(db, "dictionary_parts", &replaced)?;
        }
        let sql = "INSERT INTO dictionary_parts VALUES ($1, $2, $3, $4, $5, $6)";
        db.execute(sql, (blob, dictionary, job.run, stacks, size_bytes, service))?;
    }
    let sql = "UPDATE services SET crashes = 0, batch_limit = $1, tried_symbol_files = coalesce($2, tried_symbol_files)
               WHERE id = $3";
    db.execute(sql, (MAX_BATCH_SEGMENTS.min(2 * job.batch_limit), job.new_symbol_files, service)).map(drop)
}

fn expire_segments(db: &Connection, service: &str, horizons: Horizons) -> Result<()> {
    let sql = "DELETE FROM service_segments AS segment
               WHERE service = $1 AND status IN ('done', 'failed') AND end_us < $2 AND NOT EXISTS (
                   SELECT 1 FROM service_kills AS kill
                   WHERE kill.service = $1 AND kill.instance = segment.instance AND time_us >= $3
                     AND time_us BETWEEN segment.start_us AND segment.end_us + $4)
               RETURNING blob, instance, number";
    let rows: Vec<(String, String, Option<u64>)> =
        db.rows(sql, (service, horizons.segments_us, horizons.hours_us, LAST_MINUTES_US))?;
    let mut by_instance = BTreeMap::<&str, RangeSet<u64>>::new();
    for (instance, number) in rows.iter().filter_map(|(_, instance, number)| Some((instance, (*number)?))) {
        by_instance.entry(instance).or_default().insert(number..number.saturating_add(1));
    }
    for (instance, mut numbers) in by_instance {
        let sql = "SELECT coalesce(expired_numbers, '[]') FROM service_instances WHERE service = $1 AND id = $2";
        if let Some(known) = db.row::<String>(sql, (service, instance))? {
            numbers.extend(serde_json::from_str::<Vec<Range<u64>>>(&known)?);
        }
        let sql = "UPDATE service_instances SET expired_numbers = $1 WHERE service = $2 AND id = $3";
        db.execute(sql, (serde_json::to_string(&Vec::from_iter(numbers))?, service, instance))?;
    }
    // A retirement time of 0 has the next upkeep remove these blobs, without the usual hour's wait.
    let retired: Vec<_> = rows.into_iter().map(|(blob, ..)| vec![blob.into(), 0.into()]).collect();
    db.insert("retired_blobs", &retired)
}

fn expire(db: &Connection, service: &str, retention: ServiceRetention) -> Result<()> {
    let layout = read_layout(db, service, 0..i64::MAX)?;
    let horizons = layout.horizons.advanced(retention, now_us());
    db.execute("UPDATE services SET horizons = $1 WHERE id = $2", (serde_json::to_string(&horizons)?, service))?;
    let (expired, kept): (Vec<_>, Vec<_>) = layout.blocks.iter().partition(|block| horizons.has_expired(block));
    expired.into_iter().try_for_each(|block| retire(db, "service_blocks", &block.name))?;
    for part in layout.parts.iter().filter(|part| !kept.iter().any(|block| block.dictionary == part.dictionary)) {
        retire(db, "dictionary_parts", &part.blob)?;
    }
    expire_segments(db, service, horizons)?;
    db.execute("DELETE FROM service_instances WHERE service = $1 AND end_us < $2", (service, horizons.days_us))?;
    db.execute("DELETE FROM service_kills WHERE service = $1 AND time_us < $2", (service, horizons.days_us)).map(drop)
}

/// Its methods return false, and change nothing, if the job is no longer wanted.
#[derive(Clone)]
pub struct ServiceResults {
    database: Database,
}

impl ServiceResults {
    pub(super) fn new(database: Database) -> Self {
        Self { database }
    }

    async fn step(
        &self,
        job: &ServiceJob,
        work: impl FnOnce(&Connection, &ServiceJob) -> Result<()> + Send + 'static,
    ) -> Result<bool> {
        let job = job.clone();
        let step = self.database.write_shared(move |db| {
            // This locks the row, and unlike `FOR UPDATE` it lets segments arrive meanwhile.
            let is_latest =
                db.execute("UPDATE services SET run = run WHERE id = $1 AND run = $2", (&job.service.id, job.run))? > 0;
            is_latest.then(|| work(db, &job)).transpose().map(|_| is_latest)
        });
        step.await
    }

    pub async fn add_batch(&self, job: &ServiceJob, result: BatchResult) -> Result<bool> {
        self.step(job, |db, job| add_batch(db, job, result)).await
    }

    pub async fn add_merge(&self, job: &ServiceJob, merge: MergeStep) -> Result<bool> {
        let add = move |db: &Connection, job: &ServiceJob| {
            for input in &merge.inputs {
                if merge.is_roll_up() {
                    db.execute("UPDATE service_blocks SET is_rolled = TRUE WHERE blob = $1", [&input.name])?;
                } else {
                    retire(db, "service_blocks", &input.name)?;
                }
            }
            add_block(db, &job.service.id, &merge.output)
        };
        self.step(job, add).await
    }

    /// Drops what is beyond the limits, and sets when that is next due.
    pub async fn expire(&self, job: &ServiceJob, retention: ServiceRetention, interval: Duration) -> Result<bool> {
        let work = move |db: &Connection, job: &ServiceJob| {
            expire(db, &job.service.id, retention)?;
            let sql = format!("UPDATE services SET due_us = {} + $1 WHERE id = $2", db.dialect().now_us);
            db.execute(&sql, (interval.as_micros() as i64, &job.service.id)).map(drop)
        };
        self.step(job, work).await
    }
}
