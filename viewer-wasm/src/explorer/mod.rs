//! The answer to one query, as a flame graph, two trees and a table.

mod graph;

use memtrace_model::api::FunctionRow;
use memtrace_model::call_tree::{Call, CallTree};
use memtrace_model::names::{file_name, shorten};
use memtrace_model::stacks::{Origin, SMALLER_STACKS, Stacks, ViewerStacks};
use memtrace_model::units::Unit;
use serde::Serialize;
use wasm_bindgen::prelude::*;

use crate::flame::Cell;
use crate::json;
use crate::outline::Outline;

/// A function or a call, as a table row or a tooltip shows it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Item<'a> {
    name: &'a str,
    short_name: String,
    origin: Origin,
    /// `file.c:12`, or else the module.
    place: String,
    full_place: String,
    own: i64,
    total: i64,
    /// In a comparison: the total before and after.
    sides: Option<[i64; 2]>,
    is_match: bool,
    depth: u32,
    /// `None` without children.
    is_open: Option<bool>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Overview {
    unit: Unit,
    total: i64,
    /// The sum of magnitudes, which shares are measured against.
    weight: u64,
    has_negatives: bool,
    /// Some stacks are merged, so trees and search totals leave out what is in them.
    is_pruned: bool,
    omitted_functions: u64,
}

#[wasm_bindgen]
pub struct Explorer {
    unit: Unit,
    stacks: Stacks,
    /// In a comparison, by node: its inclusive value before and after.
    sides: Vec<[i64; 2]>,
    functions: Vec<FunctionRow>,
    function_count: u64,
    /// Indexes into `functions`: those that match the search, in the table's order.
    listed: Vec<usize>,
    /// In lower case.
    search: String,
    top_down: Outline,
    bottom_up: Outline,
    cells: Vec<Cell>,
}

#[wasm_bindgen]
impl Explorer {
    #[wasm_bindgen(constructor)]
    pub fn new(payload: &[u8]) -> Result<Self, JsError> {
        let ViewerStacks { unit, stacks, functions, function_count, sides } = bincode::deserialize(payload)?;
        let [before, after] =
            [0, 1].map(|side| stacks.inclusive(|node| sides.get(node).map_or(0, |it| [it.before, it.after][side])));
        Ok(Self {
            top_down: Outline::new(CallTree::top_down(&stacks), &stacks, true),
            bottom_up: Outline::new(CallTree::bottom_up(&stacks), &stacks, false),
            listed: (0..functions.len()).collect(),
            search: String::new(),
            cells: Vec::new(),
            sides: (0..sides.len()).map(|node| [before[node], after[node]]).collect(),
            unit,
            stacks,
            functions,
            function_count,
        })
    }

    pub fn overview(&self) -> String {
        let root = self.top_down.tree.call(0);
        json(&Overview {
            unit: self.unit,
            total: root.total,
            weight: root.weight,
            has_negatives: self.stacks.nodes.iter().any(|node| node.value < 0),
            is_pruned: self.stacks.functions.iter().any(|it| it.origin == Origin::Marker && it.name == SMALLER_STACKS),
            omitted_functions: self.function_count - self.functions.len() as u64,
        })
    }

    /// Highlights and lists the functions that contain `text`. Returns the value of the stacks through them.
    pub fn search(&mut self, text: &str) -> f64 {
        self.search = text.to_lowercase();
        let is_listed = |index: &usize| self.search.is_empty() || self.is_match(&self.functions[*index].function);
        self.listed = (0..self.functions.len()).filter(is_listed).collect();
        if text.is_empty() {
            return 0.0;
        }
        let matches: Vec<_> = self.stacks.functions.iter().map(|function| self.is_match(&function.name)).collect();
        let (mut is_under, mut total) = (vec![false; self.stacks.nodes.len()], 0.0);
        for (index, node) in self.stacks.nodes.iter().enumerate().skip(1) {
            is_under[index] = is_under[node.parent as usize] || matches[self.stacks.frame_of(index).function as usize];
            total += if is_under[index] { node.value as f64 } else { 0.0 };
        }
        total
    }

    /// `column` is `name`, `own` or `total`.
    #[wasm_bindgen(js_name = sortFunctions)]
    pub fn sort_functions(&mut self, column: &str) {
        let rows = &self.functions;
        match column {
            "name" => self.listed.sort_by_key(|&index| &rows[index].function),
            "total" => self.listed.sort_by_key(|&index| (std::cmp::Reverse(rows[index].total.unsigned_abs()), index)),
            _ => self.listed.sort_unstable(),
        }
    }

