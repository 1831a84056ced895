//! Keeps the best file for each project, module id and kind.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use memtrace_binaries::{ElfFile, SymbolDetail, is_valid_id};
use memtrace_model::api::{SymbolKind, SymbolOffer, SymbolReceipt};
use object_store::GetResult;
use tempfile::NamedTempFile;

use super::checker::{CheckResult, Checker};
use crate::error::RequestError;
use crate::ids::random_id;
use crate::runtime::blocking;
use crate::storage::catalogue::{JobQueue, StoredSymbolFile, SymbolFileTable};
use crate::storage::{BlobKey, FileStore, LocalFile, is_not_found};

/// Checks by its headers that the file at `path` is what it was sent as. A debug file without a build id is accepted if
/// the module's `executable` has a debug link to it.
fn identify(path: &Path, id: &str, kind: SymbolKind, executable: Option<LocalFile>) -> Result<ElfFile> {
    let file = ElfFile::open(path).map_err(|error| RequestError::Unprocessable(format!("the upload is {error}")))?;
    if kind == SymbolKind::Dwo {
        ensure!(file.is_split_dwarf, RequestError::Unprocessable("the upload is no .dwo or .dwp file".into()));
        return Ok(file);
    }
    let is_linked = || {
        let executable = executable.as_ref().and_then(|executable| ElfFile::open(&executable.path).ok());
        kind == SymbolKind::Debuginfo && executable.is_some_and(|executable| file.is_debug_file_of(&executable))
    };
    let real_id = file.id()?;
    ensure!(
        real_id == id || is_linked(),
        RequestError::Unprocessable(format!("the file is another build: its id is {real_id}, not {id}"))
    );
    ensure!(
        kind != SymbolKind::Executable || file.has_code,
        RequestError::Unprocessable("the file has no code; send it as debuginfo".into())
    );
    Ok(file)
}

/// The ids of all units in a `.dwo` or `.dwp` file, which must have the unit that it was sent for.
fn split_unit_ids(id: &str, checked: CheckResult) -> Result<Vec<String>, RequestError> {
    if let Some(damage) = checked.damage {
        return Err(RequestError::Unprocessable(format!("the file is damaged ({damage}); send a good copy")));
    }
    if !checked.unit_ids.iter().any(|unit| unit == id) {
        return Err(RequestError::Unprocessable(format!("the file is another build: it has no unit {id}")));
    }
    Ok(checked.unit_ids)
}

fn detail_if_damaged(file: &ElfFile) -> SymbolDetail {
    if file.has_symbol_table { SymbolDetail::SymbolTable } else { SymbolDetail::Exports }
}

pub struct SymbolStore {
    table: SymbolFileTable,
    jobs: JobQueue,
    files: Arc<FileStore>,
    checker: Checker,
}

impl SymbolStore {
    pub fn new(table: SymbolFileTable, jobs: JobQueue, files: Arc<FileStore>, checker: Checker) -> Self {
        Self { table, jobs, files, checker }
    }

    /// The offers that the project lacks, or has only in a poorer form.
    pub async fn wanted(&self, project: &str, offers: Vec<SymbolOffer>) -> Result<Vec<SymbolOffer>> {
        let mut wanted = Vec::new();
        for offer in offers.into_iter().filter(|offer| is_valid_id(&offer.id)) {
            let stored = self.table.find(project, &offer.id, offer.kind).await?;
            if stored.is_none_or(|stored| stored.detail < offer.detail) {
                wanted.push(offer);
            }
        }
        Ok(wanted)
    }

    /// Whether the project has such a file, and no debuginfod server need be asked for a better one.
    pub(super) async fn has_enough(&self, project: &str, id: &str, kind: SymbolKind) -> Result<bool> {
        let stored = self.table.find(project, id, kind).await?;
        Ok(stored.is_some_and(|stored| kind == SymbolKind::Executable || stored.has_dwarf()))
    }

    pub async fn local_file(&self, project: &str, id: &str, kind: SymbolKind) -> Result<Option<LocalFile>> {
        let Some(stored) = self.table.find(project, id, kind).await? else { return Ok(None) };
        match self.files.local_file(&stored.key()).await {
            // A better file has just replaced it.
            Err(error) if is_not_found(&error) => Ok(None),
            file => file.map(Some),
        }
    }

    /// The file's content for the debuginfod protocol, to which an unstripped executable is its own debug file.
    pub async fn download(&self, project: &str, id: &str, kind: SymbolKind) -> Result<Option<GetResult>> {
        let mut best = self.table.find(project, id, kind).await?;
        if kind == SymbolKind::Debuginfo && !best.as_ref().is_some_and(StoredSymbolFile::has_dwarf) {
            let executable = self.table.find(project, id, SymbolKind::Executable).await?;
            best = executable.filter(StoredSymbolFile::has_dwarf).or(best);
        }
        let Some(best) = best else { return Ok(None) };
        Ok(Some(self.files.blobs().get(&best.key()).await?))
    }

    /// For a module that gave a trace no lines: lowers the rank of its files with DWARF if they are damaged, so that a
    /// good copy is wanted. They may have been stored by a release that did not check uploads.
    pub async fn check_again(&self, project: &str, id: &str) -> Result<()> {
        for kind in [SymbolKind::Executable, SymbolKind::Debuginfo] {
            let Some(stored) = self.table.find(project, id, kind).await?.filter(StoredSymbolFile::has_dwarf) else {
                continue;
            };
            let local = self.files.local_file(&stored.key()).await?;
            let path = local.path.clone();
            let file = blocking(move || Ok(ElfFile::open(&path)?)).await?;
            if self.checker.check(&file).await?.damage.is_some() {
                self.table.set_detail(&stored, detail_if_damaged(&file) as u8).await?;
            }
        }
        Ok(())
    }

    /// Keeps the file if it is better than what the project has, and queues the traces that it improves. A damaged
    /// binary is kept for its code and its symbols, but ranks as if it had no debug information.
    pub async fn add(&self, project: &str, id: &str, kind: SymbolKind, draft: NamedTempFile) -> Result<SymbolReceipt> {
        let executable = self.local_file(project, id, SymbolKind::Executable).await?;
        let path = draft.path().to_owned();
        let claimed_id = id.to_owned();
        let file = blocking(move || identify(&path, &claimed_id, kind, executable)).await?;
        let checked = self.checker.check(&file).await?;
        let damage = checked.damage.clone();
        let detail = match damage {
            None if kind == SymbolKind::Dwo => SymbolDetail::Dwarf,
            None => file.detail,
            Some(_) => detail_if_damaged(&file),
        } as u8;
        let ids = if kind == SymbolKind::Dwo { split_unit_ids(id, checked)? } else { vec![id.to_owned()] };
        let offers = ids.into_iter().map(|id| SymbolOffer { id, kind, detail }).collect();

        let key = BlobKey::symbol_file(&random_id());
        let _no_cleanup = self.files.block_cleanup().await;
        self.files.persist(draft, &key).await?;
        if let Some(unused) = self.table.add(project, offers, key).await? {
            self.files.remove(&unused).await;
        }
        self.jobs.wake_worker();
        Ok(SymbolReceipt { id: id.into(), kind, detail, damage })
    }
}
