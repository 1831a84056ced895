//! Retention, and the clean-up of what nothing refers to.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use memtrace_model::team::Retention;

use super::blobs::{KINDS, SEGMENTS};
use super::parts::PARTS_KEPT;
use super::workers::DISK_FULL;
use super::{Refusal, Service};

/// An index is seldom larger than this many times its trace.
const INDEX_FACTOR: u64 = 20;

impl Service {
    pub async fn set_retention(&self, retention: Retention) -> Result<()> {
        let is_valid = retention.max_age_days.is_none_or(|days| (1..=36_500).contains(&days))
            && retention.max_bytes.is_none_or(|bytes| (1..1 << 53).contains(&bytes));
        ensure!(
            is_valid,
            Refusal::Invalid("a limit is 1 to 36,500 days or at least 1 byte; null keeps everything".into())
        );
        self.catalogue.set_retention(retention).await.inspect(|()| self.needs_upkeep.notify_one())
    }

    pub async fn keep_up(self: Arc<Self>) {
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
            let mut stored = self.store.blobs.list(SEGMENTS).await?;
            stored.retain(|(_, age)| *age > PARTS_KEPT);
            for kind in KINDS {
                stored.extend(self.store.blobs.list(kind).await?);
            }
            // Another process may be about to enter a young one in the catalogue.
            let (used, least_age) =
                (self.catalogue.blobs().await?, if self.catalogue.is_shared() { PARTS_KEPT } else { Duration::ZERO });
            stored.into_iter().filter(move |(blob, age)| *age >= least_age && !used.contains(blob))
        };
        for (blob, _) in orphans {
            self.store.remove(&blob).await;
        }

        let room = self.store.free_bytes()?.saturating_sub(self.settings.min_free);
        self.catalogue.requeue_failed(DISK_FULL, room / INDEX_FACTOR).await?;
        self.has_jobs.notify_one();
        Ok(())
    }
}
