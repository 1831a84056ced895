//! The stacks of two traces, merged into one tree by their matching functions.

use std::cmp::Reverse;

use super::matching::{Member, for_each_group};
use crate::stacks::{BeforeAfter, Function, Pruned, Stacks, StacksBuilder, prune};

/// One tree with a node for each path of functions, so that moved lines and addresses make no difference.
pub struct Overlay {
    /// Each function has a single frame, and a node's value is the larger magnitude of its two.
    pub stacks: Stacks,
    /// Each node's own value in the two traces.
    pub before_after: Vec<BeforeAfter>,
}

/// One of the two traces of an overlay.
pub struct MergedTrace<'a> {
    pub stacks: &'a Stacks,
    /// By its node: the overlay's.
    pub merged_nodes: Vec<u32>,
}

impl Overlay {
    pub fn of(before: &Stacks, after: &Stacks) -> Self {
        Self::with_traces(before, after).0
    }

    pub(super) fn with_traces<'a>(before: &'a Stacks, after: &'a Stacks) -> (Self, [MergedTrace<'a>; 2]) {
        let mut builder = OverlayBuilder::default();
        // The later trace goes first, so that its lines are the ones shown.
        let [frames_after, frames_before] = builder.add_frames([after, before]);
        let merged_nodes = builder.add_trace(after, &frames_after, |value| BeforeAfter { before: 0, after: value });
        let after = MergedTrace { stacks: after, merged_nodes };
        let merged_nodes = builder.add_trace(before, &frames_before, |value| BeforeAfter { before: value, after: 0 });
        (builder.finish(), [MergedTrace { stacks: before, merged_nodes }, after])
    }

    /// Keeps the heaviest `max_nodes` nodes, as [`prune`] does.
    pub fn pruned(self, max_nodes: usize) -> Self {
        let Pruned { stacks, new_nodes } = prune(&self.stacks, max_nodes);
        let mut before_after = vec![BeforeAfter::default(); stacks.nodes.len()];
        for (new_node, values) in new_nodes.into_iter().zip(self.before_after) {
            before_after[new_node as usize].accumulate(values);
        }
        Self { stacks, before_after }
    }
}

#[derive(Default)]
struct OverlayBuilder {
    stacks: StacksBuilder,
    before_after: Vec<BeforeAfter>,
}

impl OverlayBuilder {
    /// Gives each group of matching functions one frame, at its costliest line in the first trace that has it. Returns
    /// the frame of each function of each trace.
    fn add_frames(&mut self, traces: [&Stacks; 2]) -> [Vec<u32>; 2] {
        let costs = traces.map(|trace| trace.function_costs(|node| trace.nodes[node].value));
        let mut frames = traces.map(|trace| vec![0; trace.functions.len()]);
        for_each_group(traces, |members, namesake| {
            let side = members[0].side;
            let rank = |member: &&Member| (member.side, Reverse(costs[member.side][member.function].magnitude()));
            let costliest = members.iter().min_by_key(rank).unwrap_or(&members[0]).function;
            let place = costs[side][costliest].costliest_frame;
            let function = Function { namesake, ..traces[side].functions[members[0].function].clone() };
            let frame = self.stacks.frame(&function, traces[side].file_of(place), place.line);
            for member in members {
                frames[member.side][member.function] = frame;
            }
        });
        frames
    }

    /// `on_its_side` says which of the two traces a value is from. Returns the overlay's node for each of the trace's.
    fn add_trace(
        &mut self,
        trace: &Stacks,
        frame_by_function: &[u32],
        on_its_side: fn(i64) -> BeforeAfter,
    ) -> Vec<u32> {
        let mut merged_nodes = vec![0; trace.nodes.len()];
        for (index, node) in trace.nodes.iter().enumerate().skip(1) {
            let frame = frame_by_function[trace.frame_of(index).function as usize];
            merged_nodes[index] = self.stacks.child(merged_nodes[node.parent as usize], frame);
            let merged = merged_nodes[index] as usize;
            if merged >= self.before_after.len() {
                self.before_after.resize(merged + 1, BeforeAfter::default());
            }
            self.before_after[merged].accumulate(on_its_side(node.value));
        }
        merged_nodes
    }

    fn finish(mut self) -> Overlay {
        for (node, values) in self.before_after.iter().enumerate() {
            self.stacks.add(node as u32, values.before.saturating_abs().max(values.after.saturating_abs()));
        }
        let stacks = self.stacks.finish();
        // Two empty traces have added nothing, not even for the root.
        self.before_after.resize(stacks.nodes.len(), BeforeAfter::default());
        Overlay { stacks, before_after: self.before_after }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stacks::fixtures::stacks;

    #[test]
    fn pruning_keeps_the_totals_of_both_traces() {
        let before = stacks(&[("main;load", 60), ("main;touch", 8), ("main;old", 3)]);
        let after = stacks(&[("main;load", 60), ("main;touch", 24), ("main;new", 5)]);
        let overlay = Overlay::of(&before, &after).pruned(3);
        let describe = |node: usize| {
            let BeforeAfter { before, after } = overlay.before_after[node];
            (overlay.stacks.function_of(node).name.as_str(), before, after)
        };
        let nodes: Vec<_> = (1..overlay.stacks.nodes.len()).map(describe).collect();
        assert_eq!(nodes, [("main", 0, 0), ("load", 60, 60), ("[smaller stacks]", 11, 29)]);
    }
}
