//! A trace's life, from its upload to its deletion.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use memtrace_analysis::Input;
use memtrace_model::api;
use memtrace_model::summary::Summary;
use tempfile::NamedTempFile;

use super::catalogue::Indexed;
use super::{Blob, Filing, Received, Refusal, Service, blocking, hash, new_id};

impl Filing {
    fn fingerprint(&self, sha256: &str) -> String {
        let labels = self.labels.iter().flat_map(|(key, value)| [key.as_str(), value]);
        hash(&[sha256, &self.project].into_iter().chain(labels).collect::<Vec<_>>())
    }
}

impl Service {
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
        blocking(move || match memtrace_analysis::recognise(Input::from_file(file)?) {
            Err(memtrace_analysis::Error::Input(cause)) => {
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
        self.publish(&job, index, Indexed { summary, functions: Default::default() }).await?;
        Ok(id)
    }

    pub async fn describe(&self, id: &str) -> Result<api::Trace> {
        Ok(self.catalogue.trace(id.into()).await?.ok_or_else(|| Refusal::NoSuchTrace(id.into()))?)
    }

    pub async fn reindex(&self, id: &str) -> Result<()> {
        self.catalogue.requeue(id.into()).await.inspect(|()| self.has_jobs.notify_one())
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
}
