//! The limits on how long traces are kept, and the rows that are beyond them.

use anyhow::Result;
use memtrace_analysis::service::tiers::DAY_US;
use memtrace_model::service::ServiceRetention;
use memtrace_model::team::Retention;
use serde::Deserialize;

use super::values::now_us;
use crate::storage::database::Database;

#[derive(Deserialize)]
struct StoredTrace {
    id: String,
    uploaded_us: i64,
    /// With its index.
    size_bytes: i64,
    upload_bytes: i64,
    pinned: bool,
}

/// The traces that are beyond some limits.
pub struct Expired {
    /// The oldest first.
    pub ids: Vec<String>,
    pub size_bytes: u64,
}

/// What was uploaded before this time is too old.
fn cutoff_us(limits: Retention) -> i64 {
    limits.max_age_days.map_or(i64::MIN, |days| now_us() - i64::from(days) * DAY_US)
}

#[derive(Clone)]
pub struct RetentionTable {
    database: Database,
}

impl RetentionTable {
    pub(super) fn new(database: Database) -> Self {
        Self { database }
    }

    pub async fn limits(&self) -> Result<Retention> {
        match self.database.row::<String>("SELECT value FROM settings WHERE name = 'retention'", ()).await? {
            Some(json) => Ok(serde_json::from_str(&json)?),
            None => Ok(Retention::default()),
        }
    }

    pub async fn set_limits(&self, limits: Retention) -> Result<()> {
        let sql = "INSERT INTO settings VALUES ('retention', $1)
                   ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        self.database.execute(sql, [serde_json::to_string(&limits)?]).await?;
        Ok(())
    }

    pub async fn service_limits(&self) -> Result<ServiceRetention> {
        let json =
            self.database.row::<String>("SELECT value FROM settings WHERE name = 'service_retention'", ()).await?;
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default())
    }

    /// Has every service looked at with the new limits.
    pub async fn set_service_limits(&self, limits: ServiceRetention) -> Result<()> {
        let set = self.database.write(move |db| {
            let sql = "INSERT INTO settings VALUES ('service_retention', $1)
                       ON CONFLICT (name) DO UPDATE SET value = excluded.value";
            db.execute(sql, [serde_json::to_string(&limits)?])?;
            db.execute("UPDATE services SET due_us = 0", ()).map(drop)
        });
        set.await
    }

    /// The size of the pinned traces and their indexes.
    pub async fn pinned_bytes(&self) -> Result<u64> {
        let sql = "SELECT CAST(coalesce(sum(size_bytes + index_bytes), 0) AS BIGINT) FROM traces WHERE pinned";
        Ok(self.database.row(sql, ()).await?.unwrap_or(0))
    }

    /// Pinned traces count towards the size, but never expire. The newest trace counts without its index, since its
    /// upload was accepted by that size.
    pub async fn expired_traces(&self, limits: Retention) -> Result<Expired> {
        let sql = "SELECT id, uploaded_us, size_bytes + index_bytes, size_bytes, pinned FROM traces
                   ORDER BY uploaded_us, id";
        let traces: Vec<StoredTrace> = self.database.rows(sql, ()).await?;
        let max_bytes = limits.max_bytes.map_or(i64::MAX, |bytes| bytes as i64);
        let cutoff_us = cutoff_us(limits);
        let mut remaining_bytes: i64 = traces.iter().map(|trace| trace.size_bytes).sum();
        let mut expired = Expired { ids: Vec::new(), size_bytes: 0 };
        let mut unpinned = traces.into_iter().filter(|trace| !trace.pinned).peekable();
        while let Some(trace) = unpinned.next() {
            if unpinned.peek().is_none() {
                remaining_bytes -= trace.size_bytes - trace.upload_bytes;
            }
            if remaining_bytes <= max_bytes && trace.uploaded_us >= cutoff_us {
                break;
            }
            remaining_bytes -= trace.size_bytes;
            expired.size_bytes += trace.size_bytes as u64;
            expired.ids.push(trace.id);
        }
        Ok(expired)
    }

    /// Deletes the function names and source texts that no trace has, and the old symbol files that no trace uses.
    pub async fn delete_unused_rows(&self, limits: Retention) -> Result<()> {
        let delete = self.database.write(move |db| {
            db.execute(
                "DELETE FROM functions WHERE NOT EXISTS (SELECT 1 FROM function_costs WHERE function = id)",
                (),
            )?;
            let sql = "DELETE FROM source_texts AS t WHERE NOT EXISTS (SELECT 1 FROM sources WHERE hash = t.hash)";
            db.execute(sql, ())?;
            // A trace that is not indexed yet has not said which files it uses, and a service may need any at any time.
            let sql = "DELETE FROM symbol_files WHERE uploaded_us < $1
                       AND NOT EXISTS (
                           SELECT 1 FROM trace_modules JOIN traces ON traces.id = trace
                           WHERE trace_modules.module = symbol_files.module AND traces.project = symbol_files.project)
                       AND NOT EXISTS (SELECT 1 FROM services WHERE services.project = symbol_files.project)
                       AND NOT EXISTS (SELECT 1 FROM traces WHERE status IN ('queued', 'indexing'))";
            db.execute(sql, [cutoff_us(limits)])?;
            Ok(())
        });
        delete.await
    }
}
