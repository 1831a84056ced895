//! The server without HTTP: what it stores, and the jobs that index it.

mod blobs;
mod catalogue;
mod database;
mod fetcher;
mod index_job;
mod indexes;
mod intake;
mod segments;
mod settings;
mod storage;
mod store;
mod supervisor;
mod symbols;
mod transfer;
mod trend;
mod upkeep;
mod workers;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use memtrace_ingest::{Input, Trace};
use memtrace_model::api;
use memtrace_model::summary::Summary;
use memtrace_model::team::Retention;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::sync::{Notify, RwLock, watch};

pub use blobs::Blob;
pub use catalogue::{Catalogue, Filing, LONGEST_KEY, ListFilter};
pub use index_job::run as run_index_job;
pub use intake::Received;
pub use settings::{Settings, parse_duration};
pub use storage::Storage;
pub use store::Store;
pub use transfer::{Scope, transfer};
pub use trend::function_metric;

/// A request that cannot be met, through no fault of this program.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no trace {0:?}; it may have been deleted")]
    NoSuchTrace(String),
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Invalid(String),
    /// It may work later, or after another request.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Unusable(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0} traces are waiting to be indexed, which is the server's --max-queue; try again shortly")]
    Busy(u64),
    /// The database or the store.
    #[error("{0}")]
    Unavailable(String),
}

pub struct Service {
    pub catalogue: Catalogue,
    pub store: Store,
    pub settings: Settings,
    parts: intake::Parts,
    indexes: indexes::Cache,
    fetcher: fetcher::Fetcher,
    has_jobs: Notify,
    needs_upkeep: Notify,
    /// Held between storing a blob and entering it in the catalogue, in which time the clean-up would take it away.
    filing: RwLock<()>,
    stopping: watch::Sender<bool>,
    _lock: File,
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// 122 random bits.
fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

pub fn hash(parts: &[&str]) -> String {
    let add = |hasher: Sha256, part: &&str| hasher.chain_update((part.len() as u64).to_le_bytes()).chain_update(part);
    hex::encode(parts.iter().fold(Sha256::new(), add).finalize())
}

pub fn check_name(what: &str, name: &str) -> Result<()> {
    let is_valid = (1..=200).contains(&name.chars().count()) && !name.contains(char::is_control);
    ensure!(is_valid, Refusal::Invalid(format!("a {what}'s name is 1 to 200 printable characters")));
    Ok(())
}

impl Filing {
    fn fingerprint(&self, sha256: &str) -> String {
        let labels = self.labels.iter().flat_map(|(key, value)| [key.as_str(), value]);
        hash(&[sha256, &self.project].into_iter().chain(labels).collect::<Vec<_>>())
    }
}

impl Service {
    pub async fn open(storage: &Storage, settings: Settings) -> Result<Arc<Self>> {
        let open = async {
            let _lock = storage.lock().await?;
            let (catalogue, blobs) = (storage.catalogue().await?, storage.blobs()?);
            storage::pair(storage, &catalogue, &blobs).await?;
            let (store, parts) =
                (Store::open(&storage.data, blobs, settings.cache_size)?, intake::Parts::open(&storage.data)?);
            catalogue.requeue_unfinished().await?;
            let (indexes, fetcher, has_jobs, needs_upkeep, filing, stopping) = Default::default();
            let service = Self {
                catalogue,
                store,
                settings,
                parts,
                indexes,
                fetcher,
                has_jobs,
                needs_upkeep,
                filing,
                stopping,
                _lock,
            };
            anyhow::Ok(Arc::new(service))
        };
        let remedy = if storage.is_local() { " (choose another data folder with --data)" } else { "" };
        open.await.with_context(|| format!("cannot use {storage}{remedy}"))
    }

    pub async fn check_queue(&self) -> Result<()> {
        let length = self.catalogue.queue_length().await?;
        ensure!(length < self.settings.max_queue, Refusal::Busy(length));
        Ok(())
    }

    /// The trace that an earlier upload of the same file made, whose answer may have been lost.
    pub async fn known_trace(&self, sha256: &str, filing: &Filing) -> Result<Option<String>> {
        self.catalogue.with_fingerprint(filing.fingerprint(sha256)).await
    }

