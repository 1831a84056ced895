//! Stacks and tables of functions, cut down to the size of a reply.

use std::cmp::Reverse;

use memtrace_model::api::{Functions, Query};
use memtrace_model::diff::Overlay;
use memtrace_model::stacks::{ViewerStacks, prune};

use super::stacks::stacks;
use crate::error::Result;
use crate::store::TraceData;

/// More nodes than a screen has pixels for, and few enough for a browser to take in at once.
const MAX_VIEWER_NODES: usize = 100_000;
const MAX_VIEWER_FUNCTIONS: usize = 20_000;

/// At most `limit` functions, those with the largest own cost first.
pub fn functions(trace: &TraceData, query: &Query, limit: usize) -> Result<Functions> {
    let (metric, stacks) = stacks(trace, query)?;
    let mut functions = stacks.function_rows();
    functions.truncate(limit);
    Ok(Functions { metric, total: stacks.total(), functions })
}

pub fn viewer_stacks(trace: &TraceData, query: &Query) -> Result<ViewerStacks> {
    let (metric, stacks) = stacks(trace, query)?;
    let mut functions = stacks.function_rows();
    let function_count = functions.len() as u64;
    if functions.len() > MAX_VIEWER_FUNCTIONS {
        // Half of the places go to the largest own costs, and the others to the largest totals among the rest.
        functions[MAX_VIEWER_FUNCTIONS / 2..].sort_by_key(|row| Reverse(row.total.unsigned_abs()));
        functions.truncate(MAX_VIEWER_FUNCTIONS);
    }
    let stacks = prune(stacks, MAX_VIEWER_NODES).stacks;
    Ok(ViewerStacks { unit: metric.unit, stacks, functions, function_count, before_after: Vec::new() })
}

/// One trace's stacks laid over the baseline's.
pub fn viewer_overlay(baseline: &TraceData, trace: &TraceData, query: &Query) -> Result<ViewerStacks> {
    let (_, before) = stacks(baseline, query)?;
    let (metric, after) = stacks(trace, query)?;
    let Overlay { stacks, before_after } = Overlay::of(&before, &after).pruned(MAX_VIEWER_NODES);
    Ok(ViewerStacks { unit: metric.unit, stacks, functions: Vec::new(), function_count: 0, before_after })
}
