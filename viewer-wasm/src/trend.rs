//! One figure over commits, which are evenly spaced.

use memtrace_model::team::Trend;
use wasm_bindgen::prelude::*;

use crate::axis::round_step;
use crate::painter::Painter;

const LEFT: f64 = 64.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 22.0;
const LABEL_WIDTH: f64 = 80.0;

#[wasm_bindgen]
pub struct TrendChart(Trend);

#[wasm_bindgen]
impl TrendChart {
    #[wasm_bindgen(constructor)]
    pub fn new(json: &str) -> Result<Self, JsError> {
        Ok(Self(serde_json::from_str(json)?))
    }

    fn pitch(&self, width: f64) -> f64 {
        (width - LEFT).max(1.0) / self.0.commits.len().max(1) as f64
    }

    #[wasm_bindgen(js_name = indexAt)]
    pub fn index_at(&self, x: f64, width: f64) -> Option<usize> {
        (x >= LEFT).then(|| ((x - LEFT) / self.pitch(width)) as usize)
    }

    pub fn draw(&self, painter: &Painter, hovered: Option<usize>) {
        let (commits, pitch, base) = (&self.0.commits, self.pitch(painter.width), painter.height - BOTTOM);
        let most = commits.iter().filter_map(|point| point.value).max().unwrap_or(0).max(1) as f64;
        let step = round_step(most / 3.0);
        let lines = (most / step).ceil();
        let y_of = |value: f64| base - value / (lines * step) * (base - TOP);
        let x_of = |index: usize| LEFT + (index as f64 + 0.5) * pitch;
        hovered
            .into_iter()
            .for_each(|at| painter.rectangle("accent", 0.08, [x_of(at) - pitch / 2.0, 0.0, pitch, base]));
        for value in (0..=lines as u32).map(|line| f64::from(line) * step) {
            painter.rectangle("grid", 1.0, [LEFT, y_of(value).round(), painter.width - LEFT, 1.0]);
            painter.text("muted", "right", &self.0.unit.format(value as i64), LEFT - 8.0, y_of(value));
        }
        // A commit without the figure breaks the line.
        let points: Vec<_> =
            commits.iter().enumerate().map(|(at, it)| Some((x_of(at), y_of(it.value? as f64)))).collect();
        for run in points.split(Option::is_none) {
            painter.line("heap", &run.iter().flatten().copied().collect::<Vec<_>>());
        }
        points.iter().flatten().for_each(|(x, y)| painter.rectangle("heap", 1.0, [x - 2.5, y - 2.5, 5.0, 5.0]));
        for (at, point) in commits.iter().enumerate().step_by((LABEL_WIDTH / pitch).ceil().max(1.0) as usize) {
            painter.text("muted", "center", &point.commit.chars().take(8).collect::<String>(), x_of(at), base + 13.0);
        }
    }
}
