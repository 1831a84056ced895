//! Source files, by trace and path.

use std::collections::HashSet;

use anyhow::Result;
use memtrace_model::api::SourceText;

use super::Catalogue;
use crate::service::hash;

impl Catalogue {
    pub async fn source_paths(&self, trace: String) -> Result<HashSet<String>> {
        let sql = "SELECT path FROM sources WHERE trace = $1";
        self.read(move |db| Ok(db.rows::<String>(sql, [trace])?.into_iter().collect())).await
    }

    pub async fn source(&self, trace: String, path: String) -> Result<Option<String>> {
        let sql = "SELECT text FROM sources JOIN source_texts USING (hash) WHERE trace = $1 AND path = $2";
        self.read(move |db| db.row(sql, (trace, path))).await
    }

    pub async fn add_source(&self, trace: String, SourceText { path, text }: SourceText) -> Result<()> {
        self.write(move |db| {
            let hash = hash(&[&text]);
            db.execute("INSERT INTO source_texts VALUES ($1, $2) ON CONFLICT DO NOTHING", (&hash, text))?;
            let sql = "INSERT INTO sources (path, hash, trace) SELECT $1, $2, id FROM traces WHERE id = $3
                       ON CONFLICT (trace, path) DO UPDATE SET hash = excluded.hash";
            db.execute(sql, (path, hash, trace)).map(drop)
        })
        .await
    }
}
