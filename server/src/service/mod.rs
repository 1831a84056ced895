//! The server without HTTP: what it stores, and the jobs that index it.

mod blobs;
mod catalogue;
mod database;
mod fetcher;
mod index_job;
mod indexes;
mod intake;
mod parts;
mod recent;
mod segments;
mod settings;
mod storage;
mod store;
mod supervisor;
mod symbols;
mod traces;
mod transfer;
mod trend;
mod upkeep;
mod workers;

use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use memtrace_analysis::Trace;
use sha2::{Digest, Sha256};
use tokio::sync::{Notify, RwLock, watch};

pub use blobs::Blob;
pub use catalogue::{Catalogue, Filing, ListFilter, MAX_KEY_LENGTH};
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
    parts: parts::Parts,
    indexes: recent::Recent<Arc<Trace>>,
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

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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

impl Service {
    pub async fn open(storage: &Storage, settings: Settings) -> Result<Arc<Self>> {
        let open = async {
            let _lock = storage.lock("each needs a --data folder of its own").await?;
            let (catalogue, blobs) = (storage.catalogue().await?, storage.blobs()?);
            storage::pair(storage, &catalogue, &blobs).await?;
            let (store, parts) =
                (Store::open(&storage.data, blobs, settings.cache_size)?, parts::Parts::open(&storage.data)?);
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
}
