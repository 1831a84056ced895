//! Finds the functions that are to blame for an increase between two traces.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::change::Change;
use super::changed_line::{line_costs, most_risen};
use super::overlay::{MergedTrace, Overlay};
use crate::blame::{OwnFrames, Role, Share, blame};
use crate::stacks::{BeforeAfter, Frame, Origin, Stacks};

const MAX_CULPRITS: usize = 3;

/// The functions that explain most of the increase, the largest first, each with the cost that it is blamed for. Those
/// with a tenth of the first one's increase, or less, are left out.
pub fn find_culprits(overlay: &Overlay, traces: &[MergedTrace; 2]) -> Vec<Change> {
    let blamed_frames = blame_nodes(overlay);
    let mut by_frame = FxHashMap::<u32, BeforeAfter>::default();
    for (frame, &cost) in blamed_frames.iter().zip(&overlay.before_after) {
        if let Some(frame) = frame {
            by_frame.entry(*frame).or_default().accumulate(cost);
        }
    }
    let mut blamed: Vec<_> = by_frame.into_iter().collect();
    blamed.sort_by_key(|&(frame, cost)| (Reverse(cost.difference()), frame));
    let threshold = blamed.first().map_or(0, |(_, cost)| cost.difference() / 10).max(0);
    let to_change = |(frame, BeforeAfter { before, after }): (u32, BeforeAfter)| {
        let function = overlay.stacks.function_of_frame(frame);
        let (stacks, place) = match risen_line(frame, overlay, traces, &blamed_frames) {
            Some(place) => (traces[1].stacks, place),
            None => (&overlay.stacks, overlay.stacks.frames[frame as usize]),
        };
        Change {
            function: function.name.clone(),
            before,
            after,
            origin: function.origin,
            file: stacks.file_of(place).map(String::from),
            line: place.known_line(),
        }
    };
    blamed.into_iter().take(MAX_CULPRITS).filter(|(_, cost)| cost.difference() > threshold).map(to_change).collect()
}

/// By node that has a cost: the frame that is blamed for it. In an overlay, each function has one frame.
fn blame_nodes(overlay: &Overlay) -> Vec<Option<u32>> {
    let frames = OwnNodes::new(&overlay.stacks);
    let costs = overlay.before_after.iter().enumerate().filter(|(_, cost)| **cost != BeforeAfter::default());
    let to_share = |(node, cost): (usize, &BeforeAfter)| {
        let share = Share { change: cost.difference() as f64, unchanged: cost.before.unsigned_abs() as f64 };
        (frames.innermost[node].unwrap_or(node), share)
    };
    let shares: Vec<_> = costs.clone().map(to_share).collect();

    let mut blamed_frames = vec![None; overlay.before_after.len()];
    for (blamed, (node, _)) in blame(&frames, &shares).into_iter().zip(costs) {
        blamed_frames[node] = Some(frames.function(blamed.node));
    }
    blamed_frames
}

/// The frame of the later trace at which the cost that `culprit` is blamed for has risen most.
fn risen_line(
    culprit: u32,
    overlay: &Overlay,
    traces: &[MergedTrace; 2],
    blamed_frames: &[Option<u32>],
) -> Option<Frame> {
    most_risen(traces.each_ref().map(|MergedTrace { stacks, merged_nodes }| {
        let is_in_culprit = |node: usize| overlay.stacks.nodes[merged_nodes[node] as usize].frame == culprit;
        let is_blamed_on_it = |node: usize| blamed_frames[merged_nodes[node] as usize] == Some(culprit);
        (*stacks, line_costs(stacks, is_in_culprit, is_blamed_on_it))
    }))
}

/// The nodes of an overlay that are the user's own code. Their frames stand for their functions.
struct OwnNodes<'a> {
    stacks: &'a Stacks,
    /// By node: the innermost own node of its stack.
    innermost: Vec<Option<usize>>,
    /// By frame.
    roles: Vec<Role>,
}

impl<'a> OwnNodes<'a> {
    fn new(stacks: &'a Stacks) -> Self {
        let mut innermost = vec![None; stacks.nodes.len()];
        for (index, node) in stacks.nodes.iter().enumerate().skip(1) {
            let is_own = stacks.function_of(index).origin == Origin::Own;
            innermost[index] = if is_own { Some(index) } else { innermost[node.parent as usize] };
        }
        let role_of = |frame: usize| Role::of(&stacks.function_of_frame(frame as u32).name);
        Self { stacks, innermost, roles: (0..stacks.frames.len()).map(role_of).collect() }
    }
}

