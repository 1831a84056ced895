//! What retention, clean-up and backups need to know.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use memtrace_model::team::Retention;
use rusqlite::OptionalExtension;

use super::{Catalogue, FILE, connect, now_us, rows};
use crate::service::{Blob, blocking};

fn cutoff_us(days: Option<u32>) -> i64 {
    days.map_or(i64::MIN, |days| now_us() - i64::from(days) * 86_400_000_000)
}

impl Catalogue {
    pub async fn retention(&self) -> Result<Retention> {
        self.read(|db| {
            let sql = "SELECT value FROM settings WHERE name = 'retention'";
            let json: Option<String> = db.query_row(sql, [], |row| row.get(0)).optional()?;
            Ok(json.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default())
        })
        .await
    }

    pub async fn set_retention(&self, retention: Retention) -> Result<()> {
        let sql =
            "INSERT INTO settings VALUES ('retention', $1) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        self.write(move |db| Ok(db.execute(sql, [serde_json::to_string(&retention)?]).map(drop)?)).await
    }

    /// Oldest first. Pinned traces take their room, but never go.
    pub async fn expired_traces(&self, retention: Retention) -> Result<Vec<String>> {
        self.read(move |db| {
            let sql = "SELECT id, uploaded_us, size_bytes + index_bytes, pinned FROM traces ORDER BY uploaded_us, id";
            let all: Vec<(String, i64, i64, bool)> = rows(db, sql, [], |row| Ok(row.try_into()?))?;
            let limit = retention.max_bytes.map_or(i64::MAX, |bytes| bytes as i64);
            let (mut excess, cutoff) =
                (all.iter().map(|it| it.2).sum::<i64>() - limit, cutoff_us(retention.max_age_days));
            let is_due = |(_, time, size, _): &(String, i64, i64, bool)| {
                let is_over = excess > 0;
                excess = excess.saturating_sub(*size);
                is_over || *time < cutoff
            };
            Ok(all.into_iter().filter(|it| !it.3).take_while(is_due).map(|it| it.0).collect())
        })
        .await
    }

    /// Forgets function names and source texts that no trace has, and old symbol files that no trace uses.
    pub async fn forget_unused(&self, retention: Retention) -> Result<()> {
        self.write(move |db| {
            db.execute(
                "DELETE FROM functions WHERE NOT EXISTS (SELECT 1 FROM function_totals WHERE function = id)",
                [],
            )?;
            db.execute("DELETE FROM source_texts WHERE hash NOT IN (SELECT hash FROM sources)", [])?;
            let sql = "DELETE FROM symbol_files WHERE uploaded_us < $1 AND NOT EXISTS (
                           SELECT 1 FROM trace_modules JOIN traces ON traces.id = trace
                           WHERE trace_modules.module = symbol_files.module AND traces.project = symbol_files.project)
                       AND NOT EXISTS (SELECT 1 FROM traces WHERE status IN ('queued', 'indexing'))";
            Ok(db.execute(sql, [cutoff_us(retention.max_age_days)]).map(drop)?)
        })
        .await
    }

    pub async fn blobs(&self) -> Result<HashSet<Blob>> {
        self.read(|db| {
            let mut all = rows(db, "SELECT id FROM traces", [], |row| Ok(Blob::trace(&row.get::<_, String>(0)?)))?;
            all.extend(rows(db, "SELECT blob FROM symbol_files", [], |row| {
                Ok(Blob::symbols(&row.get::<_, String>(0)?))
            })?);
            let sql = "SELECT id, index_run FROM traces WHERE index_run IS NOT NULL";
            all.extend(rows(db, sql, [], |row| Ok(Blob::index(&row.get::<_, String>(0)?, row.get(1)?)))?);
            Ok(all.into_iter().collect())
        })
        .await
    }

    /// A copy as of one moment, in which every trace awaits its index and nobody is signed in.
    pub async fn copy_into(&self, folder: &Path) -> Result<Self> {
        let (source, copy) = (self.path.clone(), folder.join(FILE).to_string_lossy().into_owned());
        blocking(move || Ok(connect(&source)?.execute("VACUUM INTO $1", [copy])?)).await?;
        let copy = Self::open(folder)?;
        let sql = "UPDATE traces SET status = 'queued', index_run = NULL, index_version = NULL; DELETE FROM sessions";
        copy.write(move |db| Ok(db.execute_batch(sql)?)).await?;
        Ok(copy)
    }

    pub async fn forget_blob(&self, blob: &Blob) -> Result<()> {
        let name = blob.name().to_owned();
        self.write(move |db| {
            db.execute("DELETE FROM traces WHERE id = $1", [&name])?;
            Ok(db.execute("DELETE FROM symbol_files WHERE blob = $1", [&name]).map(drop)?)
        })
        .await
    }
}
