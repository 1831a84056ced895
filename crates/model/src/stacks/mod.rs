//! Stacks with one value each: the answer to a query, before it becomes a table, a picture or an export.

mod builder;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::api::FunctionRow;

pub use builder::StacksBuilder;

pub const TRUNCATED: &str = "[truncated]";
pub const SMALLER_STACKS: &str = "[smaller stacks]";

/// Whose code a function is; it decides colour and folding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Own,
    Library,
    /// Allocators, standard libraries and start-up code.
    Runtime,
    Kernel,
    /// Not a function: [`TRUNCATED`] and the like.
    Marker,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Function {
    pub name: String,
    /// The module's file name, or empty.
    pub module: String,
    pub origin: Origin,
}

/// A place in a function. `file` 0 and `line` 0 are unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Frame {
    pub function: u32,
    pub file: u32,
    pub line: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Node {
    pub parent: u32,
    pub frame: u32,
    /// Of the stack that ends here.
    pub value: i64,
}

/// A tree whose parents come before their children. Node 0 is the root: it has no frame and no value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Stacks {
    pub functions: Vec<Function>,
    pub files: Vec<String>,
    pub frames: Vec<Frame>,
    pub nodes: Vec<Node>,
}

/// What the viewer receives for one query.
#[derive(Debug, Serialize, Deserialize)]
pub struct ViewerStacks {
    pub unit: crate::units::Unit,
    pub stacks: Stacks,
    /// Computed before `stacks` was cut to its budget, so these are exact.
    pub functions: Vec<FunctionRow>,
    pub function_count: u64,
    /// In a comparison: each node's value before and after.
    pub sides: Vec<[i64; 2]>,
}

impl Stacks {
    pub fn total(&self) -> i64 {
        self.nodes.iter().fold(0, |sum, node| sum.saturating_add(node.value))
    }

    /// Whether every index leads somewhere, which must be asked of stacks from elsewhere.
    pub fn is_valid(&self) -> bool {
        let is_frame =
            |it: &Frame| (it.function as usize) < self.functions.len() && (it.file as usize) < self.files.len();
        let is_node =
            |(index, it): (usize, &Node)| (it.parent as usize) < index && (it.frame as usize) < self.frames.len();
        !self.nodes.is_empty() && self.frames.iter().all(is_frame) && self.nodes.iter().enumerate().skip(1).all(is_node)
    }

    pub fn frame_of(&self, node: usize) -> Frame {
        self.frames[self.nodes[node].frame as usize]
    }

    pub fn function_of(&self, node: usize) -> &Function {
        &self.functions[self.frame_of(node).function as usize]
    }

    pub fn file_of(&self, frame: Frame) -> Option<&str> {
        (frame.file != 0).then(|| self.files[frame.file as usize].as_str())
    }

