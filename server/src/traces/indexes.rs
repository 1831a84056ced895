//! The indexes of traces: storing new ones, and running queries on them within the memory budget.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, bail};
use memtrace_analysis::{Question, Trace};
use memtrace_model::api::Query;
use tempfile::NamedTempFile;
use tokio_util::bytes::Bytes;

use crate::error::RequestError;
use crate::queries::{Admitted, OpenIndexes, Output, QueryQueue, charge_to_budget};
use crate::runtime::blocking;
use crate::storage::catalogue::{IndexResult, Job, JobQueue, TraceTable};
use crate::storage::{BlobKey, FileStore};

pub struct IndexStore {
    traces: TraceTable,
    jobs: JobQueue,
    files: Arc<FileStore>,
    queue: Arc<QueryQueue>,
}

impl IndexStore {
    pub fn new(traces: TraceTable, jobs: JobQueue, files: Arc<FileStore>, queue: Arc<QueryQueue>) -> Self {
        Self { traces, jobs, files, queue }
    }

    /// Answers a question whose answer is small.
    pub async fn query<T: Send + 'static>(
        &self,
        id: &str,
        question: impl FnOnce(&Trace) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.admit(&[id]).await?.query(|indexes| question(&indexes[0].trace)).await
    }

    /// Makes the body of a reply, which counts against the budget until it has been sent.
    pub async fn reply<const N: usize>(
        &self,
        ids: [&str; N],
        encode: impl FnOnce([&Trace; N]) -> Result<Vec<u8>> + Send + 'static,
    ) -> Result<Bytes> {
        self.admit(&ids).await?.reply(|indexes| encode(std::array::from_fn(|position| &indexes[position].trace))).await
    }

    /// Like [`Self::reply`], but an answer that the index holds does not wait for it to be loaded.
    pub async fn answer(&self, id: &str, question: Question, query: Query) -> Result<Bytes> {
        // Whatever keeps it from being read, the query meets again or gets around.
        if Question::may_be_stored(&query)
            && let Ok(Some(answer)) = self.stored_answer(id, question, query.clone()).await
        {
            return Ok(answer);
        }
        self.reply([id], move |[trace]| Ok(trace.answer(question, &query)?)).await
    }

    async fn stored_answer(&self, id: &str, question: Question, query: Query) -> Result<Option<Bytes>> {
        let key = BlobKey::index(id, self.current_run(id).await?);
        let Some(file) = self.queue.file_with_answers(&key).await? else { return Ok(None) };
        let reservation = self.queue.admit_at_once().await;
        let answer = blocking(move || Ok(question.stored_answer(&file.path, &query)?)).await?;
        Ok(answer.map(|answer| charge_to_budget(answer, reservation)))
    }

    /// For output that can be far larger than its trace. It is written as it is read, and never stored.
    pub async fn stream(
        &self,
        id: &str,
        write: impl FnOnce(&Trace, &mut dyn Write) -> Result<()> + Send + 'static,
    ) -> Result<Output> {
        self.admit(&[id]).await?.stream(|indexes, out| write(&indexes[0].trace, out)).await
    }

    /// Opens each trace's latest index, which goes on serving while the trace is indexed again.
    async fn admit(&self, ids: &[&str]) -> Result<Admitted<OpenIndexes>> {
        let mut keys = self.current_keys(ids).await?;
        loop {
            let error = match self.queue.admit(&keys).await {
                Ok(admitted) => return Ok(admitted),
                Err(error) => error,
            };
            // A newer index may have replaced one meanwhile.
            let newest_keys = self.current_keys(ids).await?;
            if newest_keys == keys {
                return Err(error);
            }
            keys = newest_keys;
        }
    }

    async fn current_keys(&self, ids: &[&str]) -> Result<Vec<BlobKey>> {
        let mut keys = Vec::new();
        for id in ids {
            keys.push(BlobKey::index(id, self.current_run(id).await?));
        }
        Ok(keys)
    }

    async fn current_run(&self, id: &str) -> Result<i64> {
        if let Some(run) = self.traces.index_run(id).await? {
            return Ok(run);
        }
        bail!(RequestError::Conflict(match self.traces.get(id).await?.error {
            Some(error) => format!("the trace could not be read: {error}"),
            None => "the trace is not indexed yet; ask again when its status is ready".into(),
        }))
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
        self.queue.close(&key);
        self.files.remove(&key).await;
    }
}
