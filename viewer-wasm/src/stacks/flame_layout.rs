//! The flame graph's layout and hit-testing: the root is on top, and the heaviest call of each level is at the left.
//!
//! The layout goes breadth first, and does not descend into a call that is too narrow to see. Its cost therefore
//! follows the screen and not the tree, and its cells come out sorted, so that a binary search finds the one at a
//! point.

use memtrace_model::call_tree::CallTree;
use memtrace_model::stacks::Stacks;

use crate::frame_style::ROW_HEIGHT;

/// Narrower calls are drawn as one block with their narrow siblings.
const MIN_CELL_WIDTH: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    /// `None` for merged narrow calls.
    pub call: Option<u32>,
    pub depth: u32,
    pub x: f64,
    pub width: f64,
}

impl Cell {
    /// The upper edge, counted from the top of the whole graph.
    pub fn top(&self) -> f64 {
        f64::from(self.depth) * ROW_HEIGHT
    }
}

#[derive(Default)]
pub struct FlameLayout {
    /// Ordered by depth, then from left to right.
    cells: Vec<Cell>,
}

impl FlameLayout {
    /// The call `zoomed` takes the full width, as do its callers above it.
    pub fn new(tree: &mut CallTree, stacks: &Stacks, zoomed: u32, width: f64) -> Self {
        let path: Vec<_> =
            std::iter::successors(Some(zoomed), |&call| (call != 0).then(|| tree.call(call).parent)).collect();
        let full_width = |(&call, depth)| Cell { call: Some(call), depth, x: 0.0, width };
        let mut cells: Vec<_> = path.iter().rev().zip(0..).map(full_width).collect();
        let pixels_per_weight = width / tree.call(zoomed).weight.max(1) as f64;

        let mut next_parent = cells.len() - 1;
        while let Some(&parent) = cells.get(next_parent) {
            next_parent += 1;
            let Some(call) = parent.call else { continue };
            let depth = parent.depth + 1;
            let mut x = parent.x;
            let mut merged_width = 0.0;
            for child in tree.children(stacks, call).to_vec() {
                let width = tree.call(child).weight as f64 * pixels_per_weight;
                if width < MIN_CELL_WIDTH {
                    merged_width += width;
                } else {
                    cells.push(Cell { call: Some(child), depth, x, width });
                    x += width;
                }
            }
            if merged_width >= 1.0 {
                cells.push(Cell { call: None, depth, x, width: merged_width });
            }
        }
        Self { cells }
    }

    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    pub fn height(&self) -> f64 {
        self.cells.last().map_or(0.0, |cell| cell.top() + ROW_HEIGHT)
    }

    pub fn cell_of(&self, call: u32) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.call == Some(call))
    }

    pub fn call_at(&self, x: f64, y: f64) -> Option<u32> {
        let depth = (y >= 0.0).then_some((y / ROW_HEIGHT) as u32)?;
        let cell = self.cells[..self.cells.partition_point(|cell| (cell.depth, cell.x) <= (depth, x))].last()?;
        cell.call.filter(|_| cell.depth == depth && x < cell.x + cell.width)
    }

    /// The call that an arrow key leads to from `call`. One of `right` and `down` is 1 or -1, and the other is 0.
    pub fn neighbour(&self, call: u32, right: i32, down: i32) -> Option<u32> {
        let index = self.cells.iter().position(|cell| cell.call == Some(call))?;
        let cell = self.cells[index];
        let is_in_row = |other: &&Cell| other.depth == cell.depth;
        if down != 0 {
            self.call_at(cell.x + 0.5, cell.top() + (f64::from(down) + 0.5) * ROW_HEIGHT)
        } else if right > 0 {
            self.cells[index + 1..].iter().take_while(is_in_row).find_map(|other| other.call)
        } else {
            self.cells[..index].iter().rev().take_while(is_in_row).find_map(|other| other.call)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stacks::fixtures::stacks;

    /// The weights add up to 100, so at a width of 100 each is its number of pixels.
    fn example() -> (Stacks, CallTree, FlameLayout) {
        let stacks = stacks(&[("main;b", 30), ("main;a", 66), ("main;x", 2), ("main;y", -2)]);
        let mut tree = CallTree::top_down(&stacks);
        let layout = FlameLayout::new(&mut tree, &stacks, 0, 100.0);
        (stacks, tree, layout)
    }

    #[test]
    fn widths_follow_weights_and_narrow_calls_merge() {
        let (_, _, layout) = example();
        let leaves: Vec<_> = layout.cells[2..].iter().map(|cell| (cell.call.is_some(), cell.x, cell.width)).collect();
        assert_eq!(leaves, [(true, 0.0, 66.0), (true, 66.0, 30.0), (false, 96.0, 4.0)]);
        assert_eq!(layout.height(), 3.0 * ROW_HEIGHT);
    }

    #[test]
    fn the_pointer_finds_only_calls_that_are_drawn() {
        let (_, tree, layout) = example();
        let total_at = |x, y| layout.call_at(x, y).map(|call| tree.call(call).total);
        assert_eq!([65.9, 66.0, 97.0].map(|x| total_at(x, 45.0)), [Some(66), Some(30), None]);
        assert_eq!([-1.0, 25.0, 65.0].map(|y| total_at(5.0, y)), [None, Some(96), None]);
    }

    #[test]
    fn arrows_lead_to_siblings_and_callers() {
        let (_, _, layout) = example();
        let [main, a, b] = [1, 2, 3].map(|index| layout.cells[index].call);
        let from_b = |(right, down)| layout.neighbour(b.unwrap(), right, down);
        assert_eq!([(-1, 0), (1, 0), (0, -1), (0, 1)].map(from_b), [a, None, main, None]);
    }

    #[test]
    fn a_zoomed_call_and_its_callers_take_the_full_width() {
        let (stacks, mut tree, layout) = example();
        let b = layout.call_at(70.0, 45.0).unwrap();
        let zoomed = FlameLayout::new(&mut tree, &stacks, b, 100.0);
        let cells: Vec<_> = zoomed.cells.iter().map(|cell| (cell.depth, cell.x, cell.width)).collect();
        assert_eq!(cells, [(0, 0.0, 100.0), (1, 0.0, 100.0), (2, 0.0, 100.0)]);
        assert_eq!(zoomed.call_at(5.0, 45.0), Some(b));
    }
}
