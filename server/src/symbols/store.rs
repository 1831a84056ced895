//! Keeps the best file for each project, module id and kind.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use memtrace_binaries::{ElfFile, is_valid_id};
use memtrace_model::api::{SymbolKind, SymbolOffer};
use object_store::GetResult;
use tempfile::NamedTempFile;

use crate::error::ServiceError;
use crate::ids::random_id;
use crate::runtime::blocking;
use crate::storage::catalogue::{JobQueue, StoredSymbolFile, SymbolFileTable};
use crate::storage::{BlobKey, FileStore, LocalFile, is_not_found};

/// Checks that the file at `path` is what it was sent as, and says how much it holds. A debug file without a build id
/// is accepted if the module's `executable` has a debug link to it.
fn inspect(path: &Path, id: String, kind: SymbolKind, executable: Option<LocalFile>) -> Result<SymbolOffer> {
    let file = ElfFile::open(path).map_err(|error| ServiceError::Unprocessable(format!("the upload is {error}")))?;
    let is_linked = || {
        let executable = executable.as_ref().and_then(|executable| ElfFile::open(&executable.path).ok());
        kind == SymbolKind::Debuginfo && executable.is_some_and(|executable| file.is_debug_file_of(&executable))
    };
    let real_id = file.id()?;
    ensure!(
        real_id == id || is_linked(),
        ServiceError::Unprocessable(format!("the file is another build: its id is {real_id}, not {id}"))
    );
    ensure!(
        kind != SymbolKind::Executable || file.has_code,
        ServiceError::Unprocessable("the file has no code; send it as debuginfo".into())
    );
    Ok(SymbolOffer { id, kind, detail: file.detail as u8 })
}

pub struct SymbolStore {
    table: SymbolFileTable,
    jobs: JobQueue,
    files: Arc<FileStore>,
}

impl SymbolStore {
    pub fn new(table: SymbolFileTable, jobs: JobQueue, files: Arc<FileStore>) -> Self {
        Self { table, jobs, files }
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

    /// Keeps the file if it is better than what the project has, and queues the traces that it improves.
    pub async fn add(&self, project: &str, id: &str, kind: SymbolKind, draft: NamedTempFile) -> Result<SymbolOffer> {
        let executable = self.local_file(project, id, SymbolKind::Executable).await?;
        let path = draft.path().to_owned();
        let id = id.to_owned();
        let offer = blocking(move || inspect(&path, id, kind, executable)).await?;

        let key = BlobKey::symbol_file(&random_id());
        let _no_cleanup = self.files.block_cleanup().await;
        self.files.persist(draft, &key).await?;
        if let Some(unused) = self.table.add(project, offer.clone(), key).await? {
            self.files.remove(&unused).await;
        }
        self.jobs.wake_worker();
        Ok(offer)
    }
}
