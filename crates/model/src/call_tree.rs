//! Stacks merged by function, from the callers' side (top-down) or from the callees' (bottom-up).
//!
//! A call's children are built when they are first asked for, since a bottom-up tree in full has as many nodes as all
//! stacks have frames. Until then the call keeps a cursor into each stack that passes through it. Expanding the call
//! moves every cursor on by one frame, and groups the cursors by the function that they arrive at.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::stacks::Stacks;

/// One node of a [`CallTree`].
#[derive(Clone, Debug, Default)]
pub struct Call {
    pub parent: u32,
    /// The costliest of the frames merged here, which gives the function and a line.
    pub frame: u32,
    /// The first of the stack nodes merged here.
    pub node: u32,
    pub own: i64,
    pub total: i64,
    /// The sum of magnitudes. It orders and sizes calls, since growth and shrinkage may cancel in `total`.
    pub weight: u64,
    /// Heaviest first; `None` until they are needed.
    children: Option<Vec<u32>>,
    /// Where the stacks through this call go on. Expanding the call uses them up.
    cursors: Vec<Cursor>,
}

/// How far a stack has been followed.
#[derive(Clone, Copy, Debug, Default)]
struct Cursor {
    node: u32,
    /// The stack's cost, which only a bottom-up tree needs to carry along.
    value: i64,
}

/// A cost together with the sum of its parts' magnitudes.
#[derive(Clone, Copy)]
struct Cost {
    total: i64,
    weight: u64,
}

impl Cost {
    fn of(value: i64) -> Self {
        Self { total: value, weight: value.unsigned_abs() }
    }

    fn plus(self, other: Self) -> Self {
        Self { total: self.total.saturating_add(other.total), weight: self.weight.saturating_add(other.weight) }
    }
}

/// Calls are known by their indexes, and call 0 is the root.
pub struct CallTree {
    calls: Vec<Call>,
    direction: Direction,
}

enum Direction {
    /// Both lists are indexed by stack node.
    TopDown {
        children: Vec<Vec<u32>>,
        inclusive: Vec<Cost>,
    },
    BottomUp,
}

impl CallTree {
    pub fn top_down(stacks: &Stacks) -> Self {
        let mut children = vec![Vec::new(); stacks.nodes.len()];
        let mut inclusive: Vec<_> = stacks.nodes.iter().map(|node| Cost::of(node.value)).collect();
        for (index, node) in stacks.nodes.iter().enumerate().skip(1).rev() {
            let parent = node.parent as usize;
            children[parent].push(index as u32);
            inclusive[parent] = inclusive[parent].plus(inclusive[index]);
        }
        let Cost { total, weight } = inclusive[0];
        let root = Call { total, weight, cursors: vec![Cursor::default()], ..Call::default() };
        Self { calls: vec![root], direction: Direction::TopDown { children, inclusive } }
    }

    pub fn bottom_up(stacks: &Stacks) -> Self {
        let leaves = stacks.nodes.iter().enumerate().filter(|(_, node)| node.value != 0);
        let cursors: Vec<_> = leaves.map(|(index, node)| Cursor { node: index as u32, value: node.value }).collect();
        let weight = cursors.iter().fold(0u64, |sum, cursor| sum.saturating_add(cursor.value.unsigned_abs()));
        let root = Call { total: stacks.total(), weight, cursors, ..Call::default() };
        Self { calls: vec![root], direction: Direction::BottomUp }
    }

    pub fn call(&self, index: u32) -> &Call {
        &self.calls[index as usize]
    }

    /// The call's children that have any weight, heaviest first. `stacks` must be those that the tree was built from.
    pub fn children(&mut self, stacks: &Stacks, index: u32) -> &[u32] {
        if self.call(index).children.is_none() {
            let children = self.expand(stacks, index);
            self.calls[index as usize].children = Some(children);
        }
        self.call(index).children.as_deref().unwrap_or(&[])
    }

    fn expand(&mut self, stacks: &Stacks, parent: u32) -> Vec<u32> {
        let cursors = std::mem::take(&mut self.calls[parent as usize].cursors);
        let mut call_by_function = FxHashMap::default();
        let mut weight_by_frame = FxHashMap::<u32, u64>::default();
        let mut merge = |node: u32, own: i64, cost: Cost, next: Option<Cursor>| {
            let frame = stacks.nodes[node as usize].frame;
            let index = *call_by_function.entry(stacks.frames[frame as usize].function).or_insert_with(|| {
                self.calls.push(Call { parent, frame, node, ..Call::default() });
                self.calls.len() - 1
            });
            let call = &mut self.calls[index];
            call.own = call.own.saturating_add(own);
            call.total = call.total.saturating_add(cost.total);
            call.weight = call.weight.saturating_add(cost.weight);
            call.cursors.extend(next);

            let frame_weight = weight_by_frame.entry(frame).or_default();
            *frame_weight = frame_weight.saturating_add(cost.weight);
            let frame_weight = *frame_weight;
            if frame_weight > weight_by_frame[&call.frame] {
                call.frame = frame;
            }
        };
        for Cursor { node, value } in cursors {
            match &self.direction {
                Direction::TopDown { children, inclusive } => {
                    for &child in &children[node as usize] {
                        let own = stacks.nodes[child as usize].value;
                        merge(child, own, inclusive[child as usize], Some(Cursor { node: child, value: 0 }));
                    }
                }
                Direction::BottomUp => {
                    let caller = stacks.nodes[node as usize].parent;
                    let own = if parent == 0 { value } else { 0 };
                    merge(node, own, Cost::of(value), (caller != 0).then_some(Cursor { node: caller, value }));
                }
            }
        }
        let mut children: Vec<u32> = call_by_function.into_values().map(|index| index as u32).collect();
        children.retain(|&child| self.call(child).weight > 0);
        children.sort_unstable_by_key(|&child| (Reverse(self.call(child).weight), child));
        children
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stacks::fixtures::stacks;

    /// Each call as an indented `function:line self/total`.
    fn outline(mut tree: CallTree, stacks: &Stacks) -> Vec<String> {
        let mut lines = Vec::new();
        let mut pending = vec![(0, 0)];
        while let Some((index, depth)) = pending.pop() {
            pending.extend(tree.children(stacks, index).iter().rev().map(|&child| (child, depth + 1)));
            if index != 0 {
                let call = tree.call(index);
                let name = &stacks.function_of_frame(call.frame).name;
                let line = stacks.frames[call.frame as usize].line;
                lines.push(format!("{}{name}:{line} {}/{}", " ".repeat(depth - 1), call.own, call.total));
            }
        }
        lines
    }

    #[test]
    fn merges_lines_of_one_function_in_both_directions() {
        let stacks =
            stacks(&[("main:1;a:3;new:9", 5), ("main:2;a:4;new:9", 7), ("main:2;new:9", -20), ("main:2;a:5", 1)]);
        assert_eq!(
            outline(CallTree::top_down(&stacks), &stacks),
            ["main:2 0/-7", " new:9 -20/-20", " a:4 1/13", "  new:9 12/12"]
        );
        assert_eq!(
            outline(CallTree::bottom_up(&stacks), &stacks),
            ["new:9 -8/-8", " main:2 0/-20", " a:4 0/12", "  main:2 0/12", "a:5 1/1", " main:2 0/1"]
        );
    }
}
