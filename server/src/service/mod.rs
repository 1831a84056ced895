//! The server without HTTP: what it stores, and the jobs that index it.

mod catalogue;
mod index_job;
mod indexes;
mod store;
mod symbols;
mod workers;

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use memtrace_ingest::{Input, Trace};
use memtrace_model::api::{self, Status};
use memtrace_model::summary::Summary;
use memtrace_model::units::{parse_size, parse_time};
use tempfile::NamedTempFile;
use tokio::sync::Notify;

pub use catalogue::{Catalogue, Filing, ListFilter};
pub use index_job::run as run_index_job;
pub use store::{Blob, Store};

#[derive(clap::Parser, Clone, Copy)]
pub struct Limits {
    /// The largest upload
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "20GB")]
    pub max_upload: u64,
    /// The most memory that indexing one trace may take
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "8GB")]
    index_memory: u64,
    /// The longest that indexing one trace may take
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "60min")]
    index_time: u64,
}

impl Default for Limits {
    fn default() -> Self {
        clap::Parser::parse_from([""])
    }
}

/// A request that cannot be met, through no fault of the server.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no trace {0:?}; it may have been deleted")]
    NoSuchTrace(String),
    #[error("{0}")]
    NotReady(String),
    #[error("{0}")]
    Unusable(String),
}

pub struct Service {
    pub catalogue: Catalogue,
    pub store: Store,
    pub limits: Limits,
    indexes: indexes::Cache,
    has_jobs: Notify,
    /// By trace: the share of its file that has been read.
    progress: Mutex<HashMap<String, f32>>,
    _lock: File,
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Unguessable, since a link is all that it takes to see a trace.
fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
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
    pub async fn open(folder: &Path, limits: Limits) -> Result<Arc<Self>> {
        let open = async {
            std::fs::create_dir_all(folder)?;
            let _lock = lock(folder).await?;
            let (catalogue, store) = (Catalogue::open(&folder.join("catalogue.sqlite"))?, Store::open(folder)?);
            catalogue.requeue_unfinished().await?;
            let (indexes, has_jobs, progress) = Default::default();
            anyhow::Ok(Arc::new(Self { catalogue, store, limits, indexes, has_jobs, progress, _lock }))
        };
        open.await
            .with_context(|| format!("cannot use the data folder {} (choose another with --data)", folder.display()))
    }

    /// Returns the trace's id once its bytes and its job are durable.
    pub async fn add_trace(&self, upload: NamedTempFile, filing: Filing) -> Result<String> {
        let file = upload.reopen()?;
        let size = file.metadata()?.len();
        blocking(move || match memtrace_ingest::recognise(Input::from_file(file)?) {
            Err(memtrace_ingest::Error::Input(cause)) => {
                bail!(Refusal::Unusable(format!("the upload is not a trace: {cause}")))
            }
            other => Ok(other?),
        })
        .await?;
        let id = new_id();
        self.store.keep(upload, &Blob::trace(&id)).await?;
        self.catalogue.add_trace(id.clone(), size, filing).await?;
        self.has_jobs.notify_one();
        Ok(id)
    }

    /// Takes in a local file that is indexed already, before the workers start.
    pub async fn adopt(&self, file: &Path, index: NamedTempFile, summary: Summary) -> Result<String> {
        let id = new_id();
        self.store.link(file, &Blob::trace(&id))?;
        self.catalogue
            .add_trace(id.clone(), file.metadata()?.len(), Filing { project: "local".into(), ..Filing::default() })
            .await?;
        let job = self.catalogue.claim_job().await?.context("the job was taken")?;
        self.publish(&job, index, summary).await?;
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
            bail!(Refusal::NotReady(match self.describe(id).await?.error {
                Some(error) => format!("the trace could not be read: {error}"),
                None => "the trace is not indexed yet; ask again when its status is ready".into(),
            }));
        };
        self.indexes.open(self.store.local_path(&Blob::index(id, run))?).await
    }

    pub async fn delete_trace(&self, id: &str) -> Result<()> {
        let index_run = self.catalogue.delete_trace(id.into()).await?.ok_or_else(|| Refusal::NoSuchTrace(id.into()))?;
        self.store.remove(&Blob::trace(id)).await;
        if let Some(run) = index_run {
            self.remove_index(id, run).await;
        }
        Ok(())
    }

    async fn remove_index(&self, id: &str, run: i64) {
        let blob = Blob::index(id, run);
        self.store.local_path(&blob).iter().for_each(|path| self.indexes.forget(path));
        self.store.remove(&blob).await;
    }
}
