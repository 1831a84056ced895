//! Takes jobs from the queue, holds their leases, and records how they ended.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use memtrace_model::summary::SymbolStatus;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::error::JobError;
use super::service_worker::ServiceWorker;
use super::supervisor::Supervisor;
use crate::storage::catalogue::{FULL_PROGRESS, Job, JobQueue, MAX_CRASHES};
use crate::symbols::DebuginfodClient;
use crate::traces::IndexStore;

/// The time between two renewals of a lease, and between two looks at a shared queue.
const HEARTBEAT: Duration = Duration::from_millis(500);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// What a worker needs. Several tasks share one, and each of them runs one job at a time.
pub struct Worker {
    pub queue: JobQueue,
    pub supervisor: Supervisor,
    pub indexes: Arc<IndexStore>,
    pub debuginfod: Arc<DebuginfodClient>,
    pub lease_time: Duration,
}

pub struct RunningWorkers {
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

impl RunningWorkers {
    /// Adds as many tasks for services as there are for traces.
    pub fn with_services(mut self, worker: ServiceWorker) -> Self {
        let worker = Arc::new(worker);
        for _ in 0..self.tasks.len() {
            self.tasks.spawn(Arc::clone(&worker).run(self.stop.clone()));
        }
        self
    }

    /// Gives the running jobs back, so that others need not wait for their leases to end.
    pub async fn stop(mut self) {
        self.stop.cancel();
        let _ = timeout(STOP_TIMEOUT, async { while self.tasks.join_next().await.is_some() {} }).await;
    }
}

/// A job keeps about two cores busy.
fn default_count() -> usize {
    std::thread::available_parallelism().map_or(2, |cores| cores.get() / 2).clamp(2, 4)
}

impl Worker {
    /// Starts `count` tasks, or a number that suits the machine.
    pub fn start(self, count: Option<usize>) -> RunningWorkers {
        let worker = Arc::new(self);
        let stop = CancellationToken::new();
        let tasks = (0..count.unwrap_or_else(default_count)).map(|_| Arc::clone(&worker).run(stop.clone())).collect();
        RunningWorkers { stop, tasks }
    }

