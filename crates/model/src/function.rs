//! One function: its lines, its neighbours and its blocks.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::names::answers_to;
use crate::stacks::{Function, Stacks};
use crate::summary::MetricInfo;

const MAX_NEIGHBOURS: usize = 200;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FunctionDetail {
    pub metric: MetricInfo,
    /// Of all stacks in the selection.
    pub whole: i64,
    #[serde(rename = "self")]
    pub own: i64,
    pub total: i64,
    /// Inclusive costs, the largest first. A recursive stack counts once: for its innermost line and callee, and for
    /// its outermost caller.
    pub lines: Vec<LineCost>,
    pub callers: Vec<Neighbour>,
    pub callees: Vec<Neighbour>,
    /// The function's costliest stack, innermost first, as text.
    pub stack: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LineCost {
    pub file: String,
    pub line: u32,
    pub value: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Neighbour {
    pub function: Function,
    pub value: i64,
}

/// The blocks that were allocated in a selection. A list is `None` if the trace cannot tell.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct BlockCounts {
    /// In bytes.
    pub sizes: Option<Vec<Bucket>>,
    /// In nanoseconds, of those that were also freed in it.
    pub lifetimes: Option<Vec<Bucket>>,
    pub survivors: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Bucket {
    /// Inclusive. It starts above the previous one's.
    pub up_to: u64,
    pub blocks: u64,
}

fn ranked<K: Ord + Copy>(sums: FxHashMap<K, i64>) -> impl Iterator<Item = (K, i64)> {
    let mut all: Vec<_> = sums.into_iter().filter(|(_, value)| *value != 0).collect();
    all.sort_by_key(|&(key, value)| (Reverse(value.unsigned_abs()), key));
    all.into_iter()
}

impl FunctionDetail {
    pub fn of(metric: MetricInfo, stacks: &Stacks, name: &str) -> Self {
        let is_meant: Vec<_> = stacks.functions.iter().map(|function| answers_to(&function.name, name)).collect();
        let (mut lines, mut callers, mut callees) =
            <(FxHashMap<_, i64>, FxHashMap<_, i64>, FxHashMap<_, i64>)>::default();
        let (mut own, mut total, mut costliest) = (0i64, 0i64, (0, 0));
        // By node: the outermost and innermost nodes of the function on its stack, and the node after the latter.
        let mut marks = vec![[0usize; 3]; stacks.nodes.len()];
        for (index, node) in stacks.nodes.iter().enumerate().skip(1) {
            let [outer, inner, next] = marks[node.parent as usize];
            marks[index] = match is_meant[stacks.frame_of(index).function as usize] {
                true => [if outer == 0 { index } else { outer }, index, 0],
                false => [outer, inner, if next == 0 && inner != 0 { index } else { next }],
            };
            let [outer, inner, next] = marks[index];
            if outer == 0 {
                continue;
            }
            let add = |sum: &mut i64| *sum = sum.saturating_add(node.value);
            let (frame, caller) = (stacks.frame_of(inner), stacks.nodes[outer].parent as usize);
            add(&mut total);
            add(if next == 0 { &mut own } else { callees.entry(stacks.frame_of(next).function).or_default() });
            if caller != 0 {
                add(callers.entry(stacks.frame_of(caller).function).or_default());
            }
            if frame.file != 0 && frame.line != 0 {
                add(lines.entry((frame.file, frame.line)).or_default());
            }
            costliest = costliest.max((node.value.unsigned_abs(), index));
        }
        let neighbours = |sums| {
            let neighbour =
                |(id, value): (u32, i64)| Neighbour { function: stacks.functions[id as usize].clone(), value };
            ranked(sums).take(MAX_NEIGHBOURS).map(neighbour).collect()
        };
        let line = |((file, line), value): ((u32, u32), i64)| LineCost {
            file: stacks.files[file as usize].clone(),
            line,
            value,
        };
        let text = |node| {
            let (name, frame) = (&stacks.function_of(node).name, stacks.frame_of(node));
            stacks.file_of(frame).map_or(name.clone(), |file| format!("{name} at {file}:{}", frame.line))
        };
        Self {
            metric,
            whole: stacks.total(),
            own,
            total,
            lines: ranked(lines).map(line).collect(),
            callers: neighbours(callers),
            callees: neighbours(callees),
            stack: stacks.ancestry(costliest.1).map(text).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stacks::tests::stacks;
    use crate::units::Unit;

    #[test]
    fn lines_callers_and_callees_each_add_up_under_recursion() {
        let stacks =
            stacks(&[("main:1;f:5;f:5;f:6", 10), ("main:1;f:5;f:7;g:9;h:2", 30), ("run:2;f:7;g:9", 4), ("g:9", 99)]);
        let metric = MetricInfo { name: String::new(), label: String::new(), unit: Unit::Count, folds: false };
        let detail = FunctionDetail::of(metric, &stacks, "f");
        let named =
            |all: &[Neighbour]| all.iter().map(|it| format!("{} {}", it.function.name, it.value)).collect::<Vec<_>>();
        assert_eq!((detail.own, detail.total, detail.whole), (10, 44, 143));
        assert_eq!(detail.lines.iter().map(|it| (it.line, it.value)).collect::<Vec<_>>(), [(7, 34), (6, 10)]);
        assert_eq!([named(&detail.callers), named(&detail.callees)], [vec!["main 40", "run 4"], vec!["g 34"]]);
        assert_eq!(detail.stack[0], "h at app.c:2");
    }
}
