//! A service's blocks in a folder, kept as the server keeps them.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use memtrace_model::service::{LabelFilter, ServiceRetention};
use memtrace_model::summary::Summary;

use super::recorder::{Folded, Segment, folded, input_of, query};
use crate::NoFiles;
use crate::service::tiers::{self, BlockInfo, Horizons, MergeStep, Resolution, Tier};
use crate::service::*;

pub struct Store {
    folder: tempfile::TempDir,
    file_count: usize,
    parts: Vec<PathBuf>,
    pub blocks: Vec<BlockInfo>,
    horizons: Horizons,
}

impl Store {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { folder, file_count: 0, parts: Vec::new(), blocks: Vec::new(), horizons: Horizons::default() }
    }

    fn new_name(&mut self) -> String {
        self.file_count += 1;
        self.file_count.to_string()
    }

    fn open(&self, block: &BlockInfo) -> Block {
        Block::open(&self.folder.path().join(&block.name)).unwrap()
    }

    fn write(&mut self, writer: BlockWriter, info: BlockInfo) {
        let name = self.new_name();
        let WrittenBlock { digests, size_bytes } = writer.write(&self.folder.path().join(&name)).unwrap();
        self.blocks.push(BlockInfo { name, digests, size_bytes, ..info });
    }

    pub fn add<'a>(&mut self, segments: impl IntoIterator<Item = &'a Segment>) {
        self.push(segments, &PushedAs::default());
    }

    /// Each file is received at its end.
    pub fn push<'a>(&mut self, segments: impl IntoIterator<Item = &'a Segment>, pushed: &PushedAs) {
        let mut batch = Batch::new(Dictionary::read(&self.parts).unwrap());
        for segment in segments {
            let pushed = PushedAs { received_us: segment.end_us, ..pushed.clone() };
            batch.add(input_of(&segment.file), &pushed, &mut NoFiles, |_, _| false).unwrap();
        }
        batch.name_addresses(&mut NoFiles, false);
        if let Some(part) = batch.dictionary_part(false).unwrap() {
            let name = self.new_name();
            self.parts.push(self.folder.path().join(name));
            std::fs::write(self.parts.last().unwrap(), part).unwrap();
        }
        for (hour_us, writer) in batch.into_blocks().unwrap() {
            self.write(writer, BlockInfo::planned(Tier::Segments, hour_us, 0));
        }
    }

    /// Does at most this many of the merges that are due.
    pub fn merge(&mut self, now_us: i64, max_steps: usize) {
        for _ in 0..max_steps {
            let Some(step) = MergeStep::next(&self.blocks, now_us) else { return };
            let inputs: Vec<_> = step.inputs.iter().map(|block| self.open(block)).collect();
            self.blocks.retain(|block| !step.inputs.contains(block));
            if step.is_roll_up() {
                self.blocks.extend(step.inputs.iter().map(|block| BlockInfo { is_rolled: true, ..block.clone() }));
            }
            self.write(merge_blocks(&inputs, step.grouping).unwrap(), step.output);
        }
    }

    pub fn expire(&mut self, retention: ServiceRetention, now_us: i64) {
        self.horizons = self.horizons.advanced(retention, now_us);
        self.blocks.retain(|block| !self.horizons.has_expired(block));
    }

    pub fn view(&self, range: &Range<i64>, labels: &[LabelFilter], resolution: Resolution) -> View {
        let chosen = tiers::choose(&self.blocks, self.horizons, range, resolution);
        let blocks =
            chosen.iter().map(|&(block, coverage)| SourceBlock { block: self.open(block), coverage, dictionary: 0 });
        let scope = Scope { project: "p".into(), name: "app".into(), range: range.clone(), labels: labels.to_vec() };
        View::new(scope, blocks.collect(), vec![Arc::new(Dictionary::read(&self.parts).unwrap())])
    }

    pub fn judged(&self, range: &Range<i64>) -> Summary {
        let view = self.view(range, &[], Resolution::Fine);
        let mut summary = summary(&view);
        judge(&view, &mut summary).unwrap();
        summary
    }
}

pub fn folded_view(view: &View, metric: &str) -> Folded {
    if view.is_empty() {
        return Folded::new();
    }
    folded(&trace_of(view, &summary(view), &query(metric)).unwrap(), metric)
}
