//! The settings for how long traces and services are kept.

use anyhow::{Result, ensure};
use memtrace_model::service::ServiceRetention;
use memtrace_model::team::{Retention, RetentionPreview};
use tokio::sync::Notify;

use crate::error::RequestError;
use crate::storage::catalogue::RetentionTable;

pub const MAX_DAYS: u32 = 36_500;
/// The largest integer that JavaScript holds exactly, and so the largest size that the API takes.
pub const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// The limits on how long traces are kept. A change takes effect at once.
pub struct RetentionPolicy {
    table: RetentionTable,
    changed: Notify,
}

impl RetentionPolicy {
    pub fn new(table: RetentionTable) -> Self {
        Self { table, changed: Notify::new() }
    }

    /// Returns once the limits for traces have changed.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub async fn get(&self) -> Result<Retention> {
        self.table.limits().await
    }

    pub async fn preview(&self, limits: Retention) -> Result<RetentionPreview> {
        let expired = self.table.expired_traces(limits).await?;
        let pinned_bytes = self.table.pinned_bytes().await?;
        Ok(RetentionPreview { traces: expired.ids.len() as u64, size_bytes: expired.size_bytes, pinned_bytes })
    }

    pub async fn of_services(&self) -> Result<ServiceRetention> {
        self.table.service_limits().await
    }

    pub async fn set_for_services(&self, limits: ServiceRetention) -> Result<()> {
        let ServiceRetention { segment_hours, hourly_days, daily_days } = limits;
        let is_valid = segment_hours >= 1
            && segment_hours.div_ceil(24) <= hourly_days
            && (hourly_days..=MAX_DAYS).contains(&daily_days);
        let usage =
            "each tier is kept for at least an hour, at least as long as the finer one, and at most 36,500 days";
        ensure!(is_valid, RequestError::Invalid(usage.into()));
        self.table.set_service_limits(limits).await
    }

    pub async fn set(&self, limits: Retention) -> Result<()> {
        let is_valid = limits.max_age_days.is_none_or(|days| (1..=MAX_DAYS).contains(&days))
            && limits.max_bytes.is_none_or(|bytes| (1..=MAX_SAFE_INTEGER).contains(&bytes));
        let usage = "a limit is 1 to 36,500 days or at least 1 byte; null keeps everything";
        ensure!(is_valid, RequestError::Invalid(usage.into()));
        self.table.set_limits(limits).await?;
        self.changed.notify_one();
        Ok(())
    }
}
