//! The indexes of traces: storing new ones, and keeping those that are in use open.

use std::sync::Arc;

use anyhow::{Result, bail};
use memtrace_analysis::Trace;
use tempfile::NamedTempFile;

use crate::error::ServiceError;
use crate::runtime::blocking;
use crate::storage::catalogue::{IndexResult, Job, JobQueue, TraceTable};
use crate::storage::{BlobCache, BlobKey, FileStore, Weighted};

const CACHE_BYTES: u64 = 1 << 30;
/// At most 32 indexes are open, since each also takes a descriptor and a file on the disk.
const MIN_WEIGHT: u64 = CACHE_BYTES / 32;

pub struct IndexStore {
    traces: TraceTable,
    jobs: JobQueue,
    files: Arc<FileStore>,
    cache: BlobCache<Arc<Trace>>,
}

impl IndexStore {
    pub fn new(traces: TraceTable, jobs: JobQueue, files: Arc<FileStore>) -> Self {
        Self { traces, jobs, files, cache: BlobCache::new(CACHE_BYTES) }
    }

    /// The trace's latest index, which goes on serving while the trace is indexed again.
    pub async fn open(&self, id: &str) -> Result<Arc<Trace>> {
        let mut run = self.current_run(id).await?;
        loop {
            let error = match self.load(&BlobKey::index(id, run)).await {
                Ok(trace) => return Ok(trace),
                Err(error) => error,
            };
            // A newer index may have replaced it meanwhile.
            let newest_run = self.current_run(id).await?;
            if newest_run == run {
                return Err(error);
            }
            run = newest_run;
        }
    }

    /// Answers a question from the trace's index, on a thread that may block.
    pub async fn query<T: Send + 'static>(
        &self,
        id: &str,
        question: impl FnOnce(&Trace) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let trace = self.open(id).await?;
        blocking(move || question(&trace)).await
    }

    async fn current_run(&self, id: &str) -> Result<i64> {
        if let Some(run) = self.traces.index_run(id).await? {
            return Ok(run);
        }
        bail!(ServiceError::Conflict(match self.traces.get(id).await?.error {
            Some(error) => format!("the trace could not be read: {error}"),
            None => "the trace is not indexed yet; ask again when its status is ready".into(),
        }))
    }

    async fn load(&self, key: &BlobKey) -> Result<Arc<Trace>> {
        let open = async {
            let file = self.files.local_file(key).await?;
            let path = file.path.clone();
            let trace = blocking(move || Ok(Trace::open_index(&path)?)).await?;
            // Even the largest index is kept, or each request would have to open it again.
            let weight = (trace.memory_bytes() as u64).clamp(MIN_WEIGHT, CACHE_BYTES);
            anyhow::Ok(Weighted { value: Arc::new(trace), weight })
        };
        self.cache.get_or_load(key, open).await
    }

    /// Makes the index the trace's current one, unless the trace was deleted or queued again meanwhile.
    pub async fn publish(&self, job: &Job, index: NamedTempFile, result: IndexResult) -> Result<()> {
        let size = index.as_file().metadata()?.len();
        let _no_cleanup = self.files.block_cleanup().await;
        self.files.persist(index, &BlobKey::index(&job.trace_id, job.run)).await?;
        let unused_run = self.jobs.finish(job, result, size).await?;
        if unused_run != Some(job.run) {
            tracing::info!(trace = job.trace_id, "indexed");
        }
        if let Some(run) = unused_run {
            self.remove(&job.trace_id, run).await;
        }
        Ok(())
    }

    pub(super) async fn remove(&self, id: &str, run: i64) {
        let key = BlobKey::index(id, run);
        self.cache.remove(&key);
        self.files.remove(&key).await;
    }
}
