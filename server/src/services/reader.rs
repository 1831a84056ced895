//! Finds the blocks and dictionaries that a question about a service needs, and runs it within the memory budget.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use memtrace_analysis::service::tiers::{self, BlockInfo, Coverage, Resolution};
use memtrace_analysis::service::{Block, Dictionary, Scope, SourceBlock, View};
use tokio_util::bytes::Bytes;

use crate::queries::{Admitted, Output, QueryQueue};
use crate::runtime::blocking;
use crate::storage::catalogue::{DictionaryPart, ServiceKey, ServiceTable};
use crate::storage::{BlobCache, BlobKey, FileStore, LocalFile, Weighted};

/// Estimates of what a query takes.
const BYTES_PER_DIGEST: u64 = 1000;
const BYTES_PER_DIGEST_WITH_STACKS: u64 = 8000;
const BYTES_PER_STACK: u64 = 100;
/// Following each stack in each instance takes memory for every stored row, and a day's digest has far more than a minute's.
const STACK_CURVES_BYTES_PER_STORED_BYTE: u64 = 10;

/// What a question needs of its range.
#[derive(Clone, Copy)]
pub struct ViewNeeds {
    resolution: Resolution,
    has_stacks: bool,
    is_chart: bool,
}

impl ViewNeeds {
    pub const TOTALS: Self = Self { resolution: Resolution::Coarsest, has_stacks: false, is_chart: false };
    pub const STACKS: Self = Self { has_stacks: true, ..Self::TOTALS };
    /// The totals of each stretch of time, and with `STACK_CURVES` also its stacks.
    pub const CURVES: Self = Self { resolution: Resolution::Fine, ..Self::TOTALS };
    pub const STACK_CURVES: Self = Self { has_stacks: true, ..Self::CURVES };

    pub fn for_chart(self) -> Self {
        Self { is_chart: true, ..self }
    }

    fn bytes_for(self, block: &BlockInfo) -> u64 {
        let for_stacks = block.digests * BYTES_PER_DIGEST_WITH_STACKS;
        match (self.has_stacks, self.resolution) {
            (false, _) => block.digests * BYTES_PER_DIGEST,
            (true, Resolution::Fine) => for_stacks.max(block.size_bytes * STACK_CURVES_BYTES_PER_STORED_BYTE),
            (true, _) => for_stacks,
        }
    }
}

#[derive(Clone)]
pub struct ViewRequest {
    pub service: ServiceKey,
    pub scope: Scope,
    pub needs: ViewNeeds,
}

/// A view whose files are on this machine, and are yet to be read.
struct Sources {
    scope: Scope,
    is_chart: bool,
    blocks: Vec<(LocalFile, Coverage, usize)>,
    /// The parts of each dictionary that is needed.
    parts: Vec<Vec<DictionaryPart>>,
    /// Empty until the question is admitted, so that those in line hold no memory.
    dictionaries: Vec<Arc<Dictionary>>,
    bytes: u64,
}

impl Sources {
    fn open(&self) -> Result<View> {
        let open = |(file, coverage, dictionary): &(LocalFile, Coverage, usize)| {
            anyhow::Ok(SourceBlock { block: Block::open(&file.path)?, coverage: *coverage, dictionary: *dictionary })
        };
        let new = if self.is_chart { View::for_chart } else { View::new };
        Ok(new(self.scope.clone(), self.blocks.iter().map(open).collect::<Result<_>>()?, self.dictionaries.clone()))
    }
}

fn open_all(all: &[Sources]) -> Result<Vec<View>> {
    all.iter().map(Sources::open).collect()
}

pub struct ServiceReader {
    table: ServiceTable,
    files: Arc<FileStore>,
    queue: Arc<QueryQueue>,
    /// By their last part.
    dictionaries: BlobCache<Arc<Dictionary>>,
}

impl ServiceReader {
    pub fn new(table: ServiceTable, files: Arc<FileStore>, queue: Arc<QueryQueue>, query_memory: u64) -> Self {
        Self { table, files, queue, dictionaries: BlobCache::new(query_memory / 4) }
    }

    async fn dictionary(&self, parts: &[DictionaryPart]) -> Result<Arc<Dictionary>> {
        let names: Vec<_> = parts.iter().map(|part| part.blob.clone()).collect();
        let Some(key) = names.last().map(|name| BlobKey::of_service(name)) else { return Ok(Arc::default()) };
        // A running service adds parts all the time, and the dictionary without them is of no more use.
        names.iter().rev().skip(1).for_each(|name| self.dictionaries.remove(&BlobKey::of_service(name)));
        let load = async {
            let files = self.files.service_files(&names).await?;
            let read = move || Ok(Dictionary::read(&files.iter().map(|file| &file.path).collect::<Vec<_>>())?);
            let dictionary: Dictionary = blocking(read).await?;
            Ok(Weighted { weight: dictionary.memory_bytes() as u64, value: Arc::new(dictionary) })
        };
        self.dictionaries.get_or_load(&key, load).await
    }

