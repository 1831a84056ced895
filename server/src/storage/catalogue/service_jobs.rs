//! The queue of services that have work to do.
//!
//! A worker claims a whole service, since its dictionary can have only one writer. As with a trace, the claim raises a
//! `run` and gives a lease, and a result counts only if its run is still the latest.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use memtrace_analysis::service::PushedAs;
use serde::Deserialize;

use super::services::ServiceKey;
use crate::storage::database::{Access, Database};

pub(super) const MAX_BATCH_SEGMENTS: usize = 2000;

#[derive(Clone)]
pub struct ServiceJob {
    pub service: ServiceKey,
    pub run: i64,
    /// The runs in a row that have failed with at most one segment.
    pub crashes: i64,
    /// The most segments to take at once.
    pub batch_limit: usize,
    /// Its roll-ups and its retention are to be looked at.
    pub is_due: bool,
    /// The count of its project's symbol files, if that has risen since its names were last looked up.
    pub new_symbol_files: Option<i64>,
}

#[derive(Deserialize)]
struct ClaimedRow {
    id: String,
    project: String,
    name: String,
    run: i64,
    crashes: i64,
    batch_limit: usize,
    time_to_due_us: i64,
    symbol_files: i64,
    tried_symbol_files: i64,
}

pub struct WaitingSegment {
    pub id: String,
    pub blob: String,
    pub size_bytes: u64,
    pub pushed: PushedAs,
}

fn next_service(now: &str) -> String {
    format!(
        "SELECT id FROM services WHERE lease_us < {now} AND (due_us < {now} OR symbol_files > tried_symbol_files
             OR EXISTS (SELECT 1 FROM service_segments WHERE service = services.id AND status = 'waiting'))
         ORDER BY lease_us LIMIT 1"
    )
}

#[derive(Clone)]
pub struct ServiceQueue {
    database: Database,
}

impl ServiceQueue {
    pub(super) fn new(database: Database) -> Self {
        Self { database }
    }

    /// Frees the services that the last server had claimed. It does nothing on a shared database, where their workers
    /// may be alive.
    pub async fn end_leases(&self) -> Result<()> {
        if !self.database.is_shared() {
            self.database.execute("UPDATE services SET lease_us = 0", ()).await?;
        }
        Ok(())
    }

    pub async fn claim(&self, lease: Duration) -> Result<Option<ServiceJob>> {
        // Most looks find nothing, and need not wait for a turn to write.
        let look = self.database.read(|db| db.row::<String>(&next_service(db.dialect().now_us), ()));
        if look.await?.is_none() {
            return Ok(None);
        }
        let claim = self.database.transaction(Access::Lease, move |db| {
            let now = db.dialect().now_us;
            let sql = format!(
                "UPDATE services SET run = run + 1, lease_us = {now} + $1 WHERE id = ({} {})
                 RETURNING id, project, name, run, crashes, batch_limit, due_us - {now},
                     symbol_files, tried_symbol_files",
                next_service(now),
                db.dialect().skip_locked,
            );
            db.row::<ClaimedRow>(&sql, [lease.as_micros() as i64])
        });
        Ok(claim.await?.map(|row| ServiceJob {
            service: ServiceKey { id: row.id, project: row.project, name: row.name },
            run: row.run,
            crashes: row.crashes,
            batch_limit: row.batch_limit,
            is_due: row.time_to_due_us <= 0,
            new_symbol_files: (row.symbol_files > row.tried_symbol_files).then_some(row.symbol_files),
        }))
    }

    /// Keeps other workers away for this long from now. Returns false if the job is no longer wanted.
    pub async fn hold(&self, job: &ServiceJob, time: Duration) -> Result<bool> {
        let parameters = (time.as_micros() as i64, job.service.id.clone(), job.run);
        let hold = self.database.transaction(Access::Lease, move |db| {
            let sql = format!("UPDATE services SET lease_us = {} + $1 WHERE id = $2 AND run = $3", db.dialect().now_us);
            db.execute(&sql, parameters)
        });
        Ok(hold.await? > 0)
    }

    /// Halves a batch of this many segments that has crashed, so that a few more tries find the one at fault.
    pub async fn halve_batch(&self, job: &ServiceJob, segments: usize) -> Result<()> {
        let sql = "UPDATE services SET batch_limit = $1 WHERE id = $2 AND run = $3";
        self.database.execute(sql, (segments.div_ceil(2), &job.service.id, job.run)).await.map(drop)
    }

    pub async fn count_crash(&self, job: &ServiceJob) -> Result<()> {
        let sql = "UPDATE services SET crashes = crashes + 1 WHERE id = $1 AND run = $2";
        self.database.execute(sql, (&job.service.id, job.run)).await.map(drop)
    }

    /// In the order of their arrival.
    pub async fn waiting_segments(&self, job: &ServiceJob, limit: usize) -> Result<Vec<WaitingSegment>> {
        let sql = "SELECT id, blob, size_bytes, detail FROM service_segments WHERE service = $1 AND status = 'waiting'
                   ORDER BY end_us LIMIT $2";
        let rows: Vec<(String, String, u64, String)> = self.database.rows(sql, (&job.service.id, limit)).await?;
        let parse = |(id, blob, size_bytes, detail): (_, _, _, String)| {
            Ok(WaitingSegment { id, blob, size_bytes, pushed: serde_json::from_str(&detail)? })
        };
        rows.into_iter().map(parse).collect()
    }

    /// By instance: the numbers of its segments that have expired.
    pub async fn expired_numbers(&self, job: &ServiceJob) -> Result<BTreeMap<String, Vec<Range<u64>>>> {
        let sql =
            "SELECT id, expired_numbers FROM service_instances WHERE service = $1 AND expired_numbers IS NOT NULL";
        let rows: Vec<(String, String)> = self.database.rows(sql, [&job.service.id]).await?;
        rows.into_iter().map(|(id, json)| Ok((id, serde_json::from_str(&json)?))).collect()
    }
}
