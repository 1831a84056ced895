//! Symbol files, and the modules that traces ask for.

use std::collections::BTreeMap;

use anyhow::Result;
use memtrace_model::api::{SymbolKind, SymbolOffer};
use memtrace_model::summary::SymbolStatus;
use memtrace_model::team::ModuleReport;

use super::{Catalogue, Db, MAX_KEY_LENGTH, now_us};

fn find_symbol_file(db: &Db, project: &str, id: &str, kind: SymbolKind) -> Result<Option<(String, u8)>> {
    let sql = "SELECT blob, detail FROM symbol_files WHERE project = $1 AND module = $2 AND kind = $3";
    db.row(sql, (project, id, kind.name()))
}

impl Catalogue {
    /// Notes that a trace uses a module, and returns the module's id: the given one, or the one uploaded for its path.
    pub async fn note_module(&self, trace: String, id: Option<String>, path: String) -> Result<Option<String>> {
        self.write(move |db| {
            let by_path = "SELECT module FROM module_paths WHERE trace = $1 AND path = $2";
            let id = id.or(db.row(by_path, (&trace, &path))?).filter(|id| id.len() <= MAX_KEY_LENGTH);
            let sql = "INSERT INTO trace_modules (module, path, trace) SELECT $1, $2, id FROM traces WHERE id = $3
                       ON CONFLICT (trace, module) DO UPDATE SET path = excluded.path";
            id.as_ref().map(|id| db.execute(sql, (id, path, trace))).transpose()?;
            Ok(id)
        })
        .await
    }

    /// The blob's name and its detail.
    pub async fn symbol_file(&self, project: String, id: String, kind: SymbolKind) -> Result<Option<(String, u8)>> {
        self.read(move |db| find_symbol_file(db, &project, &id, kind)).await
    }

    /// Returns the blob that is now unused: the poorer of the new one and the old one.
    pub async fn add_symbol_file(&self, project: String, file: SymbolOffer, blob: String) -> Result<Option<String>> {
        self.write(move |db| {
            let old = find_symbol_file(db, &project, &file.id, file.kind)?;
            if old.as_ref().is_some_and(|(_, detail)| *detail >= file.detail) {
                return Ok(Some(blob));
            }
            let sql = "INSERT INTO symbol_files VALUES ($1, $2, $3, $4, $5, $6)
                       ON CONFLICT (project, module, kind) DO UPDATE
                       SET detail = excluded.detail, blob = excluded.blob, uploaded_us = excluded.uploaded_us";
            db.execute(sql, (&project, &file.id, file.kind.name(), file.detail, blob, now_us()))?;
            let sql = "UPDATE traces SET status = 'queued'
                       WHERE project = $1 AND id IN (SELECT trace FROM trace_modules WHERE module = $2)";
            db.execute(sql, (project, file.id))?;
            Ok(old.map(|(blob, _)| blob))
        })
        .await
    }

    pub async fn projects_with_module(&self, id: String) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT project FROM symbol_files WHERE module = $1";
        self.read(move |db| db.rows(sql, [id])).await
    }

    /// By project and id.
    pub async fn modules(&self, project: Option<String>) -> Result<Vec<ModuleReport>> {
        self.read(move |db| {
            let mut all = BTreeMap::new();
            let new = |(project, id): &(String, String)| {
                let (project, id) = (project.clone(), id.clone());
                ModuleReport { project, id, path: None, traces: 0, symbols: SymbolStatus::Missing, files: Vec::new() }
            };
            let sql = "SELECT project, module, max(path), count(*) FROM trace_modules JOIN traces ON traces.id = trace
                       WHERE project = coalesce($1, project) AND module <> '' GROUP BY project, module";
            for (project, id, path, traces) in db.rows(sql, [&project])? {
                let module = all.entry((project, id)).or_insert_with_key(new);
                (module.path, module.traces) = (path, traces);
            }
            let sql = "SELECT project, module, kind, detail FROM symbol_files WHERE project = coalesce($1, project)";
            for (project, id, kind, detail) in db.rows::<(_, _, _, usize)>(sql, [&project])? {
                let module = all.entry((project, id)).or_insert_with_key(new);
                module.files.push(kind);
                module.symbols = module
                    .symbols
                    .max([SymbolStatus::Exports, SymbolStatus::Names, SymbolStatus::Lines][detail.min(2)]);
            }
            Ok(all.into_values().collect())
        })
        .await
    }
}
