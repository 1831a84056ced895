//! Sums a cost by the functions that it is attributed to.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::profile::{Attribution, add_wrapping, wrapping_sum};

/// A function with its share of some cost.
#[derive(Clone, Copy)]
pub struct FunctionCost {
    /// Its costliest line.
    pub attribution: Attribution,
    pub value: i64,
}

impl FunctionCost {
    pub fn function(&self) -> u32 {
        self.attribution.frame.function
    }
}

/// The largest cost comes first. `values` are pairs of a site and its cost, and sites without a stack are left out.
pub fn rank_functions(
    attributions: &[Attribution],
    values: impl IntoIterator<Item = (usize, i64)>,
) -> Vec<FunctionCost> {
    let mut by_line = FxHashMap::<Attribution, i64>::default();
    for (site, value) in values {
        if value != 0 && attributions[site].frame.function != 0 {
            add_wrapping(by_line.entry(attributions[site]).or_default(), value);
        }
    }
    let mut lines: Vec<_> =
        by_line.into_iter().map(|(attribution, value)| FunctionCost { attribution, value }).collect();
    lines.sort_by_key(|line| {
        (line.function(), Reverse(line.value), line.attribution.frame.line, line.attribution.wrapper)
    });

    let sum_lines =
        |lines: &[FunctionCost]| FunctionCost { value: wrapping_sum(lines.iter().map(|line| line.value)), ..lines[0] };
    let mut functions: Vec<_> = lines.chunk_by(|a, b| a.function() == b.function()).map(sum_lines).collect();
    functions.sort_by_key(|function| Reverse(function.value));
    functions
}