    async fn sources(&self, ViewRequest { service, scope, needs }: ViewRequest) -> Result<Sources> {
        let layout = self.table.layout(&service, scope.range.clone()).await?;
        let chosen = tiers::choose(&layout.blocks, layout.horizons, &scope.range, needs.resolution);
        let mut numbers: Vec<_> = chosen.iter().map(|(block, _)| block.dictionary).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let parts_of = |&number: &i64| layout.parts.iter().filter(|part| part.dictionary == number).cloned().collect();
        let parts: Vec<Vec<DictionaryPart>> = numbers.iter().filter(|_| needs.has_stacks).map(parts_of).collect();
        let files = self.files.service_files(chosen.iter().map(|(block, _)| &block.name)).await?;
        let index_of = |number| numbers.partition_point(|&known| known < number);
        let blocks = files
            .into_iter()
            .zip(&chosen)
            .map(|(file, (block, coverage))| (file, *coverage, index_of(block.dictionary)));

        // A part's count includes the stacks of the earlier ones.
        let stacks: u64 = parts.iter().filter_map(|parts| parts.last()).map(|last| last.stacks).sum();
        let bytes = chosen.iter().map(|(block, _)| needs.bytes_for(block)).sum::<u64>() + stacks * BYTES_PER_STACK;
        Ok(Sources {
            scope,
            is_chart: needs.is_chart,
            blocks: blocks.collect(),
            parts,
            dictionaries: Vec::new(),
            bytes,
        })
    }

    /// Waits for the question's turn, and then loads its dictionaries.
    async fn admit(&self, requests: Vec<ViewRequest>) -> Result<Admitted<Vec<Sources>>> {
        let mut all = Vec::new();
        for request in requests {
            all.push(self.sources(request).await?);
        }
        let reservation = self.queue.admit_without_index(all.iter().map(|sources| sources.bytes).sum()).await;
        for sources in &mut all {
            for parts in &sources.parts {
                sources.dictionaries.push(self.dictionary(parts).await?);
            }
        }
        Ok(Admitted { input: all, reservation })
    }

    /// Answers a question whose answer is small. It gets a view for each request.
    pub async fn query<T: Send + 'static>(
        &self,
        requests: Vec<ViewRequest>,
        question: impl FnOnce(&[View]) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.admit(requests).await?.query(|all| question(&open_all(all)?)).await
    }

    /// Makes the body of a reply, which counts against the budget until it has been sent.
    pub async fn reply(
        &self,
        requests: Vec<ViewRequest>,
        encode: impl FnOnce(&[View]) -> Result<Vec<u8>> + Send + 'static,
    ) -> Result<Bytes> {
        self.admit(requests).await?.reply(|all| encode(&open_all(all)?)).await
    }

    /// For output that is written as it is read.
    pub async fn stream(
        &self,
        request: ViewRequest,
        write: impl FnOnce(&View, &mut dyn Write) -> Result<()> + Send + 'static,
    ) -> Result<Output> {
        self.admit(vec![request]).await?.stream(|all, out| write(&all[0].open()?, out)).await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use memtrace_analysis::service::PushedAs;
    use memtrace_analysis::service::tiers::{DAY_US, Tier};

    use super::*;
    use crate::storage::catalogue::{BatchResult, NewSegment};
    use crate::test_app::TestApp;

    #[tokio::test]
    async fn a_question_is_estimated_without_reading_its_dictionary() {
        let app = TestApp::new().await;
        let catalogue = &app.node.catalogue;
        let service = ServiceKey::new("default".into(), "shop".into());
        let segment = NewSegment { id: "id".into(), blob: "blob".into(), size_bytes: 1, pushed: PushedAs::default() };
        catalogue.services.add_segment(&service, segment).await.unwrap();
        let job = catalogue.service_queue.claim(Duration::ZERO).await.unwrap().unwrap();
        let result = BatchResult {
            outcomes: Vec::new(),
            blocks: vec![BlockInfo { name: "block".into(), ..BlockInfo::planned(Tier::Days, 0, 1) }],
            part: Some(DictionaryPart { blob: "absent".into(), dictionary: 1, stacks: 70, size_bytes: 1 }),
            is_part_whole: false,
        };
        catalogue.service_results.add_batch(&job, result).await.unwrap();

        let scope = Scope { project: "default".into(), name: "shop".into(), range: 0..DAY_US, labels: Vec::new() };
        let sources = app.node.service_reader.sources(ViewRequest { service, scope, needs: ViewNeeds::STACKS }).await;
        assert_eq!(sources.unwrap().bytes, 70 * BYTES_PER_STACK);
    }

    #[test]
    fn findings_over_a_month_of_a_large_fleet_run_alone() {
        let day = BlockInfo { digests: 200, size_bytes: 16_000_000, ..BlockInfo::planned(Tier::Days, 0, 1) };
        let default_budget = 1_000_000_000;
        assert!(30 * ViewNeeds::STACK_CURVES.bytes_for(&day) > default_budget);
        assert!(30 * ViewNeeds::STACKS.bytes_for(&day) < default_budget / 10);
    }
}
