//! A call tree as rows that open and close.
//!
//! The URL holds which rows are open as the list of rows that the user has toggled, so a link is reproduced by
//! toggling the same rows in turn, starting from the tree as it first shows.

use std::collections::BinaryHeap;

use memtrace_model::call_tree::{Call, CallTree};
use memtrace_model::stacks::Stacks;

/// How many levels open by themselves. It is bounded, since opening a row moves all rows after it.
const MAX_HOT_PATH_DEPTH: usize = 200;
/// Looking for calls to reveal builds the tree as it goes, and a bottom-up one can be huge.
const MAX_VISITED_CALLS: usize = 100_000;

#[derive(Clone, Copy)]
pub struct Row {
    pub call: u32,
    pub depth: u32,
}

pub struct Outline {
    pub tree: CallTree,
    rows: Vec<Row>,
    initial_rows: Vec<Row>,
}

impl Outline {
    /// The heaviest call of each level starts open.
    pub fn top_down(stacks: &Stacks) -> Self {
        let mut outline = Self::closed(CallTree::top_down(stacks), stacks);
        for index in 0..MAX_HOT_PATH_DEPTH {
            if !outline.toggle(stacks, index) {
                break;
            }
        }
        outline.initial_rows.clone_from(&outline.rows);
        outline
    }

    /// All rows start closed.
    pub fn bottom_up(stacks: &Stacks) -> Self {
        Self::closed(CallTree::bottom_up(stacks), stacks)
    }

    fn closed(mut tree: CallTree, stacks: &Stacks) -> Self {
        let rows: Vec<_> = tree.children(stacks, 0).iter().map(|&call| Row { call, depth: 0 }).collect();
        Self { tree, initial_rows: rows.clone(), rows }
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// Goes back to the initial rows, and then toggles these in turn.
    pub fn set_toggled(&mut self, stacks: &Stacks, toggled: &[u32]) {
        self.rows.clone_from(&self.initial_rows);
        for &index in toggled {
            self.toggle(stacks, index as usize);
        }
    }

    /// `None` if the row has no children.
    pub fn is_open(&mut self, stacks: &Stacks, index: usize) -> Option<bool> {
        let row = self.rows[index];
        let has_children = !self.tree.children(stacks, row.call).is_empty();
        has_children.then(|| self.rows.get(index + 1).is_some_and(|next| next.depth > row.depth))
    }

    /// Opens the rows above the `limit` heaviest wanted calls, and returns those that it has toggled.
    pub fn reveal(&mut self, stacks: &Stacks, is_wanted: impl Fn(&Call) -> bool, limit: usize) -> Vec<u32> {
        let mut toggled = Vec::new();
        for call in self.heaviest_calls(stacks, is_wanted, limit) {
            let parent_of = |&call: &u32| Some(self.tree.call(call).parent).filter(|&parent| parent != 0);
            let ancestors: Vec<_> = std::iter::successors(parent_of(&call), parent_of).collect();
            let mut index = 0;
            for &ancestor in ancestors.iter().rev() {
                index += self.rows[index..].iter().take_while(|row| row.call != ancestor).count();
                if self.is_open(stacks, index) == Some(false) {
                    self.toggle(stacks, index);
                    toggled.push(index as u32);
                }
            }
        }
        toggled
    }

    /// Finds up to `limit` wanted calls, the heaviest first, and does not look below one that it has found.
    fn heaviest_calls(&mut self, stacks: &Stacks, is_wanted: impl Fn(&Call) -> bool, limit: usize) -> Vec<u32> {
        let mut found = Vec::new();
        let mut unvisited = BinaryHeap::from([(0, 0)]);
        for _ in 0..MAX_VISITED_CALLS {
            let Some((_, call)) = unvisited.pop().filter(|_| found.len() < limit) else { break };
            if call != 0 && is_wanted(self.tree.call(call)) {
                found.push(call);
                continue;
            }
            let children = self.tree.children(stacks, call).to_vec();
            unvisited.extend(children.into_iter().map(|child| (self.tree.call(child).weight, child)));
        }
        found
    }

    /// Returns whether the row is open afterwards.
    fn toggle(&mut self, stacks: &Stacks, index: usize) -> bool {
        let Some(&row) = self.rows.get(index) else { return false };
        let descendant_count = self.rows[index + 1..].iter().take_while(|below| below.depth > row.depth).count();
        let children = if descendant_count == 0 { self.tree.children(stacks, row.call) } else { &[] };
        let child_rows = children.iter().map(|&call| Row { call, depth: row.depth + 1 });
        self.rows.splice(index + 1..index + 1 + descendant_count, child_rows);
        !children.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stacks::fixtures::stacks;

    fn indented_names(outline: &Outline, stacks: &Stacks) -> Vec<String> {
        let name = |row: &Row| &stacks.function_of_frame(outline.tree.call(row.call).frame).name;
        outline.rows().iter().map(|row| format!("{}{}", " ".repeat(row.depth as usize), name(row))).collect()
    }

    #[test]
    fn the_hot_path_starts_open_and_toggles_replay_from_there() {
        let stacks = stacks(&[("main;a;x", 9), ("main;b;y", 4)]);
        let mut outline = Outline::top_down(&stacks);
        assert_eq!(indented_names(&outline, &stacks), ["main", " a", "  x", " b"]);
        assert_eq!([1, 2, 3].map(|index| outline.is_open(&stacks, index)), [Some(true), None, Some(false)]);
        outline.set_toggled(&stacks, &[1, 2, 99]);
        assert_eq!(indented_names(&outline, &stacks), ["main", " a", " b", "  y"]);
        outline.set_toggled(&stacks, &[0]);
        assert_eq!(indented_names(&outline, &stacks), ["main"]);
    }

    #[test]
    fn a_bottom_up_row_opens_to_its_callers() {
        let stacks = stacks(&[("main;a;x", 9), ("main;b;x", 4)]);
        let mut outline = Outline::bottom_up(&stacks);
        assert_eq!(indented_names(&outline, &stacks), ["x"]);
        outline.set_toggled(&stacks, &[0]);
        assert_eq!(indented_names(&outline, &stacks), ["x", " a", " b"]);
    }
}