    /// The node and its callers, innermost first.
    pub fn ancestry(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&node| Some(self.nodes[node].parent as usize)).take_while(|&node| node != 0)
    }

    /// Each node's `value` with those of all below it.
    pub fn inclusive(&self, value: impl Fn(usize) -> i64) -> Vec<i64> {
        let mut sums: Vec<i64> = (0..self.nodes.len()).map(value).collect();
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            sums[node.parent as usize] = sums[node.parent as usize].saturating_add(sums[index]);
        }
        sums
    }

    /// Calls `visit` with each node and `true` before its children, then with `false` after them.
    pub fn traverse(&self, mut visit: impl FnMut(usize, bool)) {
        let (mut first_child, mut next_sibling) = (vec![0; self.nodes.len()], vec![0; self.nodes.len()]);
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            next_sibling[index] = std::mem::replace(&mut first_child[node.parent as usize], index as u32);
        }
        let mut node = first_child.first().map_or(0, |&child| child as usize);
        while node != 0 {
            visit(node, true);
            if first_child[node] != 0 {
                node = first_child[node] as usize;
                continue;
            }
            while node != 0 {
                visit(node, false);
                if next_sibling[node] != 0 {
                    node = next_sibling[node] as usize;
                    break;
                }
                node = self.nodes[node].parent as usize;
            }
        }
    }

    /// One row for each function with any cost, the largest own cost first. Recursion counts once.
    pub fn function_rows(&self) -> Vec<FunctionRow> {
        let inclusive = self.inclusive(|node| self.nodes[node].value);
        let mut sums = vec![(0i64, 0i64); self.functions.len()];
        let mut open = vec![0u32; self.functions.len()];
        // A line where cost arises beats one that only calls further.
        let mut by_frame = vec![(0u64, 0u64); self.frames.len()];
        self.traverse(|index, entering| {
            let (node, function) = (self.nodes[index], self.frame_of(index).function as usize);
            if !entering {
                return open[function] -= 1;
            }
            let ((own, total), weights) = (&mut sums[function], &mut by_frame[node.frame as usize]);
            *own = own.saturating_add(node.value);
            *total = total.saturating_add(if open[function] == 0 { inclusive[index] } else { 0 });
            weights.0 = weights.0.saturating_add(node.value.unsigned_abs());
            weights.1 = weights.1.saturating_add(inclusive[index].unsigned_abs());
            open[function] += 1;
        });
        let mut costliest = vec![((0, 0), Frame::default()); self.functions.len()];
        for (frame, &weights) in self.frames.iter().zip(&by_frame) {
            let best = &mut costliest[frame.function as usize];
            if weights > best.0 {
                *best = (weights, *frame);
            }
        }
        let all = self.functions.iter().zip(sums).zip(costliest).filter(|((_, sums), _)| *sums != (0, 0));
        let row = |((function, (own, total)), (_, frame)): ((&Function, _), (_, Frame))| FunctionRow {
            function: function.name.clone(),
            module: Some(function.module.clone()).filter(|module| !module.is_empty()),
            origin: function.origin,
            file: self.file_of(frame).map(String::from),
            line: Some(frame.line).filter(|&line| line != 0),
            own,
            total,
        };
        let mut rows: Vec<_> = all.map(row).collect();
        let size = |row: &FunctionRow| (row.own.unsigned_abs(), row.total.unsigned_abs());
        rows.sort_by(|a, b| size(b).cmp(&size(a)).then_with(|| a.function.cmp(&b.function)));
        rows
    }

    /// Inclusive values by the names that `name_of` gives. A stack counts once for a name, however often it has it.
    pub fn totals_by(&self, name_of: impl Fn(&Function) -> String) -> FxHashMap<String, i64> {
        let mut numbers = FxHashMap::<String, usize>::default();
        let number = |function| {
            let next = numbers.len();
            *numbers.entry(name_of(function)).or_insert(next)
        };
        let by_function: Vec<_> = self.functions.iter().map(number).collect();
        let (inclusive, mut sums) = (self.inclusive(|node| self.nodes[node].value), vec![(0i64, 0u32); numbers.len()]);
        self.traverse(|index, entering| {
            let (total, open) = &mut sums[by_function[self.frame_of(index).function as usize]];
            *total = total.saturating_add(if entering && *open == 0 { inclusive[index] } else { 0 });
            *open = if entering { *open + 1 } else { *open - 1 };
        });
        numbers.into_iter().map(|(name, number)| (name, sums[number].0)).filter(|(_, total)| *total != 0).collect()
    }

    /// Keeps the heaviest `budget` nodes. The rest is merged into [`SMALLER_STACKS`] under its nearest kept caller,
    /// so every kept node's inclusive value stays exact. Also returns where each node went.
    pub fn pruned(self, budget: usize) -> (Self, Vec<u32>) {
        if self.nodes.len() <= budget {
            let places = (0..self.nodes.len() as u32).collect();
            return (self, places);
        }
        let weights = self.inclusive(|node| self.nodes[node].value.saturating_abs());
        // Ties go to the lower index, so a kept node's parent is always kept.
        let rank = |index: usize| (std::cmp::Reverse(weights[index]), index);
        let limit = *(0..self.nodes.len()).map(rank).collect::<Vec<_>>().select_nth_unstable(budget.max(1)).1;

        let mut builder = StacksBuilder::default();
        let (mut frames, smaller) = (FxHashMap::default(), builder.marker(SMALLER_STACKS));
        let mut placed = vec![0u32; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().skip(1) {
            let parent = placed[node.parent as usize];
            placed[index] = if rank(index) < limit {
                let frame = self.frame_of(index);
                let copy = || builder.frame(self.function_of(index), self.file_of(frame), frame.line);
                let frame = *frames.entry(node.frame).or_insert_with(copy);
                builder.child(parent, frame)
            } else if rank(node.parent as usize) < limit {
                builder.child(parent, smaller)
            } else {
                parent
            };
            builder.add(placed[index], node.value);
        }
        (builder.finish(), placed)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// From rows like `("main:1;f:7", 5)`.
    pub fn stacks(rows: &[(&str, i64)]) -> Stacks {
        let mut builder = StacksBuilder::default();
        for (stack, value) in rows {
            let leaf = stack.split(';').fold(0, |parent, frame| {
                let (name, line) = frame.split_once(':').unwrap_or((frame, "0"));
                let function = Function { name: name.into(), module: "app".into(), origin: Origin::Own };
                let frame = builder.frame(&function, Some("app.c"), line.parse().unwrap());
                builder.child(parent, frame)
            });
            builder.add(leaf, *value);
        }
        builder.finish()
    }

    fn table(stacks: &Stacks) -> Vec<String> {
        let row = |row: FunctionRow| format!("{}:{} {} {}", row.function, row.line.unwrap_or(0), row.own, row.total);
        stacks.function_rows().into_iter().map(row).collect()
    }

    #[test]
    fn recursion_counts_once_and_the_line_is_where_cost_arises() {
        let stacks = stacks(&[("main:1;f:5;f:5;f:6", 10), ("main:1;f:5;g:9", 30), ("main:2;g:8", -4)]);
        assert_eq!(table(&stacks), ["g:9 26 26", "f:6 10 40", "main:1 0 36"]);
    }

    #[test]
    fn pruning_keeps_totals() {
        let full = stacks(&[("main;big", 100), ("main;a;x", 2), ("main;b;y", -3), ("other;z", 1)]);
        assert_eq!(table(&full.clone().pruned(3).0), ["big:0 100 100", "main:0 0 99"]);
        assert_eq!(full.clone().pruned(3).0.total(), full.total());
        assert_eq!(full.clone().pruned(100).0, full);
    }

    #[test]
    fn a_very_deep_stack_needs_no_recursion() {
        assert_eq!(table(&stacks(&[(&vec!["f"; 300_000].join(";"), 1)])), ["f:0 1 1"]);
    }
}
