//! The questions that a trace's page asks first, and their answers as the server sends them.
//!
//! The index of a large trace holds those answers, so that its first picture waits neither for the index to be loaded nor for
//! a pass over all stacks.

use std::path::Path;

use memtrace_model::api::Query;
use memtrace_model::summary::Summary;
use serde::Serialize;

use crate::error::Result;
use crate::query;
use crate::store::{TraceData, index};

/// With fewer stacks, the answers take a few milliseconds.
const MIN_STACKS: usize = 50_000;

#[derive(Clone, Copy, Debug, Serialize)]
pub enum Question {
    /// In JSON.
    Summary,
    /// In JSON.
    Processes,
    /// The stacks and functions, cut down to what a browser can take in, in the viewer's private format.
    ViewerStacks,
}

impl Question {
    pub(crate) fn answer(self, trace: &TraceData, query: &Query) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Summary => json(&query::summary(trace, query)?),
            Self::Processes => json(&query::processes(trace, query)?),
            Self::ViewerStacks => {
                bincode::serialize(&query::viewer_stacks(trace, query)?).expect("they are plain data")
            }
        })
    }

    /// Whether it is worth opening an index to look for the answer.
    pub fn may_be_stored(query: &Query) -> bool {
        Query { metric: None, fold: None, fold_plumbing: None, ..query.clone() } == Query::default()
    }

    /// Reads nothing else of the index.
    pub fn stored_answer(self, index: &Path, query: &Query) -> Result<Option<Vec<u8>>> {
        index::read_answer(&index::open(index)?, &self.key(query))
    }

    fn key(self, query: &Query) -> Vec<u8> {
        json(&(self, query))
    }
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the model has only string keys")
}

pub(crate) fn are_worth_storing(trace: &TraceData) -> bool {
    trace.profile.code.stacks.len() >= MIN_STACKS
}

/// The answers to store, each after its key. A question that fails here does so again when it is asked.
pub(crate) fn prepare(trace: &TraceData) -> Vec<(Vec<u8>, Vec<u8>)> {
    if !are_worth_storing(trace) {
        return Vec::new();
    }
    let (first, whole) = (first_query(&trace.profile.summary), Query::default());
    let asked = [(Question::Processes, &whole), (Question::Summary, &first), (Question::ViewerStacks, &first)];
    let answer = |(question, query): (Question, _)| Some((question.key(query), question.answer(trace, query).ok()?));
    asked.into_iter().filter_map(answer).collect()
}

/// What `web/lib/metrics.js` chooses for a link without parameters.
fn first_query(summary: &Summary) -> Query {
    let metric = summary.metrics.first();
    Query {
        metric: metric.map(|metric| metric.name.clone()),
        fold: metric.map(|metric| metric.folds),
        fold_plumbing: Some(true),
        ..Query::default()
    }
}
