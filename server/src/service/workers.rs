//! Runs queued jobs, each in a child process with limits.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use memtrace_model::api::SymbolKind;
use memtrace_model::summary::SymbolStatus;
use memtrace_model::units;
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::catalogue::{Indexed, Job};
use super::index_job::{Files, Message};
use super::{Blob, Service};

/// A kill may be the OOM killer's or an operator's, and need not be the trace's fault.
const MOST_CRASHES: i64 = 3;

pub const DISK_FULL: &str = "the server's disk was too full to index it; it is tried again once there is room";

enum Outcome {
    Indexed(Box<Indexed>),
    Failed(String),
    Killed(i32),
}

impl Service {
    pub fn start_workers(self: &Arc<Self>) {
        tokio::spawn(Arc::clone(self).keep_up());
        // A job keeps about two cores busy.
        for _ in 0..std::thread::available_parallelism().map_or(2, |cores| cores.get() / 2).clamp(2, 4) {
            tokio::spawn(Arc::clone(self).work());
        }
    }

    async fn work(self: Arc<Self>) {
        loop {
            let result = match self.catalogue.claim_job().await {
                Ok(Some(job)) => {
                    self.has_jobs.notify_one();
                    self.run(&job).await
                }
                Ok(None) => {
                    self.has_jobs.notified().await;
                    continue;
                }
                Err(error) => Err(error),
            };
            if let Err(error) = result {
                tracing::error!("the job queue failed: {error:#}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }

    async fn run(self: &Arc<Self>, job: &Job) -> Result<()> {
        let attempt = async {
            let index = self.store.draft()?;
            let limit = Duration::from_nanos(self.settings.index_time);
            let outcome =
                tokio::time::timeout(limit, self.supervise(job, index.path())).await.unwrap_or_else(|_| {
                    let limit = units::duration(self.settings.index_time);
                    Ok(Outcome::Failed(format!(
                        "indexing took over {limit}; start the server with a larger --index-time"
                    )))
                })?;
            let Outcome::Indexed(indexed) = outcome else { return anyhow::Ok(Some(outcome)) };
            let wanting = indexed.summary.modules.iter().filter(|module| module.symbols < SymbolStatus::Lines);
            wanting.filter_map(|module| module.id.as_ref()).for_each(|id| self.fetch_later(&job.project, id));
            self.publish(job, index, *indexed).await.map(|()| None)
        };
        let failure =
            attempt.await.unwrap_or_else(|error| Some(Outcome::Failed(format!("indexing failed: {error:#}"))));
        self.progress.lock().iter_mut().for_each(|progress| _ = progress.remove(&job.id));
        let error = match failure {
            None | Some(Outcome::Indexed(_)) => {
                tracing::info!(trace = job.id, "indexed");
                return Ok(());
            }
            Some(Outcome::Killed(_)) if job.crashes + 1 < MOST_CRASHES => {
                return self.catalogue.retry_job(job.clone()).await;
            }
            Some(Outcome::Killed(signal)) => {
                format!("indexing died of signal {signal} {MOST_CRASHES} times; is the server short of memory?")
            }
            Some(Outcome::Failed(error))
                if ["disk is full", "No space left", "quota exceeded"].iter().any(|it| error.contains(it)) =>
            {
                DISK_FULL.into()
            }
            Some(Outcome::Failed(error)) => error,
        };
        tracing::warn!(trace = job.id, error = ?error, "not indexed");
        self.catalogue.fail_job(job.clone(), error).await
    }

    /// Makes the index the trace's current one, unless the trace was deleted or queued again meanwhile.
    pub(super) async fn publish(&self, job: &Job, index: NamedTempFile, indexed: Indexed) -> Result<()> {
        let (size, _filing) = (index.as_file().metadata()?.len(), self.filing.read().await);
        self.store.keep(index, &Blob::index(&job.id, job.run)).await?;
        if let Some(unused) = self.catalogue.finish_job(job.clone(), indexed, size).await? {
            self.remove_index(&job.id, unused).await;
        }
        Ok(())
    }

    fn spawn(&self, job: &Job, index: &Path) -> Result<Child> {
        // By this name it is still the running release after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("memtrace").arg("index-job").arg(self.store.local_path(&Blob::trace(&job.id))?).arg(index);
        command.env_clear().env("TMPDIR", index.parent().unwrap_or(index));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).process_group(0);
        let limit = |value| libc::rlimit { rlim_cur: value, rlim_max: value };
        let (memory, no_core) = (limit(self.settings.index_memory), limit(0));
        // SAFETY: only async-signal-safe calls. RLIMIT_DATA leaves mapped symbol files out.
        unsafe {
            command.pre_exec(move || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                libc::setrlimit(libc::RLIMIT_DATA, &memory);
                libc::setrlimit(libc::RLIMIT_CORE, &no_core);
                Ok(())
            })
        };
        Ok(command.spawn()?)
    }

    async fn supervise(&self, job: &Job, index: &Path) -> Result<Outcome> {
        let mut child = self.spawn(job, index)?;
        let (mut answers, messages) = child.stdin.take().zip(child.stdout.take()).context("the job has pipes")?;
        let mut lines = BufReader::new(messages).lines();
        // A line that does not parse was cut by the child's death.
        while let Some(message) = lines.next_line().await?.and_then(|line| serde_json::from_str(&line).ok()) {
            match message {
                Message::Progress(share) => {
                    self.progress.lock().iter_mut().for_each(|all| _ = all.insert(job.id.clone(), share))
                }
                Message::Find { id, path } => {
                    let answer = serde_json::to_string(&self.files_for(job, id, path).await?)? + "\n";
                    let _ = answers.write_all(answer.as_bytes()).await;
                }
                Message::Done(indexed) => return Ok(Outcome::Indexed(indexed)),
                Message::Unreadable(cause) => return Ok(Outcome::Failed(cause)),
            }
        }
        let end = child.wait_with_output().await?;
        let complaint = String::from_utf8_lossy(&end.stderr);
        Ok(match end.status.signal() {
            _ if ["memory allocation", "out of memory", "failed to spawn thread"]
                .iter()
                .any(|it| complaint.contains(it)) =>
            {
                let limit = units::bytes(self.settings.index_memory);
                Outcome::Failed(format!(
                    "indexing needs over {limit} of memory; start the server with a larger --index-memory"
                ))
            }
            Some(signal) => Outcome::Killed(signal),
            None => Outcome::Failed(format!("indexing failed: {}", complaint.trim().trim_start_matches("memtrace: "))),
        })
    }

    /// The interest is noted before the look-up, so that a file that arrives in between queues the trace again.
    async fn files_for(&self, job: &Job, id: Option<String>, path: String) -> Result<Files> {
        let Some(id) = self.catalogue.note_module(job.id.clone(), id, path).await? else { return Ok(Files::default()) };
        Ok(Files {
            executable: self.symbol_path(&job.project, &id, SymbolKind::Executable).await?,
            debug: self.symbol_path(&job.project, &id, SymbolKind::Debuginfo).await?,
        })
    }
}
