//! Stacks merged by function, from the callers' side or the callees'.

use rustc_hash::FxHashMap;

use crate::stacks::Stacks;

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
    /// For each stack that passes through: how far it has been followed, and its value.
    pending: Vec<(u32, i64)>,
}

/// Call 0 is the root. Levels are built when first asked for, since a bottom-up tree in full has as many nodes as
/// all stacks have frames.
pub struct CallTree {
    calls: Vec<Call>,
    /// For a top-down tree: the stack nodes under each one, and their inclusive values and weights.
    below: Option<Below>,
}

struct Below {
    children: Vec<Vec<u32>>,
    sums: Vec<(i64, u64)>,
}

impl CallTree {
    pub fn top_down(stacks: &Stacks) -> Self {
        let mut children = vec![Vec::new(); stacks.nodes.len()];
        let mut sums: Vec<_> = stacks.nodes.iter().map(|node| (node.value, node.value.unsigned_abs())).collect();
        for (index, node) in stacks.nodes.iter().enumerate().skip(1).rev() {
            let (parent, (total, weight)) = (node.parent as usize, sums[index]);
            children[parent].push(index as u32);
            sums[parent] = (sums[parent].0.saturating_add(total), sums[parent].1.saturating_add(weight));
        }
        let root = Call { total: sums[0].0, weight: sums[0].1, pending: vec![(0, 0)], ..Call::default() };
        Self { calls: vec![root], below: Some(Below { children, sums }) }
    }

    pub fn bottom_up(stacks: &Stacks) -> Self {
        let valued = stacks.nodes.iter().enumerate().filter(|(_, node)| node.value != 0);
        let pending: Vec<_> = valued.map(|(index, node)| (index as u32, node.value)).collect();
        let weight = pending.iter().fold(0u64, |sum, (_, value)| sum.saturating_add(value.unsigned_abs()));
        Self { calls: vec![Call { total: stacks.total(), weight, pending, ..Call::default() }], below: None }
    }

    pub fn call(&self, index: u32) -> &Call {
        &self.calls[index as usize]
    }

    pub fn children(&mut self, stacks: &Stacks, index: u32) -> &[u32] {
        if self.call(index).children.is_none() {
            let children = self.expand(stacks, index);
            self.calls[index as usize].children = Some(children);
        }
        self.call(index).children.as_deref().unwrap_or(&[])
    }

    fn expand(&mut self, stacks: &Stacks, parent: u32) -> Vec<u32> {
        let pending = std::mem::take(&mut self.calls[parent as usize].pending);
        let mut by_function = FxHashMap::default();
        let mut by_frame = FxHashMap::<u32, u64>::default();
        let mut merge = |node: u32, own: i64, (total, weight): (i64, u64), next: Option<(u32, i64)>| {
            let frame = stacks.nodes[node as usize].frame;
            let index = *by_function.entry(stacks.frames[frame as usize].function).or_insert_with(|| {
                self.calls.push(Call { parent, frame, node, ..Call::default() });
                self.calls.len() - 1
            });
            let call = &mut self.calls[index];
            (call.own, call.total) = (call.own.saturating_add(own), call.total.saturating_add(total));
            call.weight = call.weight.saturating_add(weight);
            call.pending.extend(next);
            let frame_weight =
                *by_frame.entry(frame).and_modify(|sum| *sum = sum.saturating_add(weight)).or_insert(weight);
            if frame_weight > by_frame[&call.frame] {
                call.frame = frame;
            }
        };
        for (node, value) in pending {
            if let Some(below) = &self.below {
                for &child in &below.children[node as usize] {
                    merge(child, stacks.nodes[child as usize].value, below.sums[child as usize], Some((child, 0)));
                }
            } else {
                let caller = stacks.nodes[node as usize].parent;
                let own = if parent == 0 { value } else { 0 };
                merge(node, own, (value, value.unsigned_abs()), (caller != 0).then_some((caller, value)));
            }
        }
        let mut children: Vec<u32> = by_function.into_values().map(|index| index as u32).collect();
        children.retain(|&child| self.call(child).weight > 0);
        children.sort_unstable_by_key(|&child| (std::cmp::Reverse(self.call(child).weight), child));
        children
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stacks::tests::stacks;

    fn outline(mut tree: CallTree, stacks: &Stacks) -> Vec<String> {
        let (mut lines, mut todo) = (Vec::new(), vec![(0, 0)]);
        while let Some((index, depth)) = todo.pop() {
            todo.extend(tree.children(stacks, index).iter().rev().map(|&child| (child, depth + 1)));
            let call = tree.call(index);
            let frame = stacks.frames[call.frame as usize];
            let name = &stacks.functions[frame.function as usize].name;
            lines.extend(
                (index != 0)
                    .then(|| format!("{}{name}:{} {}/{}", " ".repeat(depth - 1), frame.line, call.own, call.total)),
            );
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
