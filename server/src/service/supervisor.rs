//! Runs one job's child process, with limits, and answers its questions.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::{Context, Result};
use memtrace_model::api::SymbolKind;
use memtrace_model::units;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::catalogue::{Indexed, Job};
use super::index_job::{Files, Message};
use super::store::LocalFile;
use super::{Blob, Service};

pub enum Outcome {
    Indexed(Box<Indexed>),
    Failed(String),
    Killed(i32),
}

impl Service {
    fn spawn(&self, trace: &Path, index: &Path) -> Result<Child> {
        // By this name it is still the running release after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("memtrace").arg("index-job").arg(trace).arg(index);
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

    /// `progress` is in thousandths.
    pub(super) async fn supervise(&self, job: &Job, index: &Path, progress: &AtomicI64) -> Result<Outcome> {
        let mut in_use = vec![self.store.local_file(&Blob::trace(&job.id)).await?];
        let mut child = self.spawn(&in_use[0].path, index)?;
        let (mut answers, messages) = child.stdin.take().zip(child.stdout.take()).context("the job has pipes")?;
        let mut lines = BufReader::new(messages).lines();
        // A line that does not parse was cut by the child's death.
        while let Some(message) = lines.next_line().await?.and_then(|line| serde_json::from_str(&line).ok()) {
            match message {
                Message::Progress(share) => progress.store((share * 999.0) as i64, Relaxed),
                Message::Find { id, path } => {
                    let files = self.files_for(job, id, path).await?;
                    let [executable, debug] = files.each_ref().map(|file| file.as_ref().map(|it| it.path.clone()));
                    in_use.extend(files.into_iter().flatten());
                    let answer = serde_json::to_string(&Files { executable, debug })? + "\n";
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
    async fn files_for(&self, job: &Job, id: Option<String>, path: String) -> Result<[Option<LocalFile>; 2]> {
        let Some(id) = self.catalogue.note_module(job.id.clone(), id, path).await? else { return Ok([None, None]) };
        let file = |kind| self.symbol_file(&job.project, &id, kind);
        Ok([file(SymbolKind::Executable).await?, file(SymbolKind::Debuginfo).await?])
    }
}
