//! Finds the line of a function at which its cost has risen, which need not be its costliest.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::names::file_name;
use crate::stacks::{Frame, Stacks};

/// By frame: the cost of the stacks that `is_counted` takes, each at the innermost of its nodes that `is_in_function`.
pub fn line_costs(
    trace: &Stacks,
    is_in_function: impl Fn(usize) -> bool,
    is_counted: impl Fn(usize) -> bool,
) -> FxHashMap<Frame, i64> {
    let mut innermost = vec![0; trace.nodes.len()];
    let mut costs = FxHashMap::<Frame, i64>::default();
    for (index, node) in trace.nodes.iter().enumerate().skip(1) {
        innermost[index] = if is_in_function(index) { index } else { innermost[node.parent as usize] };
        if node.value != 0 && innermost[index] != 0 && is_counted(index) {
            let cost = costs.entry(trace.frame_of(innermost[index])).or_default();
            *cost = cost.saturating_add(node.value);
        }
    }
    costs
}

/// The frame of the later trace whose cost has risen most. Each pair has a trace and its [`line_costs`].
///
/// An edit shifts lines. One that costs exactly what some line did before is therefore taken for that line. Any other
/// shifted line seems new, so the costliest of them is chosen.
pub fn most_risen(
    [(before, costs_before), (after, costs_after)]: [(&Stacks, FxHashMap<Frame, i64>); 2],
) -> Option<Frame> {
    let mut earlier = FxHashMap::<_, i64>::default();
    for (&frame, &cost) in &costs_before {
        let sum = earlier.entry(place_of(before, frame)).or_default();
        *sum = sum.saturating_add(cost);
    }
    let earlier_costs: FxHashSet<_> = costs_before.values().collect();
    let rise = |frame, cost: i64| {
        let cost_before = earlier.get(&place_of(after, frame)).copied().unwrap_or(0);
        if earlier_costs.contains(&cost) { 0 } else { cost.saturating_sub(cost_before) }
    };
    let ranked = costs_after.into_iter().max_by_key(|&(frame, cost)| (rise(frame, cost), cost, frame.file, frame.line));
    ranked.map(|(frame, _)| frame)
}

fn place_of(trace: &Stacks, frame: Frame) -> (Option<&str>, u32) {
    (trace.file_of(frame).map(file_name), frame.line)
}
