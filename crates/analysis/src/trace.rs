//! The crate's public face. Each method hands over to the pipeline, a query or an exporter.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use memtrace_model::api::{Functions, Query, Tree};
use memtrace_model::call_chart::CallChart;
use memtrace_model::function::{BlockCounts, FunctionDetail};
use memtrace_model::stacks::{Stacks, ViewerStacks};
use memtrace_model::summary::{MetricInfo, ProcessInfo, Summary};
use memtrace_model::timeline::{LaneRanking, Lanes, Timeline};

use crate::answers::{self, Question};
use crate::error::Result;
use crate::export::Exporter;
use crate::import::Input;
use crate::pipeline::{self, ReadMode};
use crate::profile::Module;
use crate::query;
use crate::store::TraceData;
use crate::symbolize::SymbolSource;

/// A trace that is ready for questions.
pub struct Trace(pub(crate) TraceData);

impl Trace {
    /// Reads a file of any supported format, with names from `files`.
    pub fn read(input: Input, mode: ReadMode, files: &mut dyn SymbolSource) -> Result<Self> {
        pipeline::read(input, mode, files).map(Self)
    }

    /// Opens what [`ReadMode::Index`] wrote.
    pub fn open_index(path: &Path) -> Result<Self> {
        TraceData::open(path).map(Self)
    }

    /// The modules whose files would give names to the input's stacks.
    pub fn modules_of(input: Input, files: &mut dyn SymbolSource) -> Result<Vec<Module>> {
        pipeline::modules_to_symbolize(input, files)
    }

    /// Roughly the bytes that it holds in memory.
    pub fn memory_bytes(&self) -> usize {
        self.0.profile.memory_bytes()
    }

    /// Roughly the bytes that one query or export takes besides, while it runs.
    pub fn query_bytes(&self) -> usize {
        self.0.profile.query_bytes()
    }

    /// The files that the user's own functions come from.
    pub fn source_files(&self) -> BTreeSet<&str> {
        self.0.profile.code.own_source_files()
    }

    /// The summary of the whole trace.
    pub fn summary(&self) -> &Summary {
        &self.0.profile.summary
    }

    /// The summary with its figures narrowed to the query's range and filters.
    pub fn summary_of(&self, query: &Query) -> Result<Summary> {
        query::summary(&self.0, query)
    }

    /// The processes that ran in the query's range. Empty for formats that do not tell threads apart.
    pub fn processes(&self, query: &Query) -> Result<Vec<ProcessInfo>> {
        query::processes(&self.0, query)
    }

    /// The stacks of the query's metric, without those whose value is 0.
    pub fn stacks(&self, query: &Query) -> Result<(MetricInfo, Stacks)> {
        query::stacks(&self.0, query)
    }

    /// The same stacks, as the API returns them.
    pub fn tree(&self, query: &Query) -> Result<Tree> {
        self.stacks(query).map(|(metric, stacks)| Tree { metric, stacks })
    }

    /// One function's lines, callers and callees.
    pub fn function(&self, query: &Query, name: &str) -> Result<FunctionDetail> {
        query::function(&self.0, query, name)
    }

    /// At most `limit` functions, those with the largest own cost first.
    pub fn functions(&self, query: &Query, limit: usize) -> Result<Functions> {
        query::functions(&self.0, query, limit)
    }

    /// Whether its index holds the answers to the first questions.
    pub fn has_stored_answers(&self) -> bool {
        answers::are_worth_storing(&self.0)
    }

    /// The answer as the server sends it.
    pub fn answer(&self, question: Question, query: &Query) -> Result<Vec<u8>> {
        question.answer(&self.0, query)
    }

    /// This trace's stacks laid over the baseline's. The query names the metric.
    pub fn overlay_for_viewer(&self, baseline: &Self, query: &Query) -> Result<ViewerStacks> {
        query::viewer_overlay(&baseline.0, &self.0, query)
    }

    /// At most `steps` equal steps over the selected range, with the heap split by at most `bands` functions.
    pub fn timeline_with_bands(&self, query: &Query, steps: usize, bands: usize) -> Result<Timeline> {
        query::timeline(&self.0, query, steps, bands)
    }

    /// When at most `limit` threads ran and were blocked, in at most `steps` equal steps.
    pub fn lanes(&self, query: &Query, ranking: &LaneRanking, steps: usize, limit: usize) -> Result<Lanes> {
        query::thread_lanes(&self.0, query, ranking, steps, limit)
    }

    /// The calls of the selection, for a chart that is `steps` wide.
    pub fn call_chart(&self, query: &Query, steps: usize) -> Result<CallChart> {
        query::call_chart(&self.0, query, steps)
    }

    /// The sizes and lifetimes of the selected heap blocks.
    pub fn blocks(&self, query: &Query) -> Result<BlockCounts> {
        query::block_histograms(&self.0, query)
    }

    /// Writes the selection in another tool's format. A bad query fails before anything is written.
    pub fn export(&self, exporter: &Exporter, query: &Query, out: &mut dyn Write) -> Result<()> {
        (exporter.write)(&self.0, query, out)?;
        Ok(out.flush()?)
    }
}
