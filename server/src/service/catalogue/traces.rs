//! Traces, and the ways to find them.

use std::collections::BTreeMap;

use anyhow::Result;
use memtrace_analysis::INDEX_VERSION;
use memtrace_analysis::export::EXPORTERS;
use memtrace_model::api::{self, Status, TracePage};
use memtrace_model::summary::Summary;
use memtrace_model::team::{Project, TraceChange};
use serde_json::Value;

use super::{Catalogue, Db, containing, now_us, time_text};

#[derive(Default)]
pub struct Filing {
    pub project: String,
    pub labels: BTreeMap<String, String>,
    /// Module ids by path.
    pub modules: BTreeMap<String, String>,
}

#[derive(Clone, Default)]
pub struct ListFilter {
    pub project: Option<String>,
    pub status: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// A label that it must have, with any value.
    pub key: Option<&'static str>,
    /// Part of the command, the note or a label's value.
    pub search: Option<String>,
    /// A function that it has a cost in, and the column that this cost must be in.
    pub function: Option<(String, Option<&'static str>)>,
    /// The upload time and id of the last trace of the previous page.
    pub after: Option<(i64, String)>,
    pub limit: usize,
}

pub(super) fn read_trace(db: &Db, id: &str) -> Result<Option<api::Trace>> {
    type Row = (String, i64, u64, Status, Option<String>, Option<String>, String, bool, f32);
    let sql = "SELECT project, uploaded_us, size_bytes, status, error, summary, note, pinned, progress FROM traces WHERE id = $1";
    let Some((project, time, size_bytes, status, error, summary, note, pinned, progress)) = db.row::<Row>(sql, [id])?
    else {
        return Ok(None);
    };
    let summary: Option<Summary> = summary.map(|json| serde_json::from_str(&json)).transpose()?;
    let exporters = EXPORTERS.iter().filter(|exporter| summary.as_ref().is_some_and(exporter.is_available));
    Ok(Some(api::Trace {
        id: id.into(),
        labels: db.rows::<(_, _)>("SELECT key, value FROM labels WHERE trace = $1", [id])?.into_iter().collect(),
        uploaded_at: time_text(time),
        exports: exporters.map(|exporter| exporter.name.into()).collect(),
        summary,
        progress: (status == Status::Indexing).then_some(progress / 1000.0),
        project,
        size_bytes,
        status,
        error,
        note,
        pinned,
    }))
}

/// Upload times and ids, newest first.
pub(super) fn find(db: &Db, filter: ListFilter) -> Result<Vec<(i64, String)>> {
    let (mut conditions, mut values) = (vec!["1 = 1".to_owned()], Vec::<Value>::new());
    let mut bind = |value: Value| {
        values.push(value);
        format!("${}", values.len())
    };
    conditions.extend(filter.project.map(|project| format!("project = {}", bind(project.into()))));
    conditions.extend(filter.status.map(|status| format!("status = {}", bind(status.into()))));
    if let Some((time, id)) = filter.after {
        conditions.push(format!("(uploaded_us, id) < ({}, {})", bind(time.into()), bind(id.into())));
    }
    for (key, value) in filter.labels {
        let (key, value) = (bind(key.into()), bind(value.into()));
        conditions.push(format!("EXISTS (SELECT 1 FROM labels WHERE trace = id AND key = {key} AND value = {value})"));
    }
    conditions
        .extend(filter.key.map(|key| format!("EXISTS (SELECT 1 FROM labels WHERE trace = id AND key = '{key}')")));
    if let Some(like) = filter.search.map(|text| format!("LIKE lower({}) ESCAPE '!'", bind(containing(&text).into()))) {
        let in_labels = format!("id IN (SELECT trace FROM labels WHERE lower(value) {like})");
        conditions.push(format!("(lower(command) {like} OR lower(note) {like} OR {in_labels})"));
    }
    if let Some((name, column)) = filter.function {
        let (name, has_cost) = (bind(name.into()), column.map_or("1 = 1".into(), |column| format!("{column} <> 0")));
        let named = format!("SELECT functions.id FROM functions WHERE name = {name} OR leaf = {name}");
        conditions.push(format!(
            "EXISTS (SELECT 1 FROM function_totals WHERE function IN ({named}) AND trace = traces.id AND {has_cost})"
        ));
    }
    let (conditions, limit) = (conditions.join(" AND "), filter.limit);
    let sql = format!(
        "SELECT uploaded_us, id FROM traces WHERE {conditions} ORDER BY uploaded_us DESC, id DESC LIMIT {limit}"
    );
    db.rows(&sql, values)
}

impl Catalogue {
    /// Returns the id of the trace with this fingerprint, which is `id` unless it was there already.
    pub async fn add_trace(
        &self,
        id: String,
        fingerprint: Option<String>,
        size: u64,
        filing: Filing,
    ) -> Result<String> {
        self.write(move |db| {
            // Sending a failed one again tries it again.
            let sql = "UPDATE traces SET status = CASE status WHEN 'failed' THEN 'queued' ELSE status END
                       WHERE fingerprint = $1 RETURNING id";
            if let Some(known) = db.row(sql, [&fingerprint])? {
                return Ok(known);
            }
            let sql = "INSERT INTO traces (id, project, uploaded_us, size_bytes, fingerprint, status)
                       VALUES ($1, $2, $3, $4, $5, 'queued')";
            db.execute(sql, (&id, filing.project, now_us(), size as i64, fingerprint))?;
            for (key, value) in filing.labels {
                db.execute("INSERT INTO labels VALUES ($1, $2, $3)", (&id, key, value))?;
            }
            for (path, module) in filing.modules {
                db.execute("INSERT INTO module_paths VALUES ($1, $2, $3)", (&id, path, module))?;
            }
            Ok(id)
        })
        .await
    }

