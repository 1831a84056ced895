//! Binaries and debug files, by project and module id.

use anyhow::{Result, bail};
use memtrace_binaries::{Detail, ElfFile, is_valid_id};
use memtrace_model::api::{SymbolKind, SymbolOffer};
use tempfile::NamedTempFile;

use super::blobs::is_missing;
use super::store::LocalFile;
use super::{Blob, Refusal, Service, blocking, new_id};

impl Service {
    /// Those that the project lacks, or has only in a poorer form.
    pub async fn wanted_symbols(&self, project: &str, offers: Vec<SymbolOffer>) -> Result<Vec<SymbolOffer>> {
        let mut wanted = Vec::new();
        for offer in offers.into_iter().filter(|offer| is_valid_id(&offer.id)) {
            let known = self.catalogue.symbol_file(project.into(), offer.id.clone(), offer.kind).await?;
            wanted.extend(known.is_none_or(|(_, detail)| detail < offer.detail).then_some(offer));
        }
        Ok(wanted)
    }

    pub async fn symbol_file(&self, project: &str, id: &str, kind: SymbolKind) -> Result<Option<LocalFile>> {
        let Some((name, _)) = self.catalogue.symbol_file(project.into(), id.into(), kind).await? else {
            return Ok(None);
        };
        match self.store.local_file(&Blob::symbols(&name)).await {
            // A better one has just replaced it.
            Err(error) if is_missing(&error) => Ok(None),
            file => file.map(Some),
        }
    }

    /// For the debuginfod protocol, to which an unstripped program is its own debug file.
    pub async fn symbol_blob(&self, project: &str, id: &str, kind: SymbolKind) -> Result<Option<Blob>> {
        let find = async |kind| self.catalogue.symbol_file(project.into(), id.into(), kind).await;
        let program = find(SymbolKind::Executable).await?;
        let best = match kind {
            SymbolKind::Executable => program,
            SymbolKind::Debuginfo => {
                let candidates =
                    program.filter(|(_, detail)| *detail == Detail::Dwarf as u8).into_iter().chain(find(kind).await?);
                candidates.max_by_key(|(_, detail)| *detail)
            }
        };
        Ok(best.map(|(name, _)| Blob::symbols(&name)))
    }

    /// Keeps the file if it is better than what the project has, and queues the traces that it improves.
    pub async fn add_symbols(
        &self,
        project: String,
        id: String,
        kind: SymbolKind,
        upload: NamedTempFile,
    ) -> Result<SymbolOffer> {
        let (path, program) =
            (upload.path().to_owned(), self.symbol_file(&project, &id, SymbolKind::Executable).await?);
        let offer = blocking(move || {
            let file = ElfFile::open(&path).map_err(|error| Refusal::Unusable(format!("the upload is {error}")))?;
            let program = program.as_ref().and_then(|file| ElfFile::open(&file.path).ok());
            let is_linked = || kind == SymbolKind::Debuginfo && program.is_some_and(|it| file.is_debug_file_of(&it));
            let real_id = file.id()?;
            if real_id != id && !is_linked() {
                bail!(Refusal::Unusable(format!("the file is another build: its id is {real_id}, not {id}")));
            }
            if kind == SymbolKind::Executable && !file.has_code {
                bail!(Refusal::Unusable("the file has no code; send it as debuginfo".into()));
            }
            Ok(SymbolOffer { id, kind, detail: file.detail as u8 })
        })
        .await?;

        let (name, _filing) = (new_id(), self.filing.read().await);
        self.store.keep(upload, &Blob::symbols(&name)).await?;
        if let Some(unused) = self.catalogue.add_symbol_file(project, offer.clone(), name).await? {
            self.store.remove(&Blob::symbols(&unused)).await;
        }
        self.has_jobs.notify_one();
        Ok(offer)
    }
}
