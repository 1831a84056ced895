//! Builds a tree of only those nodes that turn out to bear a cost.

use memtrace_model::stacks::StacksBuilder;

/// A node that a tree may need. The first is the root, and a parent comes before its children.
#[derive(Clone, Copy, Default)]
pub struct Draft<Label> {
    pub parent: usize,
    pub label: Label,
    pub value: i64,
}

/// Inserts the drafts that bear a cost, and their callers. Equal paths merge. `frame_of` gives a label's frame in `tree`.
pub fn insert_needed<Label: Copy>(
    drafts: &[Draft<Label>],
    tree: &mut StacksBuilder,
    mut frame_of: impl FnMut(&mut StacksBuilder, Label) -> u32,
) {
    let mut is_needed: Vec<_> = drafts.iter().map(|draft| draft.value != 0).collect();
    for (index, draft) in drafts.iter().enumerate().rev() {
        is_needed[draft.parent] |= is_needed[index];
    }
    let mut nodes = vec![0; drafts.len()];
    for (index, draft) in drafts.iter().enumerate().skip(1).filter(|(index, _)| is_needed[*index]) {
        let frame = frame_of(tree, draft.label);
        nodes[index] = tree.child(nodes[draft.parent], frame);
        tree.add(nodes[index], draft.value);
    }
}