impl OwnFrames for OwnNodes<'_> {
    type Node = usize;

    fn caller(&self, node: usize) -> Option<usize> {
        self.innermost[self.stacks.nodes[node].parent as usize]
    }

    fn function(&self, node: usize) -> u32 {
        self.stacks.nodes[node].frame
    }

    fn line(&self, _: usize) -> u32 {
        0
    }

    fn role(&self, frame: u32) -> Role {
        self.roles[frame as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stacks::fixtures::stacks;

    fn changes(before: &[(&str, i64)], after: &[(&str, i64)]) -> Vec<Change> {
        let (before, after) = (stacks(before), stacks(after));
        let (overlay, traces) = Overlay::with_traces(&before, &after);
        find_culprits(&overlay, &traces)
    }

    fn places(before: &[(&str, i64)], after: &[(&str, i64)]) -> Vec<String> {
        let describe =
            |Change { file, line, before, after, .. }| format!("{}:{} {before} {after}", file.unwrap(), line.unwrap());
        changes(before, after).into_iter().map(describe).collect()
    }

    fn culprits(before: &[(&str, i64)], after: &[(&str, i64)]) -> Vec<String> {
        let found = changes(before, after);
        found.iter().map(|change| format!("{} {} {}", change.function, change.before, change.after)).collect()
    }

    #[test]
    fn the_culprit_is_the_caller_that_changed() {
        let before = [("main;load;blob;xmalloc", 60), ("main;touch;blob;xmalloc", 8), ("main;old", 3)];
        let after = [("main;load;blob;xmalloc", 60), ("main;touch;blob;xmalloc", 24), ("main;new", 5)];
        assert_eq!(culprits(&before, &after), ["touch 8 24", "new 0 5"]);
    }

    #[test]
    fn a_function_that_changed_for_all_callers_is_the_culprit_itself() {
        assert_eq!(culprits(&[("a;f", 10), ("b;f", 20)], &[("a;f", 20), ("b;f", 40)]), ["f 30 60"]);
    }

    /// The culprit if only this stack has grown.
    fn culprit_of(stack: &str) -> String {
        culprits(&[(stack, 1)], &[(stack, 9)]).concat().replace(" 1 9", "")
    }

    #[test]
    fn blame_passes_what_is_a_wrapper_by_name_but_stops_short_of_main() {
        assert_eq!(culprit_of("main;serve;push_job;dictAdd;make_node;zmalloc;zmalloc"), "push_job");
        assert_eq!(culprit_of("main;make_row;xmalloc"), "make_row");
        assert_eq!(culprit_of("main;serve;grow_buffer;xmalloc"), "grow_buffer");
    }

    #[test]
    fn a_name_is_preferred_to_an_address_unless_it_is_main() {
        assert_eq!(culprit_of("main;PrepareQuery;app+0x12;palloc;app+0x34"), "PrepareQuery");
        assert_eq!(culprit_of("main;app+0x12;app+0x34"), "app+0x34");
    }

    #[test]
    fn blame_passes_a_bounded_number_of_wrappers() {
        let wrappers: Vec<_> = (0..20).rev().map(|depth| format!("malloc{depth}")).collect();
        assert_eq!(culprit_of(&format!("main;{}", wrappers.join(";"))), "malloc12");
    }

    #[test]
    fn of_two_namesakes_the_one_that_grew_is_the_culprit() {
        let before = [("main;load@/v1/big.py:3", 900), ("main;load@/v1/small.py:4", 10)];
        let after = [("main;load@/v2/big.py:3", 900), ("main;load@/v2/small.py:4", 90)];
        assert_eq!(places(&before, &after), ["/v2/small.py:4 10 90"]);
    }

    #[test]
    fn a_culprits_line_is_the_one_that_grew() {
        let before = [("main;f:1", 900), ("main;f:2", 10)];
        assert_eq!(places(&before, &[("main;f:1", 901), ("main;f:2", 90)]), ["app.c:2 910 991"]);
        assert_eq!(places(&before, &[("main;f:6", 900), ("main;f:7", 90)]), ["app.c:7 910 990"]);
    }

    #[test]
    fn a_culprits_line_has_only_the_cost_that_it_is_blamed_for() {
        let after = [("main;f:1;parse:9", 500), ("main;f:2;f:3;xmalloc", 90), ("main;f:4", 5)];
        assert_eq!(places(&[], &after), ["app.c:9 0 500", "app.c:3 0 95"]);
    }

    #[test]
    fn a_decrease_has_no_culprit() {
        assert!(culprits(&[("main;f", 9)], &[("main;f", 1)]).is_empty());
    }
}
