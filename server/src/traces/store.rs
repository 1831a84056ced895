//! Adds and deletes traces, keeping the catalogue and the blobs in step.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use memtrace_analysis::Input;
use memtrace_model::units::bytes;
use object_store::GetResult;
use tempfile::NamedTempFile;

use super::indexes::IndexStore;
use super::reserve::DiskReserve;
use crate::error::RequestError;
use crate::ids::{hash, random_id};
use crate::runtime::blocking;
use crate::storage::catalogue::{IndexResult, JobQueue, RetentionTable, TraceMetadata, TraceTable};
use crate::storage::{BlobKey, FileStore};
use crate::uploads::{ReceivedFile, ResumableUploads, UploadId};

/// The same bytes with the same project and labels are the same trace.
fn fingerprint(sha256: &str, metadata: &TraceMetadata) -> String {
    let mut texts = vec![sha256, &metadata.project];
    texts.extend(metadata.labels.iter().flat_map(|(key, value)| [key.as_str(), value]));
    hash(&texts)
}

fn check_format(file: File) -> Result<()> {
    match memtrace_analysis::recognise(Input::from_file(file)?) {
        Err(memtrace_analysis::Error::Input(cause)) => {
            bail!(RequestError::Unprocessable(format!("the upload is not a trace: {cause}")))
        }
        Err(other) => Err(other.into()),
        Ok(memtrace_analysis::CORE_FORMAT) => bail!(RequestError::Unprocessable(
            "a core file has all of a program's secrets, and is not kept; `memtrace upload` sends only its pointers"
                .into()
        )),
        Ok(_) => Ok(()),
    }
}

pub struct TraceStore {
    traces: TraceTable,
    jobs: JobQueue,
    retention: RetentionTable,
    files: Arc<FileStore>,
    indexes: Arc<IndexStore>,
    max_queue: u64,
    reserve: DiskReserve,
}

impl TraceStore {
    pub fn new(
        traces: TraceTable,
        jobs: JobQueue,
        retention: RetentionTable,
        files: Arc<FileStore>,
        indexes: Arc<IndexStore>,
        max_queue: u64,
    ) -> Result<Self> {
        Ok(Self { reserve: DiskReserve::new(&files)?, traces, jobs, retention, files, indexes, max_queue })
    }

    /// Fails if too many new traces are waiting to be indexed.
    pub async fn check_queue(&self) -> Result<()> {
        let length = self.jobs.length().await?;
        ensure!(length < self.max_queue, RequestError::QueueFull(length));
        Ok(())
    }

    /// Refuses a trace that retention would delete at once.
    async fn check_retention(&self, size: u64) -> Result<()> {
        let Some(limit) = self.retention.limits().await?.max_bytes else { return Ok(()) };
        let pinned = self.retention.pinned_bytes().await?;
        let (beside, remedy) = match pinned {
            0 => (String::new(), "raise the limit"),
            _ => (format!(" beside {} of pinned traces", bytes(pinned)), "unpin some, or raise the limit"),
        };
        let message = format!(
            "the server keeps at most {}, which has no room for this trace of {}{beside}; ask an admin to {remedy}",
            bytes(limit),
            bytes(size)
        );
        ensure!(pinned + size <= limit, RequestError::NoRoom(message));
        Ok(())
    }

    /// The trace that an earlier upload of the same file made, whose answer may have been lost.
    async fn find_repeat(&self, sha256: &str, metadata: &TraceMetadata) -> Result<Option<String>> {
        self.traces.find_by_fingerprint(&fingerprint(sha256, metadata)).await
    }

    /// A trace without build ids may come again from the machine that has its binaries, and then gains their names.
    async fn add_modules(&self, id: &str, metadata: &TraceMetadata) -> Result<()> {
        if !metadata.modules.is_empty() {
            self.traces.add_module_paths(id, metadata.modules.clone()).await?;
            self.jobs.wake_worker();
        }
        Ok(())
    }

    /// Returns the trace's id once its bytes and its job are durable.
    pub async fn add(&self, upload: ReceivedFile, metadata: TraceMetadata) -> Result<String> {
        let file = upload.draft.reopen()?;
        let size = file.metadata()?.len();
        blocking(move || check_format(file)).await?;
        if self.find_repeat(&upload.sha256, &metadata).await?.is_none() {
            self.check_retention(size).await?;
        }

        let new_id = random_id();
        let key = BlobKey::trace(&new_id);
        let _no_cleanup = self.files.block_cleanup().await;
        self.files.persist(upload.draft, &key).await?;
        let id = self.traces.add(&new_id, Some(fingerprint(&upload.sha256, &metadata)), size, metadata.clone()).await?;
        if id != new_id {
            self.files.remove(&key).await;
            self.add_modules(&id, &metadata).await?;
        }
        self.jobs.wake_worker();
        Ok(id)
    }

    /// Makes a trace of an upload that was sent in parts, unless there is one already. Returns its id.
    pub async fn add_from_parts(
        self: Arc<Self>,
        uploads: Arc<ResumableUploads>,
        upload: UploadId,
        metadata: TraceMetadata,
    ) -> Result<String> {
        let sha256 = upload.sha256().to_owned();
        let work = {
            let store = Arc::clone(&self);
            let uploads = Arc::clone(&uploads);
            let metadata = metadata.clone();
            async move {
                if store.find_repeat(upload.sha256(), &metadata).await?.is_none() {
                    store.check_queue().await?;
                    uploads.complete(&upload, |file| store.add(file, metadata)).await?;
                }
                Ok(())
            }
        };
        uploads.trace_completions.run(fingerprint(&sha256, &metadata), work).await?;
        // The work may be that of an earlier request, whose trace has been deleted since.
        let deleted = || RequestError::Conflict("the trace of that upload was deleted; send it again".into());
        let id = self.find_repeat(&sha256, &metadata).await?.ok_or_else(deleted)?;
        self.add_modules(&id, &metadata).await?;
        Ok(id)
    }

    /// Adds a file on this machine that is indexed already, without copying it. No worker may be running.
    pub async fn add_indexed(
        &self,
        file: &Path,
        metadata: TraceMetadata,
        index: NamedTempFile,
        result: IndexResult,
    ) -> Result<String> {
        let id = random_id();
        self.files.link(file, &BlobKey::trace(&id))?;
        self.traces.add(&id, None, file.metadata()?.len(), metadata).await?;
        let job = self.jobs.claim(Duration::from_secs(60)).await?.context("the job was taken")?;
        self.indexes.publish(&job, index, result).await?;
        Ok(id)
    }

    /// The bytes that were uploaded.
    pub async fn download(&self, id: &str) -> Result<GetResult> {
        self.files.blobs().get(&BlobKey::trace(id)).await
    }

    /// Returns whether the trace was deleted.
    pub async fn delete(&self, id: &str, even_if_pinned: bool) -> Result<bool> {
        self.reserve.lend(self.delete_with_blobs(id, even_if_pinned)).await
    }

    async fn delete_with_blobs(&self, id: &str, even_if_pinned: bool) -> Result<bool> {
        let Some(deleted) = self.traces.delete(id, even_if_pinned).await? else { return Ok(false) };
        self.files.remove(&BlobKey::trace(id)).await;
        if let Some(run) = deleted.index_run {
            self.indexes.remove(id, run).await;
        }
        Ok(true)
    }
}