    async fn run(self: Arc<Self>, stop: CancellationToken) {
        while !stop.is_cancelled() {
            if let Err(error) = self.run_or_await_job(&stop).await {
                tracing::error!("the job queue failed: {error:#}");
                sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }

    async fn run_or_await_job(&self, stop: &CancellationToken) -> Result<()> {
        if self.queue.is_shared() {
            for id in self.queue.expire_leases().await? {
                tracing::warn!(trace = id, "its worker is gone");
            }
        }
        let Some(job) = self.queue.claim(self.lease_time).await? else {
            tokio::select! {
                () = self.queue.woken() => {}
                () = sleep(HEARTBEAT), if self.queue.is_shared() => {}
                () = stop.cancelled() => {}
            }
            return Ok(());
        };
        // One wake-up may have stood for several jobs.
        self.queue.wake_worker();
        let progress = AtomicI64::new(0);
        let work = async {
            match self.index(&job, &progress).await {
                Ok(()) => Ok(()),
                Err(error) => record_failure(&self.queue, &job, error).await,
            }
        };
        tokio::select! {
            result = work => result,
            () = self.hold_lease(&job, &progress) => Ok(()),
            () = stop.cancelled() => self.queue.release(&job, false).await,
        }
    }

    /// Returns when the job is no longer wanted. A job whose indexer has ended is left to record its result.
    async fn hold_lease(&self, job: &Job, progress: &AtomicI64) {
        loop {
            sleep(HEARTBEAT.min(self.lease_time / 4)).await;
            let is_held = self.queue.renew_lease(job, self.lease_time, progress.load(Relaxed)).await;
            if matches!(is_held, Ok(false)) && progress.load(Relaxed) < FULL_PROGRESS {
                return;
            }
        }
    }

    async fn index(&self, job: &Job, progress: &AtomicI64) -> Result<(), JobError> {
        let outcome = self.supervisor.index(job, progress).await;
        progress.store(FULL_PROGRESS, Relaxed);
        let (index, result) = outcome?;
        let without_lines = result.summary.modules.iter().filter(|module| module.symbols < SymbolStatus::Lines);
        for id in without_lines.filter_map(|module| module.id.as_ref()) {
            if let Err(error) = self.supervisor.symbols.check_again(&job.project, id).await {
                tracing::warn!(module = id, error = format!("{error:#}"), "its files were not checked");
            }
            self.debuginfod.fetch_in_background(&job.project, id);
        }
        Ok(self.indexes.publish(job, index, result).await?)
    }
}

/// Only a shared queue takes back a job whose lease has ended. On any other, the write is repeated until it succeeds, or
/// the trace would be "indexing" until the next start.
async fn record_failure(queue: &JobQueue, job: &Job, error: JobError) -> Result<()> {
    while let Err(cause) = release_or_fail(queue, job, &error).await {
        if queue.is_shared() {
            return Err(cause);
        }
        tracing::error!(trace = job.trace_id, "its failure was not recorded: {cause:#}");
        sleep(PAUSE_AFTER_ERROR).await;
    }
    // The worker pauses after an error, which an outage needs.
    ensure!(!matches!(error, JobError::Unavailable(_)), error);
    Ok(())
}

/// Puts the job back in the queue if another run may succeed, and fails its trace otherwise.
async fn release_or_fail(queue: &JobQueue, job: &Job, error: &JobError) -> Result<()> {
    match error {
        JobError::Killed { .. } if job.crashes + 1 < MAX_CRASHES => queue.release(job, true).await,
        JobError::Unavailable(_) => queue.release(job, false).await,
        _ => {
            let message = error.to_string();
            tracing::warn!(trace = job.trace_id, error = ?message, "not indexed");
            queue.fail(job, &message, *error == JobError::DiskFull).await
        }
    }
}

#[cfg(test)]
mod tests {
    use memtrace_model::api::Status;

    use super::*;
    use crate::storage::catalogue::tests::TestCatalogue;
    use crate::test_app::TestApp;

    /// Runs the next job to this error, and returns the status that its trace has then.
    async fn fail_next(catalogue: &TestCatalogue, error: JobError) -> Status {
        let job = catalogue.claim().await;
        let _ = record_failure(&catalogue.jobs, &job, error).await;
        catalogue.status(&job.trace_id).await
    }

    #[tokio::test]
    async fn a_trace_fails_at_its_third_kill_and_never_for_an_outage() {
        let catalogue = TestCatalogue::new().await;
        catalogue.add("t", &[]).await;
        for expected in [Status::Queued, Status::Queued, Status::Failed] {
            assert_eq!(fail_next(&catalogue, JobError::Unavailable("down".into())).await, Status::Queued);
            assert_eq!(fail_next(&catalogue, JobError::Killed { signal: 9 }).await, expected);
        }
    }

    #[tokio::test]
    async fn a_failure_is_recorded_once_the_catalogue_can_be_written_again() {
        let app = TestApp::new().await;
        let catalogue = &app.node.catalogue;
        let id = app.add_trace("shop", "main;f 1\n").await;
        catalogue.jobs.requeue(&id).await.unwrap();
        let job = catalogue.jobs.claim(HEARTBEAT).await.unwrap().unwrap();
        let other = rusqlite::Connection::open(app.folder.path().join("catalogue.sqlite")).unwrap();
        other
            .execute_batch("CREATE TRIGGER no_room BEFORE UPDATE ON traces BEGIN SELECT RAISE(ABORT, ''); END")
            .unwrap();

        let mut recording = std::pin::pin!(record_failure(&catalogue.jobs, &job, JobError::DiskFull));
        assert!(timeout(PAUSE_AFTER_ERROR / 4, &mut recording).await.is_err(), "it does not give up");
        other.execute_batch("DROP TRIGGER no_room").unwrap();
        recording.await.unwrap();
        assert_eq!(catalogue.traces.get(&id).await.unwrap().status, Status::Failed);
    }

    #[tokio::test]
    async fn only_a_full_disk_is_tried_again_when_there_is_room() {
        let catalogue = TestCatalogue::new().await;
        catalogue.add("t", &[]).await;
        let same_words = JobError::Unreadable(JobError::DiskFull.to_string());
        for (error, expected) in [(JobError::DiskFull, Status::Queued), (same_words, Status::Failed)] {
            assert_eq!(fail_next(&catalogue, error).await, Status::Failed);
            catalogue.jobs.requeue_awaiting_room(TestCatalogue::TRACE_BYTES - 1).await.unwrap();
            assert_eq!(catalogue.status("t").await, Status::Failed);
            catalogue.jobs.requeue_awaiting_room(TestCatalogue::TRACE_BYTES).await.unwrap();
            assert_eq!(catalogue.status("t").await, expected);
        }
    }
}