    /// Returns the trace's id once its bytes and its job are durable.
    pub async fn add_trace(&self, Received { file: upload, sha256 }: Received, filing: Filing) -> Result<String> {
        let file = upload.reopen()?;
        let size = file.metadata()?.len();
        blocking(move || match memtrace_ingest::recognise(Input::from_file(file)?) {
            Err(memtrace_ingest::Error::Input(cause)) => {
                bail!(Refusal::Unusable(format!("the upload is not a trace: {cause}")))
            }
            other => Ok(other?),
        })
        .await?;
        let (new, _filing) = (new_id(), self.filing.read().await);
        self.store.keep(upload, &Blob::trace(&new)).await?;
        let id = self.catalogue.add_trace(new.clone(), Some(filing.fingerprint(&sha256)), size, filing).await?;
        if id != new {
            self.store.remove(&Blob::trace(&new)).await;
        }
        self.has_jobs.notify_one();
        Ok(id)
    }

    /// Takes in a local file that is indexed already, before the workers start.
    pub async fn adopt(&self, file: &Path, index: NamedTempFile, summary: Summary) -> Result<String> {
        let id = new_id();
        self.store.link(file, &Blob::trace(&id))?;
        self.catalogue
            .add_trace(
                id.clone(),
                None,
                file.metadata()?.len(),
                Filing { project: "local".into(), ..Filing::default() },
            )
            .await?;
        let job = self.catalogue.claim_job(self.settings.lease_time).await?.context("the job was taken")?;
        self.publish(&job, index, catalogue::Indexed { summary, functions: Default::default() }).await?;
        Ok(id)
    }

    pub async fn describe(&self, id: &str) -> Result<api::Trace> {
        Ok(self.catalogue.trace(id.into()).await?.ok_or_else(|| Refusal::NoSuchTrace(id.into()))?)
    }

    /// The trace's latest index, which goes on serving while new symbols are worked in.
    pub async fn indexed(&self, id: &str) -> Result<Arc<Trace>> {
        let mut failed = None;
        loop {
            let Some(run) = self.catalogue.index_run(id.into()).await? else {
                bail!(Refusal::Conflict(match self.describe(id).await?.error {
                    Some(error) => format!("the trace could not be read: {error}"),
                    None => "the trace is not indexed yet; ask again when its status is ready".into(),
                }));
            };
            // A newer index may have replaced it meanwhile.
            if let Some((_, error)) = failed.filter(|(tried, _)| *tried == run) {
                return Err(error);
            }
            match self.indexes.open(&self.store, &Blob::index(id, run)).await {
                Ok(trace) => return Ok(trace),
                Err(error) => failed = Some((run, error)),
            }
        }
    }

    pub async fn reindex(&self, id: &str) -> Result<()> {
        self.catalogue.requeue(id.into()).await.inspect(|()| self.has_jobs.notify_one())
    }

    pub async fn set_retention(&self, retention: Retention) -> Result<()> {
        let is_valid = retention.max_age_days.is_none_or(|days| (1..=36_500).contains(&days))
            && retention.max_bytes.is_none_or(|bytes| (1..1 << 53).contains(&bytes));
        ensure!(
            is_valid,
            Refusal::Invalid("a limit is 1 to 36,500 days or at least 1 byte; null keeps everything".into())
        );
        self.catalogue.set_retention(retention).await.inspect(|()| self.needs_upkeep.notify_one())
    }

    /// Returns whether it did.
    pub async fn delete_trace(&self, id: &str, even_if_pinned: bool) -> Result<bool> {
        let Some(index_run) = self.catalogue.delete_trace(id.into(), even_if_pinned).await? else { return Ok(false) };
        self.store.remove(&Blob::trace(id)).await;
        if let Some(run) = index_run {
            self.remove_index(id, run).await;
        }
        Ok(true)
    }

    async fn remove_index(&self, id: &str, run: i64) {
        let blob = Blob::index(id, run);
        self.indexes.forget(&blob);
        self.store.remove(&blob).await;
    }
}
