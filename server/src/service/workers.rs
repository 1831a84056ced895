//! Takes jobs from the queue, holds their leases, and files their results.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use memtrace_model::summary::SymbolStatus;
use memtrace_model::units;
use tempfile::NamedTempFile;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::catalogue::{Indexed, Job, MAX_CRASHES};
use super::supervisor::Outcome;
use super::{Blob, Refusal, Service};

pub const DISK_FULL: &str = "the server's disk was too full to index it; it is tried again once there is room";
/// Between two looks at a shared queue, and two signs of life.
const PULSE: Duration = Duration::from_millis(500);
/// In thousandths.
const DONE: i64 = 1000;

pub struct Workers(Arc<Service>, JoinSet<()>);

impl Workers {
    /// Gives the running jobs back, so that others need not wait for their leases to end.
    pub async fn stop(mut self) {
        self.0.stopping.send_replace(true);
        let _ = timeout(4 * PULSE, async { while self.1.join_next().await.is_some() {} }).await;
    }
}

impl Service {
    pub fn start_workers(self: &Arc<Self>) -> Workers {
        // A job keeps about two cores busy.
        let usual = std::thread::available_parallelism().map_or(2, |cores| cores.get() / 2).clamp(2, 4);
        Workers(Arc::clone(self), (0..self.settings.jobs.unwrap_or(usual)).map(|_| Arc::clone(self).work()).collect())
    }

    async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }

    async fn work(self: Arc<Self>) {
        while !*self.stopping.borrow() {
            if let Err(error) = self.take_turn().await {
                tracing::error!("the job queue failed: {error:#}");
                sleep(2 * PULSE).await;
            }
        }
    }

    async fn take_turn(self: &Arc<Self>) -> Result<()> {
        let is_shared = self.catalogue.is_shared();
        if is_shared {
            self.catalogue
                .expire_leases()
                .await?
                .iter()
                .for_each(|id| tracing::warn!(trace = id, "its worker is gone"));
        }
        let Some(job) = self.catalogue.claim_job(self.settings.lease_time).await? else {
            tokio::select! {
                () = self.has_jobs.notified() => {}
                () = sleep(PULSE), if is_shared => {}
                () = self.stopped() => {}
            }
            return Ok(());
        };
        self.has_jobs.notify_one();
        let progress = AtomicI64::new(0);
        let work = async { self.conclude(&job, self.attempt(&job, &progress).await).await };
        tokio::select! {
            result = work => result,
            () = self.hold_lease(&job, &progress) => Ok(()),
            () = self.stopped() => self.catalogue.retry_job(job.clone(), false).await,
        }
    }

    /// Returns when the job is no longer wanted. One that has its result is left to file that.
    async fn hold_lease(&self, job: &Job, progress: &AtomicI64) {
        let lease = self.settings.lease_time;
        loop {
            sleep(PULSE.min(lease / 4)).await;
            let is_held = self.catalogue.renew_lease(job.clone(), lease, progress.load(Relaxed)).await;
            if matches!(is_held, Ok(false)) && progress.load(Relaxed) < DONE {
                return;
            }
        }
    }

    /// `None` if the index is published.
    async fn attempt(self: &Arc<Self>, job: &Job, progress: &AtomicI64) -> Result<Option<Outcome>> {
        let (index, limit) = (self.store.draft()?, self.settings.index_time);
        let outcome = timeout(Duration::from_nanos(limit), self.supervise(job, index.path(), progress)).await;
        progress.store(DONE, Relaxed);
        let too_long =
            || format!("indexing took over {}; start the server with a larger --index-time", units::duration(limit));
        let indexed = match outcome.unwrap_or_else(|_| Ok(Outcome::Failed(too_long())))? {
            Outcome::Indexed(indexed) => indexed,
            failure => return Ok(Some(failure)),
        };
        let wanting = indexed.summary.modules.iter().filter(|module| module.symbols < SymbolStatus::Lines);
        wanting.filter_map(|module| module.id.as_ref()).for_each(|id| self.fetch_later(&job.project, id));
        self.publish(job, index, *indexed).await.map(|()| None)
    }

    async fn conclude(&self, job: &Job, attempt: Result<Option<Outcome>>) -> Result<()> {
        let error = match attempt {
            Ok(None | Some(Outcome::Indexed(_))) => return Ok(()),
            Ok(Some(Outcome::Killed(_))) if job.crashes + 1 < MAX_CRASHES => {
                return self.catalogue.retry_job(job.clone(), true).await;
            }
            Ok(Some(Outcome::Killed(signal))) => {
                format!("indexing died of signal {signal} {MAX_CRASHES} times; is the server short of memory?")
            }
            Ok(Some(Outcome::Failed(error))) => error,
            // That is no fault of the trace.
            Err(error) if matches!(error.downcast_ref(), Some(Refusal::Unavailable(_))) => {
                return self.catalogue.retry_job(job.clone(), false).await.and(Err(error));
            }
            Err(error) => format!("indexing failed: {error:#}"),
        };
        let is_full = ["disk is full", "No space left", "quota exceeded"].iter().any(|it| error.contains(it));
        tracing::warn!(trace = job.id, error = ?error, "not indexed");
        self.catalogue.fail_job(job.clone(), if is_full { DISK_FULL.into() } else { error }).await
    }

    /// Makes the index the trace's current one, unless the trace was deleted or queued again meanwhile.
    pub(super) async fn publish(&self, job: &Job, index: NamedTempFile, indexed: Indexed) -> Result<()> {
        let (size, _filing) = (index.as_file().metadata()?.len(), self.filing.read().await);
        self.store.keep(index, &Blob::index(&job.id, job.run)).await?;
        let unused = self.catalogue.finish_job(job.clone(), indexed, size).await?;
        if unused != Some(job.run) {
            tracing::info!(trace = job.id, "indexed");
        }
        if let Some(run) = unused {
            self.remove_index(&job.id, run).await;
        }
        Ok(())
    }
}
