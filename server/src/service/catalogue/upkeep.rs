//! What retention and the clean-up need to know.

use std::collections::HashSet;

use anyhow::Result;
use memtrace_model::team::Retention;

use super::{Catalogue, now_us};
use crate::service::{Blob, new_id};

fn cutoff_us(days: Option<u32>) -> i64 {
    days.map_or(i64::MIN, |days| now_us() - i64::from(days) * 86_400_000_000)
}

impl Catalogue {
    pub async fn retention(&self) -> Result<Retention> {
        self.read(|db| {
            let sql = "SELECT value FROM settings WHERE name = 'retention'";
            let json: Option<String> = db.row(sql, ())?;
            Ok(json.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default())
        })
        .await
    }

    pub async fn set_retention(&self, retention: Retention) -> Result<()> {
        let sql =
            "INSERT INTO settings VALUES ('retention', $1) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        self.change(sql, [serde_json::to_string(&retention)?]).await
    }

    /// Oldest first. Pinned traces take their room, but never go.
    pub async fn expired_traces(&self, retention: Retention) -> Result<Vec<String>> {
        self.read(move |db| {
            let sql = "SELECT id, uploaded_us, size_bytes + index_bytes, pinned FROM traces ORDER BY uploaded_us, id";
            let all: Vec<(String, i64, i64, bool)> = db.rows(sql, ())?;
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
                (),
            )?;
            db.execute(
                "DELETE FROM source_texts AS t WHERE NOT EXISTS (SELECT 1 FROM sources WHERE hash = t.hash)",
                (),
            )?;
            let sql = "DELETE FROM symbol_files WHERE uploaded_us < $1 AND NOT EXISTS (
                           SELECT 1 FROM trace_modules JOIN traces ON traces.id = trace
                           WHERE trace_modules.module = symbol_files.module AND traces.project = symbol_files.project)
                       AND NOT EXISTS (SELECT 1 FROM traces WHERE status IN ('queued', 'indexing'))";
            db.execute(sql, [cutoff_us(retention.max_age_days)]).map(drop)
        })
        .await
    }

    pub async fn blobs(&self) -> Result<HashSet<Blob>> {
        self.read(|db| {
            let traces: Vec<(String, Option<i64>)> = db.rows("SELECT id, index_run FROM traces", ())?;
            let symbols: Vec<String> = db.rows("SELECT blob FROM symbol_files", ())?;
            let of_traces = traces
                .iter()
                .flat_map(|(id, run)| run.map(|run| Blob::index(id, run)).into_iter().chain([Blob::trace(id)]));
            Ok(of_traces.chain(symbols.iter().map(|name| Blob::symbols(name))).collect())
        })
        .await
    }

    /// The word that ties it to its store.
    pub async fn identity(&self) -> Result<String> {
        self.write(|db| {
            let word = db.row("SELECT word FROM identity", ())?.unwrap_or_else(new_id);
            db.insert("identity", &[vec![word.as_str().into()]]).map(|()| word)
        })
        .await
    }
}
