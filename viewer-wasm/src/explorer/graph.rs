//! The explorer's flame graph.

use memtrace_model::call_tree::Call;
use memtrace_model::names::{answers_to, shorten};
use memtrace_model::stacks::Function;
use wasm_bindgen::prelude::*;

use super::Explorer;
use crate::flame::{self, ROW_HEIGHT};
use crate::json;
use crate::painter::Painter;

const LABEL_PADDING: f64 = 5.0;
const NARROWEST_LABEL: f64 = 44.0;
const VALUE_ROOM: f64 = 85.0;

#[wasm_bindgen]
impl Explorer {
    /// A call's place for a URL: its rank among its siblings at each level.
    #[wasm_bindgen(js_name = pathOf)]
    pub fn path_of(&mut self, mut call: u32) -> String {
        let (tree, mut ranks) = (&mut self.top_down.tree, Vec::new());
        while call != 0 {
            let parent = tree.call(call).parent;
            ranks.extend(
                tree.children(&self.stacks, parent)
                    .iter()
                    .position(|&child| child == call)
                    .map(|rank| rank.to_string()),
            );
            call = parent;
        }
        ranks.reverse();
        ranks.join(".")
    }

    /// The root, if the path leads nowhere.
    #[wasm_bindgen(js_name = callOf)]
    pub fn call_of(&mut self, path: &str) -> u32 {
        let step = |call, rank: &str| {
            self.top_down.tree.children(&self.stacks, call).get(rank.parse::<usize>().ok()?).copied()
        };
        path.split('.').try_fold(0, step).unwrap_or(0)
    }

    /// Lays the flame graph out under the call `focus` (0 is the root), and returns its height.
    #[wasm_bindgen(js_name = layOutFlame)]
    pub fn lay_out_flame(&mut self, focus: u32, width: f64) -> f64 {
        self.cells = flame::layout(&mut self.top_down.tree, &self.stacks, focus, width);
        self.cells.last().map_or(0.0, |cell| f64::from(cell.depth + 1) * ROW_HEIGHT)
    }

    /// `y` counts from the top of the whole graph.
    #[wasm_bindgen(js_name = callAt)]
    pub fn call_at(&self, x: f64, y: f64) -> Option<u32> {
        flame::call_at(&self.cells, x, y)
    }

    pub fn neighbour(&self, call: u32, right: i32, down: i32) -> Option<u32> {
        flame::neighbour(&self.cells, call, right, down)
    }

    /// The top edge of a call in the whole graph.
    #[wasm_bindgen(js_name = topOf)]
    pub fn top_of(&self, call: u32) -> Option<f64> {
        self.cells.iter().find(|cell| cell.call == Some(call)).map(|cell| f64::from(cell.depth) * ROW_HEIGHT)
    }

    /// `null` for the root.
    #[wasm_bindgen(js_name = describeCall)]
    pub fn describe_call(&self, call: u32) -> String {
        json(&(call != 0).then(|| self.call_item(self.top_down.tree.call(call))))
    }

    #[wasm_bindgen(js_name = drawFlame)]
    pub fn draw_flame(&self, painter: Painter, scroll: f64, marked: Option<u32>, selected: &str) {
        for cell in &self.cells {
            let y = f64::from(cell.depth) * ROW_HEIGHT - scroll;
            if y < -ROW_HEIGHT || y > painter.height {
                continue;
            }
            let area = [cell.x, y, (cell.width - 1.0).max(1.0), ROW_HEIGHT - 1.0];
            let Some(index) = cell.call else {
                painter.rectangle("marker", 0.6, area);
                continue;
            };
            let call = self.top_down.tree.call(index);
            let (name, color, alpha) = self.appearance(index, call);
            painter.rectangle(color, alpha, area);
            if cell.width >= NARROWEST_LABEL {
                let (room, middle) = (cell.width - 2.0 * LABEL_PADDING, y + ROW_HEIGHT / 2.0);
                let (label, used) = flame::fitted(&name, room, |text| painter.width_of(text));
                painter.text("frame-text", "left", &label, cell.x + LABEL_PADDING, middle);
                if room - used > VALUE_ROOM {
                    painter.text("frame-value", "right", &self.figure_of(call), cell.x + LABEL_PADDING + room, middle);
                }
            }
            if marked == Some(index) {
                painter.outline("text", area);
            } else if index != 0 && !selected.is_empty() && answers_to(&self.function_of(call).name, selected) {
                painter.outline("accent", area);
            }
        }
    }
}

impl Explorer {
    fn function_of(&self, call: &Call) -> &Function {
        &self.stacks.functions[self.stacks.frames[call.frame as usize].function as usize]
    }

    fn figure_of(&self, call: &Call) -> String {
        match self.sides.get(call.node as usize) {
            Some([before, after]) if before == after => String::new(),
            Some([before, after]) => self.unit.format_change(after.saturating_sub(*before)),
            None => self.unit.format(call.total),
        }
    }

    /// Label, colour and opacity. The shade comes from the name, so it stays with a function in every view. In a
    /// comparison, it shows how much of the call is change.
    fn appearance(&self, index: u32, call: &Call) -> (String, &'static str, f64) {
        if index == 0 {
            return ("all".into(), "marker", 1.0);
        }
        let name = &self.function_of(call).name;
        let shade = name.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into())) % 4;
        let change = self
            .sides
            .get(call.node as usize)
            .map(|&[before, after]| (after as f64 - before as f64) / call.weight.max(1) as f64);
        let (color, alpha) = match change {
            _ if self.is_match(name) => return (shorten(name), "match", 1.0),
            Some(0.0) => ("marker", 1.0),
            Some(change) => (if change > 0.0 { "more" } else { "less" }, 0.2 + 0.8 * change.abs().min(1.0).sqrt()),
            None if call.total < 0 => ("shrunk", 0.7 + 0.1 * f64::from(shade)),
            None => (flame::color_of(self.function_of(call).origin), 0.7 + 0.1 * f64::from(shade)),
        };
        (shorten(name), color, if self.search.is_empty() { alpha } else { 0.4 * alpha })
    }
}
