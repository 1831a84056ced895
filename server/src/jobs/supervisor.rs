//! Runs one job's child process within its limits, and answers its questions.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use memtrace_model::api::SymbolKind;
use rustix::process::Signal;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;

use super::error::JobError;
use super::protocol::{Message, SymbolPaths};
use crate::child_limits::child_command;
use crate::storage::catalogue::{FULL_PROGRESS, IndexResult, Job, SymbolFileTable};
use crate::storage::{BlobKey, FileStore, LocalFile};
use crate::symbols::SymbolStore;

#[derive(Clone)]
pub struct Supervisor {
    pub files: Arc<FileStore>,
    pub symbol_file_table: SymbolFileTable,
    pub symbols: Arc<SymbolStore>,
    pub max_memory: u64,
    pub max_time: Duration,
}

/// Whom a child works for.
pub(super) struct Owner<'a> {
    pub project: &'a str,
    /// A trace is queued again when a file comes for one of its modules.
    pub trace_id: Option<&'a str>,
}

impl Supervisor {
    /// Returns the index, and what the catalogue keeps of it. `progress` stays below [`FULL_PROGRESS`].
    pub(super) async fn index(
        &self,
        job: &Job,
        progress: &AtomicI64,
    ) -> Result<(NamedTempFile, IndexResult), JobError> {
        let index = self.files.new_draft()?;
        let trace = self.files.local_file(&BlobKey::trace(&job.trace_id)).await?;
        let owner = Owner { project: &job.project, trace_id: Some(&job.trace_id) };
        let result = self.run("index-job", &[&trace.path, index.path()], &owner, progress).await?;
        Ok((index, result))
    }

    /// Runs one of this program's hidden commands on some files, the last of which is among the drafts. Dropping the
    /// future kills the child.
    pub(super) async fn run<T: DeserializeOwned>(
        &self,
        command: &str,
        paths: &[&Path],
        owner: &Owner<'_>,
        progress: &AtomicI64,
    ) -> Result<T, JobError> {
        let child = self.spawn(command, paths).map_err(anyhow::Error::from)?;
        match tokio::time::timeout(self.max_time, self.supervise(child, owner, progress)).await {
            Ok(outcome) => outcome?,
            Err(_) => Err(JobError::TimedOut { limit_ns: self.max_time.as_nanos() as u64 }),
        }
    }

    /// The outer error is the server's own, and the inner one is the child's.
    async fn supervise<T: DeserializeOwned>(
        &self,
        mut child: Child,
        owner: &Owner<'_>,
        progress: &AtomicI64,
    ) -> Result<Result<T, JobError>> {
        let mut symbol_files = Vec::new();
        let (mut answers, messages) = child.stdin.take().zip(child.stdout.take()).context("the child has pipes")?;
        let mut lines = BufReader::new(messages).lines();
        // A line that does not parse was cut short by the child's death.
        while let Some(message) = lines.next_line().await?.and_then(|line| serde_json::from_str(&line).ok()) {
            match message {
                Message::Progress(share) => progress.store((share * (FULL_PROGRESS - 1) as f32) as i64, Relaxed),
                Message::FindModule { id, path } => {
                    let paths = self.find_module(owner, id, path, &mut symbol_files).await?;
                    let answer = serde_json::to_string(&paths)? + "\n";
                    // If the child has died, the end of its messages says so.
                    let _ = answers.write_all(answer.as_bytes()).await;
                }
                Message::Finished(result) => return Ok(result),
            }
        }
        Ok(Err(cause_of_death(&child.wait_with_output().await?, self.max_memory)))
    }

    fn spawn(&self, command: &str, paths: &[&Path]) -> std::io::Result<Child> {
        child_command(&[command], paths, self.max_memory)
            .envs(paths.last().and_then(|draft| Some(("TMPDIR", draft.parent()?))))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
    }

    /// Adds the files to `in_use`, which keeps them on the local disk.
    async fn find_module(
        &self,
        owner: &Owner<'_>,
        id: Option<String>,
        path: String,
        in_use: &mut Vec<LocalFile>,
    ) -> Result<SymbolPaths> {
        // The use is recorded before the look-up, so that a file that arrives in between queues the trace again.
        let id = match owner.trace_id {
            Some(trace_id) => self.symbol_file_table.record_use(trace_id, id, path).await?,
            None => id,
        };
        let Some(id) = id else { return Ok(SymbolPaths::default()) };
        let executable = self.symbols.local_file(owner.project, &id, SymbolKind::Executable).await?;
        let debug = self.symbols.local_file(owner.project, &id, SymbolKind::Debuginfo).await?;
        let split = self.symbols.local_file(owner.project, &id, SymbolKind::Dwo).await?;
        let path_of = |file: &Option<LocalFile>| file.as_ref().map(|file| file.path.clone());
        let paths = SymbolPaths { executable: path_of(&executable), debug: path_of(&debug), split: path_of(&split) };
        in_use.extend(executable.into_iter().chain(debug).chain(split));
        Ok(paths)
    }
}

/// Says why a child ended without reporting a result.
fn cause_of_death(output: &Output, max_memory: u64) -> JobError {
    let stderr = String::from_utf8_lossy(&output.stderr);
    match output.status.signal() {
        Some(signal) if signal == Signal::ABORT.as_raw() => {
            tracing::warn!(stderr = ?stderr.trim(), "the indexer aborted");
            JobError::Aborted { limit: max_memory }
        }
        Some(signal) => JobError::Killed { signal },
        None => JobError::Exited(stderr.trim().trim_start_matches("memtrace: ").into()),
    }
}

#[cfg(test)]
mod tests {
    use std::process::ExitStatus;

    use super::*;

    #[test]
    fn a_death_is_judged_by_the_exit_status_alone() {
        let cause = |wait_status, stderr: &str| {
            let output =
                Output { status: ExitStatus::from_raw(wait_status), stdout: Vec::new(), stderr: stderr.into() };
            cause_of_death(&output, 6_000_000).to_string()
        };
        assert!(cause(6, "").starts_with("indexing aborted, most likely because it needs over 6.00 MB of memory;"));
        assert_eq!(cause(9, "out of memory"), "indexing died of signal 9 3 times; is the server short of memory?");
        assert_eq!(cause(101 << 8, "memtrace: out of memory\n"), "indexing failed: out of memory");
    }
}
