//! All SQL on the catalogue. It keeps to what PostgreSQL accepts too.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use memtrace_ingest::INDEX_VERSION;
use memtrace_model::api::{self, SymbolKind, SymbolOffer, TracePage};
use memtrace_model::summary::Summary;
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, Row, Transaction, params_from_iter};

use super::blocking;

/// File names and contents, in order.
static MIGRATIONS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/migrations.rs"));

const TRACE_COLUMNS: &str = "id, project, uploaded_us, size_bytes, status, error, summary";

#[derive(Default)]
pub struct Filing {
    pub project: String,
    pub labels: BTreeMap<String, String>,
    /// Module ids by path.
    pub modules: BTreeMap<String, String>,
}

pub struct ListFilter {
    pub project: Option<String>,
    pub status: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// The upload time and id of the last trace of the previous page.
    pub after: Option<(i64, String)>,
    pub limit: usize,
}

#[derive(Clone)]
pub struct Job {
    pub id: String,
    pub project: String,
    pub run: i64,
    pub crashes: i64,
}

pub struct Catalogue(Arc<Mutex<Connection>>);

fn migrate(connection: &mut Connection) -> Result<()> {
    connection.execute_batch("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)")?;
    let applied: u32 = connection.query_row("SELECT count(*) FROM migrations", [], |row| row.get(0))?;
    ensure!(applied as usize <= MIGRATIONS.len(), "a newer memtrace has written it; update memtrace");
    for (name, sql) in &MIGRATIONS[applied as usize..] {
        let transaction = connection.transaction()?;
        transaction.execute_batch(std::str::from_utf8(sql)?).with_context(|| format!("migration {name} failed"))?;
        transaction.execute("INSERT INTO migrations VALUES ($1)", [name])?;
        transaction.commit()?;
    }
    Ok(())
}

/// From [`TRACE_COLUMNS`].
fn read_trace(db: &Transaction, row: &Row) -> Result<api::Trace> {
    let id: String = row.get(0)?;
    let mut labels = db.prepare_cached("SELECT key, value FROM labels WHERE trace = $1")?;
    let uploaded = SystemTime::UNIX_EPOCH + Duration::from_micros(row.get::<_, i64>(2)? as u64);
    Ok(api::Trace {
        labels: labels.query_map([&id], |row| row.try_into())?.collect::<Result<_, _>>()?,
        id,
        project: row.get(1)?,
        uploaded_at: humantime::format_rfc3339_seconds(uploaded).to_string(),
        size_bytes: row.get::<_, i64>(3)? as u64,
        status: serde_json::from_value(row.get::<_, String>(4)?.into())?,
        error: row.get(5)?,
        summary: row.get::<_, Option<String>>(6)?.map(|json| serde_json::from_str(&json)).transpose()?,
        progress: None,
    })
}

fn find_symbol_file(db: &Transaction, project: &str, id: &str, kind: SymbolKind) -> Result<Option<(String, u8)>> {
    let sql = "SELECT blob, detail FROM symbol_files WHERE project = $1 AND module = $2 AND kind = $3";
    Ok(db.query_row(sql, (project, id, kind.name()), |row| row.try_into()).optional()?)
}

