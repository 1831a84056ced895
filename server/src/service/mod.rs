//! The server without HTTP: what it stores, and the jobs that index it.

mod backup;
mod catalogue;
mod fetcher;
mod index_job;
mod indexes;
mod intake;
mod settings;
mod store;
mod symbols;
mod trend;
mod upkeep;
mod workers;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use memtrace_ingest::{Input, Trace};
use memtrace_model::api::{self, Status};
use memtrace_model::summary::Summary;
use memtrace_model::team::Retention;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::sync::{Notify, RwLock};

pub use backup::copy_data;
pub use catalogue::{Catalogue, Filing, ListFilter};
pub use index_job::run as run_index_job;
pub use intake::Received;
pub use settings::{Settings, parse_duration};
pub use store::{Blob, Store};
pub use trend::function_metric;

/// A request that cannot be met, through no fault of the server.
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
}

pub struct Service {
    pub catalogue: Catalogue,
    pub store: Store,
    pub settings: Settings,
    pub parts: intake::Parts,
    indexes: indexes::Cache,
    fetcher: fetcher::Fetcher,
    has_jobs: Notify,
    needs_upkeep: Notify,
    /// Held between storing a blob and entering it in the catalogue, in which time the clean-up would take it away.
    filing: RwLock<()>,
    /// By trace: the share of its file that has been read.
    progress: Mutex<HashMap<String, f32>>,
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

/// Traces hold command lines and paths, which are not for every user of the machine.
pub fn create_private(folder: &Path) -> Result<()> {
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .with_context(|| format!("cannot create {}", folder.display()))
}

/// Also for the commands that work beside a server.
pub fn open_catalogue(folder: &Path) -> Result<Catalogue> {
    create_private(folder)?;
    // With a new catalogue, the clean-up would remove them all.
    let has_traces = folder.join("blobs/traces").read_dir().is_ok_and(|mut entries| entries.next().is_some());
    ensure!(
        !has_traces || folder.join(catalogue::FILE).exists(),
        "it has traces but no {}; restore that",
        catalogue::FILE
    );
    Catalogue::open(folder)
}

impl Filing {
    fn fingerprint(&self, sha256: &str) -> String {
        let labels = self.labels.iter().flat_map(|(key, value)| [key.as_str(), value]);
        hash(&[sha256, &self.project].into_iter().chain(labels).collect::<Vec<_>>())
    }
}

async fn lock(folder: &Path) -> Result<File> {
    let file = File::create(folder.join("lock"))?;
    // A server that was just killed takes a moment to let go.
    for _ in 0..40 {
        if file.try_lock().is_ok() {
            return Ok(file);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    bail!("another memtrace server is using it")
}

impl Service {
    pub async fn open(folder: &Path, settings: Settings) -> Result<Arc<Self>> {
        let open = async {
            create_private(folder)?;
            let _lock = lock(folder).await?;
            let (catalogue, store, parts) =
                (open_catalogue(folder)?, Store::open(folder)?, intake::Parts::open(folder)?);
            catalogue.requeue_unfinished().await?;
            let (indexes, fetcher, has_jobs, needs_upkeep, filing, progress) = Default::default();
            anyhow::Ok(Arc::new(Self {
                catalogue,
                store,
                settings,
                parts,
                indexes,
                fetcher,
                has_jobs,
                needs_upkeep,
                filing,
                progress,
                _lock,
            }))
        };
        open.await
            .with_context(|| format!("cannot use the data folder {} (choose another with --data)", folder.display()))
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
        let job = self.catalogue.claim_job().await?.context("the job was taken")?;
        self.publish(&job, index, catalogue::Indexed { summary, functions: Default::default() }).await?;
        Ok(id)
    }

    pub async fn describe(&self, id: &str) -> Result<api::Trace> {
        let mut trace = self.catalogue.trace(id.into()).await?.ok_or_else(|| Refusal::NoSuchTrace(id.into()))?;
        if trace.status == Status::Indexing {
            trace.progress = self.progress.lock().ok().and_then(|progress| progress.get(id).copied());
        }
        Ok(trace)
    }

    /// The trace's latest index, which goes on serving while new symbols are worked in.
    pub async fn indexed(&self, id: &str) -> Result<Arc<Trace>> {
        let Some(run) = self.catalogue.index_run(id.into()).await? else {
            bail!(Refusal::Conflict(match self.describe(id).await?.error {
                Some(error) => format!("the trace could not be read: {error}"),
                None => "the trace is not indexed yet; ask again when its status is ready".into(),
            }));
        };
        self.indexes.open(self.store.local_path(&Blob::index(id, run))?).await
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
        self.store.local_path(&blob).iter().for_each(|path| self.indexes.forget(path));
        self.store.remove(&blob).await;
    }
}
