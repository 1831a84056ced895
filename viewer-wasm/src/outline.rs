//! A call tree as rows that open and close.

use memtrace_model::call_tree::CallTree;
use memtrace_model::stacks::Stacks;

#[derive(Clone, Copy)]
pub struct Row {
    pub call: u32,
    pub depth: u32,
}

pub struct Outline {
    pub tree: CallTree,
    pub rows: Vec<Row>,
    first_rows: Vec<Row>,
}

impl Outline {
    /// With `opens_hot_path`, the heaviest call of each level starts open.
    pub fn new(mut tree: CallTree, stacks: &Stacks, opens_hot_path: bool) -> Self {
        let rows = tree.children(stacks, 0).iter().map(|&call| Row { call, depth: 0 }).collect();
        let mut outline = Self { tree, rows, first_rows: Vec::new() };
        let mut index = 0;
        // Bounded, since opening a row moves all rows after it.
        while opens_hot_path && index < 200 && outline.toggle(stacks, index) {
            index += 1;
        }
        outline.first_rows = outline.rows.clone();
        outline
    }

    pub fn replay(&mut self, stacks: &Stacks, toggled: &[u32]) {
        self.rows.clone_from(&self.first_rows);
        toggled.iter().for_each(|&row| _ = self.toggle(stacks, row as usize));
    }

    pub fn is_open(&self, index: usize) -> bool {
        self.rows.get(index + 1).is_some_and(|next| next.depth > self.rows[index].depth)
    }

    /// Returns whether the row is open now.
    pub fn toggle(&mut self, stacks: &Stacks, index: usize) -> bool {
        let Some(&row) = self.rows.get(index) else { return false };
        let shown = self.rows[index + 1..].iter().take_while(|below| below.depth > row.depth).count();
        let children = if shown == 0 { self.tree.children(stacks, row.call) } else { &[] };
        self.rows.splice(index + 1..index + 1 + shown, children.iter().map(|&call| Row { call, depth: row.depth + 1 }));
        !children.is_empty()
    }
}
