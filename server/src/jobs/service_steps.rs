//! The steps of a worker on a service that it has claimed. Each has a child make files, stores those, and enters them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use anyhow::{Context, Result};
use memtrace_analysis::service::WrittenBlock;
use memtrace_analysis::service::tiers::{BlockInfo, MergeStep, Tier};
use tempfile::TempDir;

use super::error::JobError;
use super::service_child::{DigestTask, TASK_FILE, Task, TaskResult};
use super::supervisor::{Owner, Supervisor};
use crate::ids::random_id;
use crate::storage::catalogue::{
    BatchResult, DictionaryPart, ServiceJob, ServiceQueue, ServiceResults, ServiceTable, WaitingSegment, now_us,
};
use crate::storage::{BlobKey, LocalFile};
use crate::symbols::DebuginfodClient;

/// A dictionary only grows, as each release brings its own addresses. Beyond this, the service begins a new one.
const MAX_DICTIONARY_STACKS: u64 = 8_000_000;
const MAX_DICTIONARY_PARTS: usize = 32;

pub struct ServiceSteps {
    pub services: ServiceTable,
    pub queue: ServiceQueue,
    pub results: ServiceResults,
    pub supervisor: Supervisor,
    pub debuginfod: Arc<DebuginfodClient>,
}

fn paths_of(files: &[LocalFile]) -> Vec<PathBuf> {
    files.iter().map(|file| file.path.clone()).collect()
}

impl ServiceSteps {
    /// The result's files are in the folder.
    async fn run(&self, job: &ServiceJob, task: &Task) -> Result<(TempDir, TaskResult), JobError> {
        let folder = self.supervisor.files.new_draft_folder()?;
        let write_task = || anyhow::Ok(std::fs::write(folder.path().join(TASK_FILE), serde_json::to_vec(task)?)?);
        write_task()?;
        let owner = Owner { project: &job.service.project, trace_id: None };
        let result = self.supervisor.run("service-job", &[folder.path()], &owner, &AtomicI64::new(0)).await?;
        Ok((folder, result))
    }

    /// Returns the blob's name and its size.
    async fn store(&self, path: &Path) -> Result<(String, u64)> {
        let (name, size) = (random_id(), path.metadata()?.len());
        let draft = self.supervisor.files.new_draft()?;
        std::fs::rename(path, draft.path())?;
        self.supervisor.files.persist(draft, &BlobKey::of_service(&name)).await?;
        Ok((name, size))
    }

    async fn store_block(&self, path: &Path, written: WrittenBlock, info: BlockInfo) -> Result<BlockInfo> {
        Ok(BlockInfo {
            name: self.store(path).await?.0,
            digests: written.digests,
            size_bytes: written.size_bytes,
            ..info
        })
    }

    pub async fn digest(&self, job: &ServiceJob, segments: &[WaitingSegment]) -> Result<(), JobError> {
        let mut parts = self.services.layout(&job.service, 0..0).await?.parts;
        let current = parts.last().filter(|last| last.stacks < MAX_DICTIONARY_STACKS).map(|last| last.dictionary);
        let dictionary = current.unwrap_or(job.run);
        parts.retain(|part| part.dictionary == dictionary);
        let is_part_whole = parts.len() >= MAX_DICTIONARY_PARTS;
        let part_files = self.supervisor.files.service_files(parts.iter().map(|part| &part.blob)).await?;
        let segment_files = self.supervisor.files.service_files(segments.iter().map(|segment| &segment.blob)).await?;
        let task = DigestTask {
            segments: paths_of(&segment_files)
                .into_iter()
                .zip(segments.iter().map(|found| found.pushed.clone()))
                .collect(),
            dictionary_parts: paths_of(&part_files),
            is_part_whole,
            has_new_symbols: job.new_symbol_files.is_some(),
            expired_numbers: self.queue.expired_numbers(job).await?,
        };
        let (_folder, made) = self.run(job, &Task::Digest(task)).await?;

        let outcomes = segments.iter().map(|segment| segment.id.clone()).zip(made.outcomes).collect();
        let mut result = BatchResult { outcomes, blocks: Vec::new(), part: None, is_part_whole };
        for (path, period_us, written) in made.blocks {
            let info = BlockInfo::planned(Tier::Segments, period_us, dictionary);
            result.blocks.push(self.store_block(&path, written, info).await?);
        }
        if let Some((path, stacks)) = made.part {
            let (blob, size_bytes) = self.store(&path).await?;
            result.part = Some(DictionaryPart { blob, dictionary, stacks, size_bytes });
        }
        self.results.add_batch(job, result).await?;
        for id in &made.modules_without_lines {
            self.debuginfod.fetch_in_background(&job.service.project, id);
        }
        Ok(())
    }

    /// Does the next merge that is due. Returns false if there is none, or if the job is no longer wanted.
    pub async fn merge_next(&self, job: &ServiceJob) -> Result<bool, JobError> {
        let blocks = self.services.layout(&job.service, 0..i64::MAX).await?.blocks;
        let Some(step) = MergeStep::next(&blocks, now_us()) else { return Ok(false) };
        let files = self.supervisor.files.service_files(step.inputs.iter().map(|block| &block.name)).await?;
        let (_folder, made) = self.run(job, &Task::Merge { blocks: paths_of(&files), grouping: step.grouping }).await?;
        let (path, _, written) = made.blocks.first().context("a merge makes a block")?;
        let output = self.store_block(path, *written, step.output).await?;
        Ok(self.results.add_merge(job, MergeStep { output, ..step }).await?)
    }
}