    /// The functions with the largest own cost, whatever the search.
    #[wasm_bindgen(js_name = topFunctions)]
    pub fn top_functions(&self, count: usize) -> String {
        json(
            &self
                .functions
                .iter()
                .take(count)
                .filter(|row| row.own != 0)
                .map(|row| self.function_item(row))
                .collect::<Vec<_>>(),
        )
    }

    /// `view` is `functions`, `top-down` or `bottom-up`.
    #[wasm_bindgen(js_name = rowCount)]
    pub fn row_count(&self, view: &str) -> usize {
        self.outline(view).map_or(self.listed.len(), |outline| outline.rows.len())
    }

    pub fn rows(&mut self, view: &str, first: usize, count: usize) -> String {
        let range = first..(first + count).min(self.row_count(view));
        let Some((outline, stacks)) = self.outline_mut(view) else {
            return json(
                &range.map(|index| self.function_item(&self.functions[self.listed[index]])).collect::<Vec<_>>(),
            );
        };
        let mut describe = |index: usize| {
            let row = outline.rows[index];
            let has_children = !outline.tree.children(stacks, row.call).is_empty();
            (outline.tree.call(row.call).clone(), row.depth, has_children.then(|| outline.is_open(index)))
        };
        let rows: Vec<_> = range.map(&mut describe).collect();
        json(
            &rows
                .iter()
                .map(|(call, depth, is_open)| Item { depth: *depth, is_open: *is_open, ..self.call_item(call) })
                .collect::<Vec<_>>(),
        )
    }

    /// Opens or closes these rows in turn, from the tree as it first shows.
    #[wasm_bindgen(js_name = setToggled)]
    pub fn set_toggled(&mut self, view: &str, rows: &[u32]) {
        self.outline_mut(view).into_iter().for_each(|(outline, stacks)| outline.replay(stacks, rows));
    }
}

impl Explorer {
    fn is_match(&self, name: &str) -> bool {
        !self.search.is_empty() && name.to_lowercase().contains(&self.search)
    }

    fn outline(&self, view: &str) -> Option<&Outline> {
        [("top-down", &self.top_down), ("bottom-up", &self.bottom_up)]
            .into_iter()
            .find(|it| it.0 == view)
            .map(|it| it.1)
    }

    fn outline_mut(&mut self, view: &str) -> Option<(&mut Outline, &Stacks)> {
        let outlines = [("top-down", &mut self.top_down), ("bottom-up", &mut self.bottom_up)];
        outlines.into_iter().find(|it| it.0 == view).map(|it| (it.1, &self.stacks))
    }

    fn item<'a>(
        &self,
        name: &'a str,
        origin: Origin,
        module: &str,
        source: Option<(&str, u32)>,
        [own, total]: [i64; 2],
    ) -> Item<'a> {
        let at_line = |file: &str, line| if line == 0 { file.to_owned() } else { format!("{file}:{line}") };
        let place = source.map_or(module.into(), |(file, line)| at_line(file_name(file), line));
        let full_place =
            [source.map(|(file, line)| at_line(file, line)), Some(module.into()).filter(|it: &String| !it.is_empty())];
        let full_place = full_place.into_iter().flatten().collect::<Vec<_>>().join(" in ");
        Item {
            name,
            short_name: shorten(name),
            origin,
            place,
            full_place,
            own,
            total,
            sides: None,
            is_match: self.is_match(name),
            depth: 0,
            is_open: None,
        }
    }

    fn function_item<'a>(&self, row: &'a FunctionRow) -> Item<'a> {
        let source = row.file.as_deref().map(|file| (file, row.line.unwrap_or(0)));
        self.item(&row.function, row.origin, row.module.as_deref().unwrap_or(""), source, [row.own, row.total])
    }

    fn call_item(&self, call: &Call) -> Item<'_> {
        let frame = self.stacks.frames[call.frame as usize];
        let function = &self.stacks.functions[frame.function as usize];
        let source = self.stacks.file_of(frame).map(|file| (file, frame.line));
        let sides = self.sides.get(call.node as usize).copied();
        Item { sides, ..self.item(&function.name, function.origin, &function.module, source, [call.own, call.total]) }
    }
}
