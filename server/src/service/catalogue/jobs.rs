//! The queue of traces to index.

use std::time::Duration;

use anyhow::Result;
use memtrace_analysis::INDEX_VERSION;
use memtrace_model::summary::Summary;
use serde::{Deserialize, Serialize};

use super::{Access, Catalogue, Db, FunctionTotals, functions};

/// A kill may be the OOM killer's or an operator's, and need not be the trace's fault.
pub const MAX_CRASHES: i64 = 3;

#[derive(Clone, Deserialize)]
pub struct Job {
    pub id: String,
    pub project: String,
    pub run: i64,
    pub crashes: i64,
}

/// What the catalogue keeps of an index.
#[derive(Serialize, Deserialize)]
pub struct Indexed {
    pub summary: Summary,
    pub functions: FunctionTotals,
}

impl Catalogue {
    /// At start: traces that another release indexed, and the jobs that the last server did not finish. Where others
    /// may be at work, their jobs and a newer release's indexes are left alone.
    pub async fn requeue_unfinished(&self) -> Result<()> {
        let sql = "UPDATE traces SET status = 'queued'
                   WHERE (status = 'indexing' AND $2) OR (status = 'ready' AND (index_version < $1 OR (index_version > $1 AND $2)))";
        self.change(sql, (INDEX_VERSION, !self.is_shared())).await
    }

    /// New traces come first, in order. Of those to index again, the newest are the likeliest to be looked at.
    pub async fn claim_job(&self, lease: Duration) -> Result<Option<Job>> {
        let claim = move |db: &Db| {
            let (skip_locked, now) = (db.dialect().skip_locked, db.dialect().now_us);
            let first = |rest| {
                db.row::<String>(
                    &format!("SELECT id FROM traces WHERE status = 'queued' {rest} LIMIT 1 {skip_locked}"),
                    (),
                )
            };
            let new = first("AND index_run IS NULL ORDER BY uploaded_us")?;
            let Some(id) = new.map_or_else(|| first("ORDER BY uploaded_us DESC"), |id| Ok(Some(id)))? else {
                return Ok(None);
            };
            let sql = format!(
                "UPDATE traces SET status = 'indexing', run = run + 1, progress = 0, lease_us = {now} + $1 WHERE id = $2
                 RETURNING id, project, run, crashes"
            );
            db.row(&sql, (lease.as_micros() as i64, id))
        };
        self.0.run(Access::Lease, claim).await
    }

    /// False if the job is no longer wanted: its trace is deleted, queued again, or another worker's.
    pub async fn renew_lease(&self, job: Job, lease: Duration, progress: i64) -> Result<bool> {
        let renew = move |db: &Db| {
            let now = db.dialect().now_us;
            let sql = format!(
                "UPDATE traces SET lease_us = {now} + $1, progress = $2 WHERE id = $3 AND run = $4 AND status = 'indexing'"
            );
            Ok(db.execute(&sql, (lease.as_micros() as i64, progress, job.id, job.run))? > 0)
        };
        self.0.run(Access::Lease, renew).await
    }

    /// Takes back the jobs of workers that died, and returns their traces. One that has seen too many die fails.
    pub async fn expire_leases(&self) -> Result<Vec<String>> {
        let expire = |db: &Db| {
            let (skip_locked, now, is_last) =
                (db.dialect().skip_locked, db.dialect().now_us, format!("crashes + 1 >= {MAX_CRASHES}"));
            let sql = format!(
                "UPDATE traces SET crashes = crashes + 1, status = CASE WHEN {is_last} THEN 'failed' ELSE 'queued' END,
                 error = CASE WHEN {is_last} THEN $1 ELSE error END
                 WHERE id IN (SELECT id FROM traces WHERE status = 'indexing' AND lease_us < {now} {skip_locked}) RETURNING id"
            );
            db.rows(&sql, [format!("its worker died {MAX_CRASHES} times; are the workers short of memory?")])
        };
        self.0.run(Access::Lease, expire).await
    }

    /// Returns the run whose index is now unused: the previous one, or this one if it has been overtaken.
    pub async fn finish_job(&self, job: Job, indexed: Indexed, index_bytes: u64) -> Result<Option<i64>> {
        self.write(move |db| {
            let sql = "SELECT index_run FROM traces WHERE id = $1 AND run = $2 AND status = 'indexing'";
            let Some(previous) = db.row(sql, (&job.id, job.run))? else {
                return Ok(Some(job.run));
            };
            let sql = "UPDATE traces SET status = 'ready', error = NULL, crashes = 0, summary = $1, index_run = run,
                       index_version = $2, index_bytes = $3, command = $4, has_all_functions = $5 WHERE id = $6";
            let Indexed { summary, functions } = indexed;
            let (json, command) = (serde_json::to_string(&summary)?, summary.command.unwrap_or_default());
            db.execute(sql, (json, INDEX_VERSION, index_bytes as i64, command, functions.is_whole, &job.id))?;
            functions::replace(db, &job, functions)?;
            Ok(previous)
        })
        .await
    }

    pub async fn retry_job(&self, job: Job, has_crashed: bool) -> Result<()> {
        let sql = "UPDATE traces SET status = 'queued', crashes = crashes + $1 WHERE id = $2 AND run = $3 AND status = 'indexing'";
        self.change(sql, (i64::from(has_crashed), job.id, job.run)).await
    }

    pub async fn fail_job(&self, job: Job, error: String) -> Result<()> {
        let sql = "UPDATE traces SET status = 'failed', error = $1 WHERE id = $2 AND run = $3 AND status = 'indexing'";
        self.change(sql, (error, job.id, job.run)).await
    }

    pub async fn requeue(&self, id: String) -> Result<()> {
        let sql = "UPDATE traces SET status = 'queued', crashes = 0 WHERE id = $1";
        self.change(sql, [id]).await
    }

    /// Those that failed with this error, and are no larger than this.
    pub async fn requeue_failed(&self, error: &'static str, most_bytes: u64) -> Result<()> {
        let sql = "UPDATE traces SET status = 'queued' WHERE status = 'failed' AND error = $1 AND size_bytes <= $2";
        self.change(sql, (error, most_bytes as i64)).await
    }

    /// New traces only: a release that indexes all again must not shut out uploads.
    pub async fn queue_length(&self) -> Result<u64> {
        let sql = "SELECT count(*) FROM traces WHERE status IN ('queued', 'indexing') AND index_run IS NULL";
        self.read(move |db| Ok(db.row(sql, ())?.unwrap_or(0))).await
    }

    pub async fn counts_by_status(&self) -> Result<Vec<(String, i64)>> {
        self.read(|db| db.rows("SELECT status, count(*) FROM traces GROUP BY status", ())).await
    }
}
