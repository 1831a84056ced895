//! The child process that digests a service's new segments, or merges its blocks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use memtrace_analysis::service::{Batch, Block, Dictionary, Grouping, PushedAs, WrittenBlock, merge_blocks};
use memtrace_analysis::{Error, Input};
use serde::{Deserialize, Serialize};

use super::child::{self, ServerSymbols};
use crate::storage::catalogue::SegmentOutcome;

pub const TASK_FILE: &str = "task.json";

#[derive(clap::Args)]
pub struct ServiceChildOptions {
    /// The folder that holds task.json and receives the results
    folder: PathBuf,
    /// The limit on its memory, in bytes
    #[arg(long)]
    max_memory: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    Digest(DigestTask),
    Merge { blocks: Vec<PathBuf>, grouping: Grouping },
}

#[derive(Serialize, Deserialize)]
pub struct DigestTask {
    pub segments: Vec<(PathBuf, PushedAs)>,
    pub dictionary_parts: Vec<PathBuf>,
    /// The new part is to hold the whole dictionary.
    pub is_part_whole: bool,
    pub has_new_symbols: bool,
    pub expired_numbers: BTreeMap<String, Vec<Range<u64>>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct TaskResult {
    /// One for each of the task's segments, in their order.
    pub outcomes: Vec<SegmentOutcome>,
    /// Each block's file, the start of its hour (0 after a merge), and its counts.
    pub blocks: Vec<(PathBuf, i64, WrittenBlock)>,
    /// Its file, and the number of stacks in the dictionary.
    pub part: Option<(PathBuf, u64)>,
    /// The ids of the modules that lack lines.
    pub modules_without_lines: Vec<String>,
}

pub fn run(options: &ServiceChildOptions) -> Result<()> {
    let folder = &options.folder;
    child::run(options.max_memory, || match serde_json::from_slice(&fs::read(folder.join(TASK_FILE))?)? {
        Task::Digest(task) => digest(&task, folder),
        Task::Merge { blocks, grouping } => {
            let blocks = blocks.iter().map(|path| Block::open(path)).collect::<Result<Vec<_>, _>>()?;
            let path = folder.join("merged");
            let written = merge_blocks(&blocks, grouping)?.write(&path)?;
            Ok(TaskResult { blocks: vec![(path, 0, written)], ..TaskResult::default() })
        }
    })
}

fn digest(task: &DigestTask, folder: &Path) -> Result<TaskResult> {
    let mut result = TaskResult::default();
    let mut batch = Batch::new(Dictionary::read(&task.dictionary_parts)?);
    for (path, pushed) in &task.segments {
        let is_repeat = |instance: &str, number| {
            task.expired_numbers.get(instance).into_iter().flatten().any(|range| range.contains(&number))
        };
        result.outcomes.push(
            match batch.add(Input::from_file(File::open(path)?)?, pushed, &mut ServerSymbols, is_repeat) {
                Ok(Some(receipt)) => SegmentOutcome::Added(receipt.into()),
                Ok(None) => SegmentOutcome::Repeat,
                Err(Error::Input(cause)) => SegmentOutcome::Failed(cause),
                Err(other) => return Err(other.into()),
            },
        );
    }
    result.modules_without_lines = batch.name_addresses(&mut ServerSymbols, task.has_new_symbols);
    if let Some(content) = batch.dictionary_part(task.is_part_whole)? {
        let path = folder.join("dictionary");
        fs::write(&path, content)?;
        result.part = Some((path, batch.stack_count() as u64));
    }
    for (hour_us, block) in batch.into_blocks()? {
        let path = folder.join(hour_us.to_string());
        result.blocks.push((path.clone(), hour_us, block.write(&path)?));
    }
    Ok(result)
}
