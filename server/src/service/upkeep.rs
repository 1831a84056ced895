//! Retention, and the clean-up of what nothing refers to.

use std::sync::Arc;

use anyhow::Result;

use super::Service;
use super::workers::DISK_FULL;

/// An index is seldom larger than this many times its trace.
const INDEX_FACTOR: u64 = 20;

impl Service {
    pub(super) async fn keep_up(self: Arc<Self>) {
        loop {
            if let Err(error) = self.tidy().await {
                tracing::error!("the clean-up failed: {error:#}");
            }
            let _ = tokio::time::timeout(self.settings.upkeep_interval, self.needs_upkeep.notified()).await;
        }
    }

    async fn tidy(&self) -> Result<()> {
        let retention = self.catalogue.retention().await?;
        for id in self.catalogue.expired_traces(retention).await? {
            if self.delete_trace(&id, false).await? {
                tracing::info!(trace = id, "expired");
            }
        }
        self.catalogue.forget_unused(retention).await?;
        self.parts.remove_abandoned()?;

        let orphans = {
            let _alone = self.filing.write().await;
            let (stored, used) = (self.store.list().await?, self.catalogue.blobs().await?);
            stored.into_iter().filter(|blob| !used.contains(blob)).collect::<Vec<_>>()
        };
        for blob in orphans {
            self.store.remove(&blob).await;
        }

        let room = self.store.free_bytes()?.saturating_sub(self.settings.min_free);
        self.catalogue.requeue_failed(DISK_FULL, room / INDEX_FACTOR).await?;
        self.has_jobs.notify_one();
        Ok(())
    }
}
