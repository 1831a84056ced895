//! The periodic work of a server: retention, and the clean-up of what nothing refers to.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{StreamExt, stream};

use crate::retention::RetentionPolicy;
use crate::storage::catalogue::Catalogue;
use crate::storage::{CATALOGUED_FOLDERS, FileStore, SERVICES_FOLDER};
use crate::traces::TraceStore;
use crate::uploads::ResumableUploads;

/// An index is seldom larger than this many times its trace.
const MAX_INDEX_FACTOR: u64 = 20;
/// In a fleet, another process may be about to enter a younger blob in the catalogue.
const MIN_SHARED_ORPHAN_AGE: Duration = Duration::from_secs(24 * 3600);
const SERVICE_ORPHAN_INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// How long a service's replaced blobs stay, for the queries and backups that began before.
const RETIRED_BLOB_GRACE: Duration = Duration::from_secs(3600);
const CONCURRENT_REMOVALS: usize = 8;

pub struct Upkeep {
    pub catalogue: Catalogue,
    pub policy: Arc<RetentionPolicy>,
    pub traces: Arc<TraceStore>,
    pub uploads: Arc<ResumableUploads>,
    pub files: Arc<FileStore>,
    pub min_free: u64,
}

impl Upkeep {
    /// Runs at once, then after each `interval`, and whenever the policy changes.
    pub async fn run_periodically(self, interval: Duration) {
        let mut next_search = Instant::now();
        loop {
            if let Err(error) = self.run_once().await {
                tracing::error!("the clean-up failed: {error:#}");
            }
            if Instant::now() >= next_search {
                next_search = Instant::now() + SERVICE_ORPHAN_INTERVAL;
                if let Err(error) = self.remove_service_orphans().await {
                    tracing::error!("the clean-up of services failed: {error:#}");
                }
            }
            let _ = tokio::time::timeout(interval, self.policy.changed()).await;
        }
    }

    async fn run_once(&self) -> Result<()> {
        self.apply_retention().await?;
        self.uploads.remove_abandoned().await?;
        self.remove_orphans().await?;
        self.remove_retired_blobs().await?;
        self.catalogue.jobs.requeue_outdated().await?;
        let room = self.files.free_bytes()?.saturating_sub(self.min_free);
        self.catalogue.jobs.requeue_awaiting_room(room / MAX_INDEX_FACTOR).await
    }

    async fn apply_retention(&self) -> Result<()> {
        let limits = self.policy.get().await?;
        for id in self.catalogue.retention.expired_traces(limits).await?.ids {
            // It may have been pinned meanwhile.
            if self.traces.delete(&id, false).await? {
                tracing::info!(trace = id, "expired");
            }
        }
        self.catalogue.retention.delete_unused_rows(limits).await
    }

    async fn remove_retired_blobs(&self) -> Result<()> {
        loop {
            let keys = self.catalogue.service_blobs.take_retired(RETIRED_BLOB_GRACE).await?;
            if keys.is_empty() {
                return Ok(());
            }
            stream::iter(&keys).for_each_concurrent(CONCURRENT_REMOVALS, |key| self.files.remove(key)).await;
        }
    }

    /// Services have millions of blobs, so this is done seldom, and holds up no upload.
    async fn remove_service_orphans(&self) -> Result<()> {
        let stored = self.files.blobs().list(SERVICES_FOLDER).await?;
        let (in_use, retired) =
            (self.catalogue.service_blobs.in_use().await?, self.catalogue.service_blobs.retired().await?);
        for entry in stored.into_iter().filter(|entry| entry.age() >= MIN_SHARED_ORPHAN_AGE) {
            if !in_use.contains(&entry.key) && !retired.contains(&entry.key) {
                self.files.remove(&entry.key).await;
            }
        }
        Ok(())
    }

    /// Removes the blobs that the catalogue does not name.
    async fn remove_orphans(&self) -> Result<()> {
        let exclusive = self.files.begin_cleanup().await;
        let mut stored = Vec::new();
        for folder in CATALOGUED_FOLDERS {
            stored.extend(self.files.blobs().list(folder).await?);
        }
        let named = self.catalogue.trace_blob_keys().await?;
        drop(exclusive);

        let min_age = if self.catalogue.is_shared() { MIN_SHARED_ORPHAN_AGE } else { Duration::ZERO };
        for entry in stored {
            if entry.age() >= min_age && !named.contains(&entry.key) {
                self.files.remove(&entry.key).await;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use memtrace_model::team::Retention;

    use super::*;
    use crate::storage::BlobKey;
    use crate::test_app::TestApp;

    #[tokio::test]
    async fn expired_traces_and_orphans_go_with_their_blobs() {
        let app = TestApp::new().await;
        let node = &app.node;
        let old = app.add_trace("shop", "main;old 1\n").await;
        let kept = app.add_trace("shop", "main;kept 1\n").await;
        node.files.persist(node.files.new_draft().unwrap(), &BlobKey::symbol_file("orphan")).await.unwrap();
        let size_bytes = node.catalogue.traces.projects().await.unwrap()[0].size_bytes;
        node.retention.set(Retention { max_age_days: None, max_bytes: Some(size_bytes - 1) }).await.unwrap();

        node.upkeep().run_once().await.unwrap();
        assert!(node.catalogue.traces.get(&old).await.is_err());
        assert_eq!(node.catalogue.functions.search(None, "", 9).await.unwrap(), ["kept", "main"]);
        let mut stored = Vec::new();
        for folder in CATALOGUED_FOLDERS {
            stored.extend(node.files.blobs().list(folder).await.unwrap().into_iter().map(|entry| entry.key));
        }
        assert_eq!(stored, [BlobKey::trace(&kept), BlobKey::index(&kept, 1)]);
    }
}