impl Catalogue {
    pub fn open(path: &Path) -> Result<Self> {
        let mut connection = Connection::open(path)?;
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")?;
        migrate(&mut connection)?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = Arc::clone(&self.0);
        blocking(move || {
            let mut connection = connection.lock().unwrap_or_else(PoisonError::into_inner);
            let transaction = connection.transaction()?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
        .await
    }

    pub async fn add_trace(&self, id: String, size: u64, filing: Filing) -> Result<()> {
        self.transact(move |db| {
            let now_us = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as i64;
            let sql =
                "INSERT INTO traces (id, project, uploaded_us, size_bytes, status) VALUES ($1, $2, $3, $4, 'queued')";
            db.execute(sql, (&id, filing.project, now_us, size as i64))?;
            for (key, value) in filing.labels {
                db.execute("INSERT INTO labels VALUES ($1, $2, $3)", (&id, key, value))?;
            }
            for (path, module) in filing.modules {
                db.execute("INSERT INTO module_paths VALUES ($1, $2, $3)", (&id, path, module))?;
            }
            Ok(())
        })
        .await
    }

    pub async fn trace(&self, id: String) -> Result<Option<api::Trace>> {
        self.transact(move |db| {
            let mut query = db.prepare_cached(&format!("SELECT {TRACE_COLUMNS} FROM traces WHERE id = $1"))?;
            query.query_and_then([id], |row| read_trace(db, row))?.next().transpose()
        })
        .await
    }

    /// Newest first.
    pub async fn list(&self, filter: ListFilter) -> Result<TracePage> {
        self.transact(move |db| {
            let (mut conditions, mut values) = (vec!["1 = 1".to_owned()], Vec::<Value>::new());
            let mut bind = |value: Value| {
                values.push(value);
                format!("${}", values.len())
            };
            conditions.extend(filter.project.map(|project| format!("project = {}", bind(project.into()))));
            conditions.extend(filter.status.map(|status| format!("status = {}", bind(status.into()))));
            conditions.extend(
                filter
                    .after
                    .map(|(time, id)| format!("(uploaded_us, id) < ({}, {})", bind(time.into()), bind(id.into()))),
            );
            for (key, value) in filter.labels {
                let (key, value) = (bind(key.into()), bind(value.into()));
                conditions.push(format!(
                    "EXISTS (SELECT 1 FROM labels WHERE trace = id AND key = {key} AND value = {value})"
                ));
            }
            let (conditions, limit) = (conditions.join(" AND "), filter.limit + 1);
            let sql = format!(
                "SELECT {TRACE_COLUMNS} FROM traces WHERE {conditions} ORDER BY uploaded_us DESC, id DESC LIMIT {limit}"
            );
            let read = |row: &Row| Ok((row.get::<_, i64>(2)?, read_trace(db, row)?));
            let mut rows =
                db.prepare(&sql)?.query_and_then(params_from_iter(values), read)?.collect::<Result<Vec<_>>>()?;
            let has_more = rows.len() > filter.limit;
            rows.truncate(filter.limit);
            let next = rows.last().filter(|_| has_more).map(|(time, trace)| format!("{time}.{}", trace.id));
            Ok(TracePage { traces: rows.into_iter().map(|(_, trace)| trace).collect(), next })
        })
        .await
    }

    pub async fn index_run(&self, id: String) -> Result<Option<i64>> {
        let sql = "SELECT index_run FROM traces WHERE id = $1 AND index_version = $2";
        self.transact(move |db| Ok(db.query_row(sql, (id, INDEX_VERSION), |row| row.get(0)).optional()?)).await
    }

    /// If the trace existed: the run of its index.
    pub async fn delete_trace(&self, id: String) -> Result<Option<Option<i64>>> {
        let sql = "DELETE FROM traces WHERE id = $1 RETURNING index_run";
        self.transact(move |db| Ok(db.query_row(sql, [id], |row| row.get(0)).optional()?)).await
    }

    /// At start: the jobs that the last server did not finish, and traces that another release indexed.
    pub async fn requeue_unfinished(&self) -> Result<()> {
        let sql = "UPDATE traces SET status = 'queued' WHERE status = 'indexing' OR (status = 'ready' AND index_version <> $1)";
        self.transact(move |db| Ok(db.execute(sql, [INDEX_VERSION]).map(drop)?)).await
    }

    pub async fn claim_job(&self) -> Result<Option<Job>> {
        let sql = "UPDATE traces SET status = 'indexing', run = run + 1
                   WHERE id = (SELECT id FROM traces WHERE status = 'queued' ORDER BY uploaded_us LIMIT 1)
                   RETURNING id, project, run, crashes";
        let read =
            |row: &Row| Ok(Job { id: row.get(0)?, project: row.get(1)?, run: row.get(2)?, crashes: row.get(3)? });
        self.transact(move |db| Ok(db.query_row(sql, [], read).optional()?)).await
    }

    /// Returns the run whose index is now unused: the previous one, or this one if it has been overtaken.
    pub async fn finish_job(&self, job: Job, summary: Summary) -> Result<Option<i64>> {
        self.transact(move |db| {
            let sql = "SELECT index_run FROM traces WHERE id = $1 AND run = $2 AND status = 'indexing'";
            let Some(previous) = db.query_row(sql, (&job.id, job.run), |row| row.get(0)).optional()? else {
                return Ok(Some(job.run));
            };
            let sql = "UPDATE traces SET status = 'ready', error = NULL, crashes = 0, summary = $1, index_run = run,
                       index_version = $2 WHERE id = $3";
            db.execute(sql, (serde_json::to_string(&summary)?, INDEX_VERSION, job.id))?;
            Ok(previous)
        })
        .await
    }

    pub async fn retry_job(&self, job: Job) -> Result<()> {
        let sql = "UPDATE traces SET status = 'queued', crashes = crashes + 1 WHERE id = $1 AND run = $2";
        self.transact(move |db| Ok(db.execute(sql, (job.id, job.run)).map(drop)?)).await
    }

    pub async fn fail_job(&self, job: Job, error: String) -> Result<()> {
        let sql = "UPDATE traces SET status = 'failed', error = $1 WHERE id = $2 AND run = $3 AND status = 'indexing'";
        self.transact(move |db| Ok(db.execute(sql, (error, job.id, job.run)).map(drop)?)).await
    }

    /// Notes that a trace uses a module, and returns the module's id: the given one, or the one uploaded for its path.
    pub async fn note_module(&self, trace: String, id: Option<String>, path: String) -> Result<Option<String>> {
        self.transact(move |db| {
            let by_path = "SELECT module FROM module_paths WHERE trace = $1 AND path = $2";
            let id = id.or(db.query_row(by_path, (&trace, path), |row| row.get(0)).optional()?);
            let sql = "INSERT INTO trace_modules (module, trace) SELECT $1, id FROM traces WHERE id = $2 ON CONFLICT DO NOTHING";
            id.as_ref().map(|id| db.execute(sql, (id, trace))).transpose()?;
            Ok(id)
        })
        .await
    }

    /// The blob's name and its detail.
    pub async fn symbol_file(&self, project: String, id: String, kind: SymbolKind) -> Result<Option<(String, u8)>> {
        self.transact(move |db| find_symbol_file(db, &project, &id, kind)).await
    }

    /// Returns the blob that is now unused: the poorer of the new one and the old one.
    pub async fn add_symbol_file(&self, project: String, file: SymbolOffer, blob: String) -> Result<Option<String>> {
        self.transact(move |db| {
            let old = find_symbol_file(db, &project, &file.id, file.kind)?;
            if old.as_ref().is_some_and(|(_, detail)| *detail >= file.detail) {
                return Ok(Some(blob));
            }
            let sql = "INSERT INTO symbol_files VALUES ($1, $2, $3, $4, $5)
                       ON CONFLICT (project, module, kind) DO UPDATE SET detail = excluded.detail, blob = excluded.blob";
            db.execute(sql, (&project, &file.id, file.kind.name(), file.detail, blob))?;
            let sql = "UPDATE traces SET status = 'queued'
                       WHERE project = $1 AND id IN (SELECT trace FROM trace_modules WHERE module = $2)";
            db.execute(sql, (project, file.id))?;
            Ok(old.map(|(blob, _)| blob))
        })
        .await
    }
}
