//! The call chart: each thread's calls in the order of time, callees under their callers.

use memtrace_model::call_chart::{CallChart, Run};
use memtrace_model::names::shorten;
use memtrace_model::stacks::Function;
use memtrace_model::units::{count, counted};
use serde::Serialize;
use wasm_bindgen::prelude::*;

use crate::axis::Axis;
use crate::flame::{ROW_HEIGHT, color_of, fitted};
use crate::json;
use crate::painter::Painter;

const AXIS_HEIGHT: f64 = 20.0;
const NARROWEST_LABEL: f64 = 24.0;
/// How far beside a thin call the pointer still finds it.
const REACH: f64 = 2.0;

#[derive(Serialize)]
struct Hit<'a> {
    start: u64,
    end: u64,
    calls: u64,
    function: Option<&'a Function>,
}

enum Line<'a> {
    Title(String),
    Calls(&'a [Run]),
}

#[wasm_bindgen]
pub struct CallsChart {
    data: CallChart,
    short_names: Vec<String>,
}

#[wasm_bindgen]
impl CallsChart {
    #[wasm_bindgen(constructor)]
    pub fn new(chart: &str) -> Result<Self, JsError> {
        let data: CallChart = serde_json::from_str(chart)?;
        Ok(Self { short_names: data.functions.iter().map(|function| shorten(&function.name)).collect(), data })
    }

    pub fn height(&self) -> f64 {
        self.lines().count() as f64 * ROW_HEIGHT + AXIS_HEIGHT
    }

    /// The call at a point of the whole chart, or `null`.
    pub fn hit(&self, axis: &Axis, x: f64, y: f64) -> String {
        let Some(Line::Calls(runs)) = self.lines().nth((y / ROW_HEIGHT) as usize) else { return json(&None::<Hit>) };
        let distance = |run: &Run| (axis.x_of(run.0 as f64) - x).max(x - axis.x_of(run.1 as f64)).max(0.0);
        let nearest =
            runs.iter().filter(|run| distance(run) <= REACH).min_by(|a, b| distance(a).total_cmp(&distance(b)));
        json(&nearest.map(|&Run(start, end, function, calls)| Hit {
            start,
            end,
            calls,
            function: function.and_then(|it| self.data.functions.get(it as usize)),
        }))
    }

    pub fn draw(&self, painter: Painter, axis: &Axis, scroll: f64, search: &str) {
        let (search, bottom) = (search.to_lowercase(), painter.height - AXIS_HEIGHT);
        let is_match = |function: &Function| !search.is_empty() && function.name.to_lowercase().contains(&search);
        let colors: Vec<_> =
            self.data.functions.iter().map(|it| if is_match(it) { "match" } else { color_of(it.origin) }).collect();
        axis.draw_ticks(&painter, 0.0, bottom);
        painter.clipped([axis.left, 0.0, axis.width, bottom], || {
            let placed = self.lines().enumerate().map(|(index, line)| (index as f64 * ROW_HEIGHT - scroll, line));
            for (y, line) in placed.filter(|(y, _)| (-ROW_HEIGHT..bottom).contains(y)) {
                match line {
                    Line::Title(title) => painter.text("muted", "left", &title, axis.left + 2.0, y + ROW_HEIGHT / 2.0),
                    Line::Calls(runs) => runs.iter().for_each(|run| self.draw_run(&painter, axis, y, run, &colors)),
                }
            }
        });
    }
}

impl CallsChart {
    fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let threads = self.data.threads.iter().flat_map(|thread| {
            let title = (thread.tid != 0).then(|| Line::Title(format!("{} {}", thread.name, thread.tid)));
            title.into_iter().chain(thread.rows.iter().map(|row| Line::Calls(row)))
        });
        let omitted =
            || format!("{} with fewer calls left out; choose one above", counted(self.data.omitted_threads, "thread"));
        let notes = [
            self.data.threads.is_empty().then(|| "No call was traced in this range.".into()),
            self.data.is_cut.then(|| "Deeper calls are left out.".into()),
            (self.data.omitted_threads > 0).then(omitted),
        ];
        threads.chain(notes.into_iter().flatten().map(Line::Title))
    }

    fn draw_run(
        &self,
        painter: &Painter,
        axis: &Axis,
        y: f64,
        &Run(start, end, function, calls): &Run,
        colors: &[&str],
    ) {
        let (left, right) = (axis.x_of(start as f64).max(axis.left - 1.0), axis.x_of(end as f64).min(painter.width));
        if right < axis.left || left > painter.width {
            return;
        }
        let (function, width) = (function.map(|index| index as usize), right - left);
        let color = function.and_then(|index| colors.get(index)).unwrap_or(&"rate");
        painter.rectangle(
            color,
            if calls > 1 { 0.6 } else { 1.0 },
            [left, y, (width - 1.0).max(1.0), ROW_HEIGHT - 1.0],
        );
        if width >= NARROWEST_LABEL {
            let text = match function.and_then(|index| self.short_names.get(index)) {
                Some(name) if calls > 1 => format!("{name} × {}", count(calls)),
                Some(name) => name.clone(),
                None => counted(calls, "call"),
            };
            let (label, _) = fitted(&text, width - 8.0, |text| painter.width_of(text));
            painter.text("frame-text", "left", &label, left + 4.0, y + ROW_HEIGHT / 2.0);
        }
    }
}
