//! Takes services from their queue, holds their leases, and decides which steps to take on them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::error::JobError;
use super::service_steps::ServiceSteps;
use crate::storage::catalogue::{BatchResult, MAX_CRASHES, RetentionTable, SegmentOutcome, ServiceJob, WaitingSegment};
use crate::storage::{BlobKey, is_not_found};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);
/// How often a service's retention is applied, and a silent one's roll-ups are made.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(60);
const MAX_BATCH_BYTES: u64 = 200_000_000;
/// A service rests for this many times its last job's length, so that its segments come in batches that are worth the
/// loading of its dictionary.
const REST_PER_WORK: u32 = 2;
const REST: std::ops::RangeInclusive<Duration> = Duration::from_millis(500)..=Duration::from_secs(10);
const LOST_SEGMENT: &str = "a segment's file is not in the store; was the catalogue restored without its blobs?";

pub struct ServiceWorker {
    pub steps: ServiceSteps,
    pub retention: RetentionTable,
    pub lease_time: Duration,
}

impl ServiceWorker {
    pub(super) async fn run(self: Arc<Self>, stop: CancellationToken) {
        while !stop.is_cancelled() {
            if let Err(error) = self.run_or_await_job(&stop).await {
                tracing::error!("the work on a service failed: {error:#}");
                sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }

    async fn run_or_await_job(&self, stop: &CancellationToken) -> Result<()> {
        let queue = &self.steps.queue;
        let Some(job) = queue.claim(self.lease_time).await? else {
            tokio::select! {
                () = sleep(POLL_INTERVAL) => {}
                () = stop.cancelled() => {}
            }
            return Ok(());
        };
        let began = Instant::now();
        let outcome = tokio::select! {
            outcome = self.work(&job) => outcome,
            () = self.hold_lease(&job) => return Ok(()),
            () = stop.cancelled() => Ok(true),
        };
        let rest = match outcome {
            Ok(true) => Duration::ZERO,
            Ok(false) => (began.elapsed() * REST_PER_WORK).clamp(*REST.start(), *REST.end()),
            Err(_) => PAUSE_AFTER_ERROR,
        };
        queue.hold(&job, rest).await?;
        if let Err(error) = outcome {
            bail!("{}: {error}", job.service.name);
        }
        Ok(())
    }

    /// Returns when the job is no longer wanted.
    async fn hold_lease(&self, job: &ServiceJob) {
        loop {
            sleep(self.lease_time / 4).await;
            if matches!(self.steps.queue.hold(job, self.lease_time).await, Ok(false)) {
                return;
            }
        }
    }

    /// Returns whether more segments are waiting. A step that fails does not keep the later ones from running, or a
    /// lasting failure would also stop the service's retention.
    async fn work(&self, job: &ServiceJob) -> Result<bool, JobError> {
        let digested = self.digest_next(job).await;
        // A backlog is digested first, so that each of its hours is rolled up only once.
        let merged = if job.is_due || digested == Ok(false) { self.merge_all(job).await } else { Ok(()) };
        if job.is_due {
            self.steps.results.expire(job, self.retention.service_limits().await?, UPKEEP_INTERVAL).await?;
        }
        let has_more = digested?;
        merged.map(|()| has_more)
    }

    /// Returns whether more segments are waiting.
    async fn digest_next(&self, job: &ServiceJob) -> Result<bool, JobError> {
        let limit = segment_limit(job);
        let mut segments = self.steps.queue.waiting_segments(job, limit + 1).await?;
        let waiting = segments.len();
        let mut bytes = 0;
        segments.truncate(limit);
        segments.retain(|segment| {
            bytes += segment.size_bytes;
            bytes - segment.size_bytes < MAX_BATCH_BYTES
        });
        if (!segments.is_empty() || job.new_symbol_files.is_some())
            && let Err(error) = self.steps.digest(job, &segments).await
        {
            self.blame(job, &segments, &error).await?;
            return Err(error);
        }
        Ok(waiting > segments.len())
    }

    async fn merge_all(&self, job: &ServiceJob) -> Result<(), JobError> {
        while self.steps.merge_next(job).await? {}
        Ok(())
    }

    /// Gives up on a segment, or on new symbols, that have failed alone again and again. A kill or an outage is never
    /// held against them.
    async fn blame(&self, job: &ServiceJob, segments: &[WaitingSegment], error: &JobError) -> Result<()> {
        let sole = match (error, segments) {
            (JobError::Unavailable(_) | JobError::DiskFull, _) => return Ok(()),
            (_, [_, _, ..]) => return self.steps.queue.halve_batch(job, segments.len()).await,
            (JobError::Killed { .. }, _) => return Ok(()),
            _ if job.crashes + 1 < MAX_CRASHES => return self.steps.queue.count_crash(job).await,
            _ => segments.first(),
        };
        let cause = match (error, sole) {
            (JobError::Other(_), Some(segment)) if self.is_lost(segment).await => LOST_SEGMENT.into(),
            // Such a fault, like a damaged dictionary, is the server's. It would fail each segment in turn, so they wait
            // for its repair.
            (JobError::Other(_) | JobError::Unreadable(_), _) => return Ok(()),
            _ => error.to_string(),
        };
        let outcomes = Vec::from_iter(sole.map(|segment| (segment.id.clone(), SegmentOutcome::Failed(cause))));
        let result = BatchResult { outcomes, blocks: Vec::new(), part: None, is_part_whole: false };
        self.steps.results.add_batch(job, result).await.map(drop)
    }

    async fn is_lost(&self, segment: &WaitingSegment) -> bool {
        let key = BlobKey::of_service(&segment.blob);
        self.steps.supervisor.files.blobs().get(&key).await.is_err_and(|error| is_not_found(&error))
    }
}

/// After a crash, new symbols and the first segment are each tried alone, so that neither is given up for the other.
fn segment_limit(job: &ServiceJob) -> usize {
    match (job.crashes, job.new_symbol_files) {
        (0, _) => job.batch_limit,
        (_, Some(_)) => 0,
        (_, None) => 1,
    }
}

#[cfg(test)]
mod tests;
