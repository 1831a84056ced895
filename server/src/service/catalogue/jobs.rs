//! The queue of traces to index.

use anyhow::Result;
use memtrace_ingest::INDEX_VERSION;
use memtrace_model::summary::Summary;
use rusqlite::{OptionalExtension, Row};
use serde::{Deserialize, Serialize};

use super::{Catalogue, FunctionTotals, functions, rows};

#[derive(Clone)]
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
    /// At start: the jobs that the last server did not finish, and traces that another release indexed.
    pub async fn requeue_unfinished(&self) -> Result<()> {
        let sql = "UPDATE traces SET status = 'queued' WHERE status = 'indexing' OR (status = 'ready' AND index_version <> $1)";
        self.write(move |db| Ok(db.execute(sql, [INDEX_VERSION]).map(drop)?)).await
    }

    /// New traces come first, in order. Of those to index again, the newest are the likeliest to be looked at.
    pub async fn claim_job(&self) -> Result<Option<Job>> {
        let sql = "UPDATE traces SET status = 'indexing', run = run + 1
                   WHERE id = coalesce(
                       (SELECT id FROM traces WHERE status = 'queued' AND index_run IS NULL ORDER BY uploaded_us LIMIT 1),
                       (SELECT id FROM traces WHERE status = 'queued' ORDER BY uploaded_us DESC LIMIT 1))
                   RETURNING id, project, run, crashes";
        let read =
            |row: &Row| Ok(Job { id: row.get(0)?, project: row.get(1)?, run: row.get(2)?, crashes: row.get(3)? });
        self.write(move |db| Ok(db.query_row(sql, [], read).optional()?)).await
    }

    /// Returns the run whose index is now unused: the previous one, or this one if it has been overtaken.
    pub async fn finish_job(&self, job: Job, indexed: Indexed, index_bytes: u64) -> Result<Option<i64>> {
        self.write(move |db| {
            let sql = "SELECT index_run FROM traces WHERE id = $1 AND run = $2 AND status = 'indexing'";
            let Some(previous) = db.query_row(sql, (&job.id, job.run), |row| row.get(0)).optional()? else {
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

    pub async fn retry_job(&self, job: Job) -> Result<()> {
        let sql = "UPDATE traces SET status = 'queued', crashes = crashes + 1 WHERE id = $1 AND run = $2";
        self.write(move |db| Ok(db.execute(sql, (job.id, job.run)).map(drop)?)).await
    }

    pub async fn fail_job(&self, job: Job, error: String) -> Result<()> {
        let sql = "UPDATE traces SET status = 'failed', error = $1 WHERE id = $2 AND run = $3 AND status = 'indexing'";
        self.write(move |db| Ok(db.execute(sql, (error, job.id, job.run)).map(drop)?)).await
    }

    pub async fn requeue(&self, id: String) -> Result<()> {
        let sql = "UPDATE traces SET status = 'queued', crashes = 0 WHERE id = $1";
        self.write(move |db| Ok(db.execute(sql, [id]).map(drop)?)).await
    }

    /// Those that failed with this error, and are no larger than this.
    pub async fn requeue_failed(&self, error: &'static str, most_bytes: u64) -> Result<()> {
        let sql = "UPDATE traces SET status = 'queued' WHERE status = 'failed' AND error = $1 AND size_bytes <= $2";
        self.write(move |db| Ok(db.execute(sql, (error, most_bytes as i64)).map(drop)?)).await
    }

    /// New traces only: a release that indexes all again must not shut out uploads.
    pub async fn queue_length(&self) -> Result<u64> {
        let sql = "SELECT count(*) FROM traces WHERE status IN ('queued', 'indexing') AND index_run IS NULL";
        self.read(move |db| Ok(db.query_row(sql, [], |row| row.get::<_, i64>(0))? as u64)).await
    }

    pub async fn counts_by_status(&self) -> Result<Vec<(String, i64)>> {
        self.read(|db| rows(db, "SELECT status, count(*) FROM traces GROUP BY status", [], |row| Ok(row.try_into()?)))
            .await
    }
}