    pub async fn with_fingerprint(&self, fingerprint: String) -> Result<Option<String>> {
        let sql = "SELECT id FROM traces WHERE fingerprint = $1 AND status <> 'failed'";
        self.read(move |db| db.row(sql, [fingerprint])).await
    }

    pub async fn trace(&self, id: String) -> Result<Option<api::Trace>> {
        self.read(move |db| read_trace(db, &id)).await
    }

    pub async fn project_of(&self, id: String) -> Result<Option<String>> {
        let sql = "SELECT project FROM traces WHERE id = $1";
        self.read(move |db| db.row(sql, [id])).await
    }

    /// Newest first.
    pub async fn list(&self, filter: ListFilter) -> Result<TracePage> {
        self.read(move |db| {
            let limit = filter.limit;
            let mut found = find(db, ListFilter { limit: limit + 1, ..filter })?;
            let has_more = found.drain(limit.min(found.len())..).count() > 0;
            let next = found.last().filter(|_| has_more).map(|(time, id)| format!("{time}.{id}"));
            let traces = found.iter().filter_map(|(_, id)| read_trace(db, id).transpose()).collect::<Result<_>>()?;
            Ok(TracePage { traces, next })
        })
        .await
    }

    pub async fn projects(&self) -> Result<Vec<Project>> {
        let sql = "SELECT project, count(*), CAST(sum(size_bytes + index_bytes) AS BIGINT) FROM traces
                   GROUP BY project ORDER BY project";
        self.read(move |db| db.rows(sql, ())).await
    }

    pub async fn change_trace(&self, id: String, change: TraceChange) -> Result<()> {
        let sql = "UPDATE traces SET note = coalesce($1, note), pinned = coalesce($2, pinned) WHERE id = $3";
        self.change(sql, (change.note, change.pinned, id)).await
    }

    pub async fn index_run(&self, id: String) -> Result<Option<i64>> {
        let sql = "SELECT index_run FROM traces WHERE id = $1 AND index_version = $2";
        self.read(move |db| db.row(sql, (id, INDEX_VERSION))).await
    }

    /// If the trace was there to delete: the run of its index.
    pub async fn delete_trace(&self, id: String, even_if_pinned: bool) -> Result<Option<Option<i64>>> {
        let sql = "DELETE FROM traces WHERE id = $1 AND ($2 OR NOT pinned) RETURNING index_run";
        self.write(move |db| db.row(sql, (id, even_if_pinned))).await
    }
}
