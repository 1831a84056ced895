//! The rows of traces, with their labels and notes.

use std::collections::BTreeMap;

use anyhow::Result;
use memtrace_analysis::INDEX_VERSION;
use memtrace_analysis::export::EXPORTERS;
use memtrace_model::api::{self, Status, TracePage};
use memtrace_model::summary::Summary;
use memtrace_model::team::{Project, TraceChange};
use serde::Deserialize;

use super::filter::TraceFilter;
use super::values::{FULL_PROGRESS, now_us, to_rfc3339};
use crate::error::RequestError;
use crate::storage::database::{Connection, Database};

/// What an uploader says about a trace.
#[derive(Clone, Default)]
pub struct TraceMetadata {
    pub project: String,
    pub labels: BTreeMap<String, String>,
    /// Module ids by path, for formats that have no build ids.
    pub modules: BTreeMap<String, String>,
}

/// What is left to remove of a trace whose row was deleted.
pub struct DeletedTrace {
    /// The run that made its index, if it had one.
    pub index_run: Option<i64>,
}

#[derive(Deserialize)]
struct TraceRow {
    project: String,
    uploaded_us: i64,
    size_bytes: u64,
    status: Status,
    error: Option<String>,
    summary: Option<String>,
    note: String,
    pinned: bool,
    progress: f32,
}

pub(super) fn read_trace(db: &Connection, id: &str) -> Result<Option<api::Trace>> {
    let sql = "SELECT project, uploaded_us, size_bytes, status, error, summary, note, pinned, progress
               FROM traces WHERE id = $1";
    let Some(row) = db.row::<TraceRow>(sql, [id])? else { return Ok(None) };
    let labels: Vec<(String, String)> = db.rows("SELECT key, value FROM labels WHERE trace = $1", [id])?;
    let summary: Option<Summary> = row.summary.map(|json| serde_json::from_str(&json)).transpose()?;
    let exporters = EXPORTERS.iter().filter(|exporter| summary.as_ref().is_some_and(exporter.is_available));
    Ok(Some(api::Trace {
        id: id.into(),
        status: row.status,
        error: row.error,
        exports: exporters.map(|exporter| exporter.name.into()).collect(),
        summary,
        project: row.project,
        labels: labels.into_iter().collect(),
        uploaded_at: to_rfc3339(row.uploaded_us),
        size_bytes: row.size_bytes,
        progress: (row.status == Status::Indexing).then_some(row.progress / FULL_PROGRESS as f32),
        note: row.note,
        pinned: row.pinned,
    }))
}

#[derive(Clone)]
pub struct TraceTable {
    database: Database,
}

impl TraceTable {
    pub(super) fn new(database: Database) -> Self {
        Self { database }
    }

    /// Adds a queued trace, and returns its id. If a trace has this fingerprint already, that one's id is returned
    /// instead, and it is queued again if it had failed.
    pub async fn add(
        &self,
        id: &str,
        fingerprint: Option<String>,
        size: u64,
        metadata: TraceMetadata,
    ) -> Result<String> {
        let id = id.to_owned();
        let add = self.database.write_shared(move |db| {
            let sql = "INSERT INTO traces (id, project, uploaded_us, size_bytes, fingerprint, status)
                       VALUES ($1, $2, $3, $4, $5, 'queued')
                       ON CONFLICT (fingerprint) DO UPDATE
                       SET status = CASE traces.status WHEN 'failed' THEN 'queued' ELSE traces.status END
                       RETURNING id";
            let stored: Option<String> = db.row(sql, (&id, metadata.project, now_us(), size as i64, fingerprint))?;
            if let Some(known) = stored.filter(|stored| *stored != id) {
                return Ok(known);
            }
            for (key, value) in metadata.labels {
                db.execute("INSERT INTO labels VALUES ($1, $2, $3)", (&id, key, value))?;
            }
            for (path, module) in metadata.modules {
                db.execute("INSERT INTO module_paths VALUES ($1, $2, $3)", (&id, path, module))?;
            }
            Ok(id)
        });
        add.await
    }

