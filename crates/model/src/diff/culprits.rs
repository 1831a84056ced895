//! Finds the functions that are to blame for an increase between two traces.
//!
//! The blame for each stack starts at its innermost own function. That is often a wrapper, such as `xmalloc`, which
//! says nothing about the cause. So in each round, the blame that lies on a wrapper moves on to the next own caller of
//! each stack, and all other blame stays where it is. A function counts as a wrapper if its name says so, or if much of
//! its cost did not change, since then the change must come from some of its callers and not from the function itself.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::change::Change;
use super::overlay::Overlay;
use crate::names::{is_allocator, is_factory};
use crate::stacks::{BeforeAfter, Origin, Stacks};

const MAX_CULPRITS: usize = 3;
/// How many wrappers the blame for one stack may pass.
const MAX_WRAPPERS: usize = 4;

/// A function's cost by the frame of its own caller, which is `None` where it has none.
type CostByCaller = FxHashMap<Option<u32>, BeforeAfter>;

/// The cost of one stack, and the node that is blamed for it so far.
struct Blame {
    node: usize,
    cost: BeforeAfter,
}

/// The functions that explain most of the increase, the largest first, each with the cost that it is blamed for. Those
/// with a tenth of the first one's increase, or less, are left out.
pub fn find_culprits(overlay: &Overlay) -> Vec<Change> {
    let stacks = &overlay.stacks;
    let mut blamed: Vec<_> = blame_by_frame(overlay).into_iter().collect();
    blamed.sort_by_key(|&(frame, cost)| (Reverse(cost.difference()), frame));
    let threshold = blamed.first().map_or(0, |(_, cost)| cost.difference() / 10).max(0);
    let to_change = |(frame, BeforeAfter { before, after }): (u32, BeforeAfter)| {
        let function = stacks.function_of_frame(frame);
        let frame = stacks.frames[frame as usize];
        Change {
            function: function.name.clone(),
            before,
            after,
            origin: function.origin,
            file: stacks.file_of(frame).map(String::from),
            line: frame.known_line(),
        }
    };
    blamed.into_iter().take(MAX_CULPRITS).filter(|(_, cost)| cost.difference() > threshold).map(to_change).collect()
}

/// In an overlay, each function has one frame.
fn blame_by_frame(overlay: &Overlay) -> FxHashMap<u32, BeforeAfter> {
    let stacks = &overlay.stacks;
    let own_nodes = innermost_own_nodes(stacks);
    let own_caller = |node: usize| own_nodes[stacks.nodes[node].parent as usize];
    let frame_of = |node: usize| stacks.nodes[node].frame;

    let costs = overlay.before_after.iter().enumerate().filter(|(_, cost)| **cost != BeforeAfter::default());
    let mut moving: Vec<_> = costs.map(|(node, &cost)| Blame { node: own_nodes[node].unwrap_or(node), cost }).collect();
    let mut settled = FxHashMap::<u32, BeforeAfter>::default();
    for _ in 0..MAX_WRAPPERS {
        let mut wrappers = FxHashMap::<u32, CostByCaller>::default();
        for blame in &moving {
            let by_caller = wrappers.entry(frame_of(blame.node)).or_default();
            by_caller.entry(own_caller(blame.node).map(frame_of)).or_default().accumulate(blame.cost);
        }
        wrappers.retain(|&frame, by_caller| is_wrapper(&stacks.function_of_frame(frame).name, by_caller));
        moving.retain_mut(|blame| match own_caller(blame.node) {
            Some(caller) if wrappers.contains_key(&frame_of(blame.node)) => {
                blame.node = caller;
                true
            }
            _ => {
                settled.entry(frame_of(blame.node)).or_default().accumulate(blame.cost);
                false
            }
        });
    }
    for blame in moving {
        settled.entry(frame_of(blame.node)).or_default().accumulate(blame.cost);
    }
    settled
}

/// For each node, the innermost node of its stack that is the user's own code.
fn innermost_own_nodes(stacks: &Stacks) -> Vec<Option<usize>> {
    let mut own_nodes = vec![None; stacks.nodes.len()];
    for (index, node) in stacks.nodes.iter().enumerate().skip(1) {
        let is_own = stacks.function_of(index).origin == Origin::Own;
        own_nodes[index] = if is_own { Some(index) } else { own_nodes[node.parent as usize] };
    }
    own_nodes
}

fn is_wrapper(name: &str, by_caller: &CostByCaller) -> bool {
    is_allocator(name) || (by_caller.len() > 1 && (is_factory(name) || is_partly_unchanged(by_caller)))
}

/// Whether a fifth of the earlier cost came from callers whose cost has changed by 2% at most.
fn is_partly_unchanged(by_caller: &CostByCaller) -> bool {
    let is_unchanged = |cost: &&BeforeAfter| cost.difference().unsigned_abs() <= cost.before.unsigned_abs() / 50;
    let unchanged: f64 = by_caller.values().filter(is_unchanged).map(|cost| cost.before as f64).sum();
    let all: f64 = by_caller.values().map(|cost| cost.before as f64).sum();
    unchanged > 0.0 && unchanged >= all / 5.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stacks::fixtures::stacks;

    fn culprits(before: &[(&str, i64)], after: &[(&str, i64)]) -> Vec<String> {
        let found = find_culprits(&Overlay::of(&stacks(before), &stacks(after)));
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

    #[test]
    fn blame_passes_a_bounded_number_of_wrappers() {
        let stack = "main;malloc5;malloc4;malloc3;malloc2;malloc1";
        assert_eq!(culprits(&[(stack, 1)], &[(stack, 9)]), ["malloc5 1 9"]);
    }

    #[test]
    fn a_decrease_has_no_culprit() {
        assert!(culprits(&[("main;f", 9)], &[("main;f", 1)]).is_empty());
    }
}
