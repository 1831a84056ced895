//! Two trees laid over one another, and who is to blame for their difference.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::Change;
use crate::api::FunctionRow;
use crate::names::{is_allocator, is_maker};
use crate::stacks::{Origin, Stacks, StacksBuilder};

const MAX_CULPRITS: usize = 3;
const MAX_WRAPPERS: usize = 4;

/// One tree with a node for each path of names. A node's value is the larger of its two.
pub struct Overlay {
    pub stacks: Stacks,
    /// By node: its value before and after.
    pub sides: Vec<[i64; 2]>,
}

fn add(sum: &mut [i64; 2], sides: [i64; 2]) {
    *sum = [sum[0].saturating_add(sides[0]), sum[1].saturating_add(sides[1])];
}

fn rise([before, after]: [i64; 2]) -> i64 {
    after.saturating_sub(before)
}

impl Overlay {
    pub fn of(before: &Stacks, after: &Stacks) -> Self {
        let (mut builder, mut sides) = (StacksBuilder::default(), vec![[0; 2]]);
        let mut frames = FxHashMap::<&str, u32>::default();
        // The later trace goes first, so that its lines are the ones shown.
        for (side, stacks) in [(1, after), (0, before)] {
            let rows = stacks.function_rows();
            let rows: FxHashMap<_, _> = rows.iter().rev().map(|row| (row.function.as_str(), row)).collect();
            let by_function: Vec<_> = (stacks.functions.iter())
                .map(|function| {
                    let row = rows.get(function.name.as_str());
                    let (file, line) = (row.and_then(|it| it.file.as_deref()), row.and_then(|it| it.line));
                    *frames.entry(&function.name).or_insert_with(|| builder.frame(function, file, line.unwrap_or(0)))
                })
                .collect();
            let mut placed = vec![0; stacks.nodes.len()];
            for (index, node) in stacks.nodes.iter().enumerate().skip(1) {
                let frame = by_function[stacks.frame_of(index).function as usize];
                placed[index] = builder.child(placed[node.parent as usize], frame);
                sides.resize(sides.len().max(placed[index] as usize + 1), [0i64; 2]);
                let sum = &mut sides[placed[index] as usize][side];
                *sum = sum.saturating_add(node.value);
            }
        }
        for (node, [before, after]) in sides.iter().enumerate() {
            builder.add(node as u32, before.saturating_abs().max(after.saturating_abs()));
        }
        Self { stacks: builder.finish(), sides }
    }

    pub fn pruned(self, budget: usize) -> Self {
        let (stacks, places) = self.stacks.pruned(budget);
        let mut sides = vec![[0; 2]; stacks.nodes.len()];
        places.into_iter().zip(self.sides).for_each(|(place, values)| add(&mut sides[place as usize], values));
        Self { stacks, sides }
    }

    pub(super) fn changes(&self) -> Vec<Change> {
        let (mut stacks, mut changes) = (self.stacks.clone(), FxHashMap::<String, Change>::default());
        for side in 0..2 {
            stacks.nodes.iter_mut().zip(&self.sides).for_each(|(node, sides)| node.value = sides[side]);
            for FunctionRow { function, origin, file, line, total, .. } in stacks.function_rows() {
                let change = changes.entry(function.clone()).or_insert(Change {
                    function,
                    before: 0,
                    after: 0,
                    origin,
                    file,
                    line,
                });
                *if side == 0 { &mut change.before } else { &mut change.after } = total;
            }
        }
        let mut changes: Vec<_> = changes.into_values().filter(|change| change.difference() != 0).collect();
        // Of two that changed alike, the smaller is nearer to the cause.
        let order = |it: &Change| (Reverse(it.difference().unsigned_abs()), it.after.unsigned_abs());
        changes.sort_by(|a, b| order(a).cmp(&order(b)).then_with(|| a.function.cmp(&b.function)));
        changes
    }