    /// Notes which modules stood at these paths, and has the trace indexed again if that is news.
    pub async fn add_module_paths(&self, id: &str, modules: BTreeMap<String, String>) -> Result<()> {
        let id = id.to_owned();
        let add = self.database.write_shared(move |db| {
            for (path, module) in modules {
                let sql = "INSERT INTO module_paths VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
                if db.execute(sql, (&id, path, module))? > 0 {
                    db.execute("UPDATE traces SET status = 'queued' WHERE id = $1", [&id])?;
                }
            }
            Ok(())
        });
        add.await
    }

    /// The id of the trace with this fingerprint, unless it has failed.
    pub async fn find_by_fingerprint(&self, fingerprint: &str) -> Result<Option<String>> {
        self.database.row("SELECT id FROM traces WHERE fingerprint = $1 AND status <> 'failed'", [fingerprint]).await
    }

    pub async fn get(&self, id: &str) -> Result<api::Trace> {
        let id = id.to_owned();
        self.database.read(move |db| read_trace(db, &id)?.ok_or_else(|| RequestError::NoSuchTrace(id).into())).await
    }

    pub async fn project_of(&self, id: &str) -> Result<Option<String>> {
        self.database.row("SELECT project FROM traces WHERE id = $1", [id]).await
    }

    /// The run that made the trace's index, if it has one that this release can read.
    pub async fn index_run(&self, id: &str) -> Result<Option<i64>> {
        self.database
            .row("SELECT index_run FROM traces WHERE id = $1 AND index_version = $2", (id, INDEX_VERSION))
            .await
    }

    /// One page, newest first.
    pub async fn list(&self, filter: TraceFilter) -> Result<TracePage> {
        let list = self.database.read(move |db| {
            // One trace more than was asked for shows whether there is a next page.
            let limit = filter.limit;
            let mut found = TraceFilter { limit: limit + 1, ..filter }.find(db)?;
            let has_more = found.len() > limit;
            found.truncate(limit);
            let mut traces = Vec::new();
            for cursor in &found {
                traces.extend(read_trace(db, &cursor.id)?);
            }
            Ok(TracePage { traces, next: found.last().filter(|_| has_more).map(ToString::to_string) })
        });
        list.await
    }

    pub async fn projects(&self) -> Result<Vec<Project>> {
        let sql = "SELECT project, count(*), CAST(sum(size_bytes + index_bytes) AS BIGINT) FROM traces
                   GROUP BY project ORDER BY project";
        self.database.rows(sql, ()).await
    }

    /// A status that no trace has is left out.
    pub async fn count_by_status(&self) -> Result<Vec<(Status, i64)>> {
        self.database.rows("SELECT status, count(*) FROM traces GROUP BY status", ()).await
    }

    /// Returns false, and changes nothing, if the note is neither the one that was edited nor the new one.
    pub async fn update(&self, id: &str, change: TraceChange) -> Result<bool> {
        let sql = "UPDATE traces SET note = coalesce($1, note), pinned = coalesce($2, pinned)
                   WHERE id = $3 AND (note = coalesce($4, note) OR note = $1)";
        Ok(self.database.execute(sql, (change.note, change.pinned, id, change.previous_note)).await? > 0)
    }

    /// Returns `None` if nothing was deleted.
    pub async fn delete(&self, id: &str, even_if_pinned: bool) -> Result<Option<DeletedTrace>> {
        let sql = "DELETE FROM traces WHERE id = $1 AND ($2 OR NOT pinned) RETURNING index_run";
        let parameters = (id.to_owned(), even_if_pinned);
        let row = self.database.write_shared(move |db| db.row(sql, parameters)).await?;
        Ok(row.map(|index_run| DeletedTrace { index_run }))
    }
}
