//! The flame graph's layout: root on top, heaviest first. Its cost follows the screen, not the tree.

use memtrace_model::call_tree::CallTree;
use memtrace_model::stacks::{Origin, Stacks};

pub const ROW_HEIGHT: f64 = 20.0;
/// Narrower calls are drawn as one block with their siblings.
const NARROWEST: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    /// `None` for merged narrow calls.
    pub call: Option<u32>,
    pub depth: u32,
    pub x: f64,
    pub width: f64,
}

/// Ordered by depth, then from left to right. The callers of `focus` take the full width above it.
pub fn layout(tree: &mut CallTree, stacks: &Stacks, focus: u32, width: f64) -> Vec<Cell> {
    let callers: Vec<_> =
        std::iter::successors(Some(focus), |&call| (call != 0).then(|| tree.call(call).parent)).collect();
    let full_width = |(depth, &call): (usize, &u32)| Cell { call: Some(call), depth: depth as u32, x: 0.0, width };
    let mut cells: Vec<_> = callers.iter().rev().enumerate().map(full_width).collect();
    let scale = width / tree.call(focus).weight.max(1) as f64;

    let mut next = cells.len() - 1;
    while let Some(&parent) = cells.get(next) {
        next += 1;
        let Some(call) = parent.call else { continue };
        let (mut x, mut rest, depth) = (parent.x, 0.0, parent.depth + 1);
        for child in tree.children(stacks, call).to_vec() {
            let width = tree.call(child).weight as f64 * scale;
            if width < NARROWEST {
                rest += width;
            } else {
                cells.push(Cell { call: Some(child), depth, x, width });
                x += width;
            }
        }
        cells.extend((rest >= 1.0).then_some(Cell { call: None, depth, x, width: rest }));
    }
    cells
}

pub fn call_at(cells: &[Cell], x: f64, y: f64) -> Option<u32> {
    let depth = (y >= 0.0).then_some((y / ROW_HEIGHT) as u32)?;
    let cell = cells[..cells.partition_point(|cell| (cell.depth, cell.x) <= (depth, x))].last()?;
    cell.call.filter(|_| cell.depth == depth && x < cell.x + cell.width)
}

/// The call that an arrow key leads to from `call`.
pub fn neighbour(cells: &[Cell], call: u32, right: i32, down: i32) -> Option<u32> {
    let index = cells.iter().position(|cell| cell.call == Some(call))?;
    let cell = cells[index];
    if down != 0 {
        return call_at(cells, cell.x + 0.5, (f64::from(cell.depth) + f64::from(down) + 0.5) * ROW_HEIGHT);
    }
    let in_row = |other: &&Cell| other.depth == cell.depth;
    match right > 0 {
        true => cells[index + 1..].iter().take_while(in_row).find_map(|other| other.call),
        false => cells[..index].iter().rev().take_while(in_row).find_map(|other| other.call),
    }
}

/// A label for `room` pixels, and its width. The namespace goes first, then the end.
pub fn fitted(name: &str, room: f64, width_of: impl Fn(&str) -> f64) -> (String, f64) {
    let last_word = name.rsplit("::").next().unwrap_or(name);
    let mut label = if width_of(name) <= room { name } else { last_word }.to_owned();
    loop {
        let (width, length) = (width_of(&label), label.chars().count());
        if width <= room || length <= 1 {
            return (label, width);
        }
        let kept = ((length as f64 * room / width) as usize).saturating_sub(1).min(length - 2);
        label = label.chars().take(kept).chain(['…']).collect();
    }
}

pub fn color_of(origin: Origin) -> &'static str {
    match origin {
        Origin::Own => "own",
        Origin::Library => "library",
        Origin::Runtime => "runtime",
        Origin::Kernel => "kernel",
        Origin::Marker => "marker",
    }
}

#[cfg(test)]
mod tests {
    use memtrace_model::stacks::StacksBuilder;

    use super::*;

    #[test]
    fn narrow_calls_merge_and_hits_follow_the_layout() {
        let mut builder = StacksBuilder::default();
        let main = builder.marker_under(0, "main");
        for (name, value) in [("b", 30), ("a", 66), ("x", 2), ("y", -2)] {
            let node = builder.marker_under(main, name);
            builder.add(node, value);
        }
        let stacks = builder.finish();
        let mut tree = CallTree::top_down(&stacks);
        let cells = layout(&mut tree, &stacks, 0, 100.0);
        let leaves: Vec<_> = cells[2..].iter().map(|cell| (cell.call.is_some(), cell.x, cell.width)).collect();
        assert_eq!(leaves, [(true, 0.0, 66.0), (true, 66.0, 30.0), (false, 96.0, 4.0)]);

        let b = call_at(&cells, 70.0, 45.0).unwrap();
        assert_eq!((tree.call(b).total, call_at(&cells, 97.0, 45.0), call_at(&cells, 5.0, 65.0)), (30, None, None));
        assert_eq!([neighbour(&cells, b, -1, 0), neighbour(&cells, b, 0, -1)], [cells[2].call, cells[1].call]);
        assert_eq!(layout(&mut tree, &stacks, b, 100.0).last().map(|cell| (cell.depth, cell.width)), Some((2, 100.0)));
        let label = |room| fitted("std::vector::reserve", room, |text| text.chars().count() as f64).0;
        assert_eq!([20.0, 10.0, 5.0].map(label), ["std::vector::reserve", "reserve", "rese…"]);
    }
}