    /// Blame starts at the innermost own function, and moves on to its callers if much of it did not change.
    pub(super) fn culprits(&self) -> Vec<Change> {
        let stacks = &self.stacks;
        let mut own = vec![0; stacks.nodes.len()];
        for (index, node) in stacks.nodes.iter().enumerate().skip(1) {
            own[index] =
                if stacks.function_of(index).origin == Origin::Own { index } else { own[node.parent as usize] };
        }
        let caller_of = |node: usize| Some(own[stacks.nodes[node].parent as usize]).filter(|&caller| caller != 0);
        let frame_of = |node: usize| stacks.nodes[node].frame;
        let valued = self.sides.iter().enumerate().filter(|(_, sides)| **sides != [0; 2]);
        let mut open: Vec<_> =
            valued.map(|(node, &sides)| (if own[node] == 0 { node } else { own[node] }, sides)).collect();
        let mut blamed = FxHashMap::<u32, [i64; 2]>::default();
        for level in 0..=MAX_WRAPPERS {
            let mut calls = FxHashMap::<u32, FxHashMap<Option<u32>, [i64; 2]>>::default();
            for &(node, sides) in &open {
                add(calls.entry(frame_of(node)).or_default().entry(caller_of(node).map(frame_of)).or_default(), sides);
            }
            calls.retain(|&frame, callers| {
                let name = &stacks.functions[stacks.frames[frame as usize].function as usize].name;
                level < MAX_WRAPPERS
                    && (is_allocator(name)
                        || (is_maker(name) && callers.len() > 1)
                        || is_partly_unchanged(callers.values()))
            });
            open.retain_mut(|(node, sides)| match caller_of(*node).filter(|_| calls.contains_key(&frame_of(*node))) {
                Some(caller) => std::mem::replace(node, caller) != 0,
                None => {
                    add(blamed.entry(frame_of(*node)).or_default(), *sides);
                    false
                }
            });
        }
        let mut blamed: Vec<_> = blamed.into_iter().collect();
        blamed.sort_by_key(|&(frame, sides)| (Reverse(rise(sides)), frame));
        let least = blamed.first().map_or(0, |(_, sides)| rise(*sides) / 10).max(0);
        let change = |(frame, [before, after]): (u32, [i64; 2])| {
            let frame = stacks.frames[frame as usize];
            let function = &stacks.functions[frame.function as usize];
            let (file, line) = (stacks.file_of(frame).map(String::from), Some(frame.line).filter(|&line| line != 0));
            Change { function: function.name.clone(), before, after, origin: function.origin, file, line }
        };
        blamed.into_iter().take(MAX_CULPRITS).filter(|(_, sides)| rise(*sides) > least).map(change).collect()
    }
}

/// Whether the callers that stayed as they were had a fifth of the cost.
fn is_partly_unchanged<'a>(callers: impl Iterator<Item = &'a [i64; 2]> + Clone) -> bool {
    let sum = |is_counted: fn(&[i64; 2]) -> bool| {
        callers.clone().filter(|it| is_counted(it)).map(|it| it[0] as f64).sum::<f64>()
    };
    let unchanged = sum(|&sides| rise(sides).unsigned_abs() <= sides[0].unsigned_abs() / 50);
    callers.clone().count() > 1 && unchanged > 0.0 && unchanged >= sum(|_| true) / 5.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stacks::tests::stacks;

    fn lines(changes: Vec<Change>) -> Vec<String> {
        changes.iter().map(|it| format!("{} {} {}", it.function, it.before, it.after)).collect()
    }

    #[test]
    fn shifted_lines_change_nothing() {
        let overlay = Overlay::of(&stacks(&[("main:1;f:5", 7), ("main:2;f:6", 1)]), &stacks(&[("main:3;f:9", 8)]));
        assert_eq!((lines(overlay.changes()), lines(overlay.culprits())), (vec![], vec![]));
    }

    #[test]
    fn the_culprit_is_the_caller_that_changed() {
        let before = stacks(&[("main;load;blob;xmalloc", 60), ("main;touch;blob;xmalloc", 8), ("main;old", 3)]);
        let after = stacks(&[("main;load;blob;xmalloc", 60), ("main;touch;blob;xmalloc", 24), ("main;new", 5)]);
        let overlay = Overlay::of(&before, &after);
        assert_eq!(
            lines(overlay.changes()),
            ["main 71 89", "touch 8 24", "blob 68 84", "xmalloc 68 84", "new 0 5", "old 3 0"]
        );
        assert_eq!(lines(overlay.culprits()), ["touch 8 24", "new 0 5"]);
        let sums = overlay.pruned(3).sides.iter().fold([0; 2], |sum, sides| [sum[0] + sides[0], sum[1] + sides[1]]);
        assert_eq!(sums, [71, 89]);
    }

    #[test]
    fn a_function_that_changed_for_all_callers_is_the_culprit_itself() {
        let overlay = Overlay::of(&stacks(&[("a;f", 10), ("b;f", 20)]), &stacks(&[("a;f", 20), ("b;f", 40)]));
        assert_eq!(lines(overlay.culprits()), ["f 30 60"]);
    }
}
