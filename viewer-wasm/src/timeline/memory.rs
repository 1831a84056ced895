//! The chart's upper part: the heap by its holders with RSS above it, or RSS in its parts.

use memtrace_model::timeline::{Rss, RssParts};
use memtrace_model::units;
use wasm_bindgen::prelude::*;

use super::{TOP, TimelineChart};
use crate::axis::{Axis, round_step};
use crate::painter::Painter;

/// By step.
type Series = Vec<Option<u64>>;
type Part = (&'static str, fn(&RssParts) -> u64);

const PARTS: [Part; 6] = [
    ("part-files", |it| it.files),
    ("part-remainder", |it| it.remainder),
    ("part-mappings", |it| it.mappings),
    ("part-heap", |it| it.heap),
    ("part-allocator", |it| it.allocator),
    ("part-recorder", |it| it.recorder),
];

fn highest(series: &Series) -> f64 {
    series.iter().flatten().copied().max().unwrap_or(0) as f64
}

/// The running sums of layers.
fn stacked(layers: Vec<(String, Series)>) -> Vec<(String, Series)> {
    let mut below: Series = Vec::new();
    let raise = |(color, layer): (String, Series)| {
        below.resize(layer.len(), Some(0));
        below
            .iter_mut()
            .zip(layer)
            .for_each(|(sum, value)| *sum = sum.zip(value).map(|(sum, value)| sum.saturating_add(value)));
        (color, below.clone())
    };
    layers.into_iter().map(raise).collect()
}

#[wasm_bindgen]
impl TimelineChart {
    /// The bytes that the scale must reach. Runtimes reserve terabytes that they never touch; such a line leaves the
    /// chart instead of flattening it.
    pub fn top(&self) -> f64 {
        let [heap, rss, mapped] = self.lines().map(|series| highest(&series));
        let used = heap.max(rss).max(10.0);
        if mapped < 2.0 * used { used.max(mapped) } else { used }
    }

    /// The heap alone, without axes. Returns its highest value.
    #[wasm_bindgen(js_name = drawSmall)]
    pub fn draw_small(&self, painter: Painter) -> f64 {
        let [heap, ..] = self.lines();
        let (top, base_y) = (highest(&heap), painter.height - 1.0);
        let point = |(step, live): (usize, &Option<u64>)| {
            (
                painter.width * step as f64 / (heap.len() - 1).max(1) as f64,
                base_y - live.unwrap_or(0) as f64 / top.max(1.0) * (base_y - 2.0),
            )
        };
        let points: Vec<_> = heap.iter().enumerate().map(point).collect();
        painter.area("heap", 0.22, &points, base_y);
        painter.line("heap", &points);
        top
    }
}

impl TimelineChart {
    /// Heap, RSS and mappings.
    fn lines(&self) -> [Series; 3] {
        [
            self.data.heap.iter().flatten().map(|level| Some(level.max)).collect(),
            self.data.rss.iter().flatten().map(|step| step.map(Rss::program)).collect(),
            self.mapped().into_iter().flatten().map(|&bytes| Some(bytes)).collect(),
        ]
    }

    fn layers(&self) -> Vec<(String, Series)> {
        let part = |(color, value): Part| {
            (color.into(), self.data.rss_parts.iter().flatten().map(|step| step.as_ref().map(value)).collect())
        };
        stacked(match self.shows_parts {
            true => PARTS.map(part).into(),
            false => self
                .data
                .bands
                .iter()
                .enumerate()
                .map(|(index, band)| (format!("band{index}"), band.live.clone()))
                .collect(),
        })
    }

    pub(super) fn draw_memory(&self, painter: &Painter, axis: &Axis, base_y: f64) {
        let ([heap, rss, mapped], layers) = (self.lines(), self.layers());
        let top = if self.shows_parts {
            layers.last().map_or(0.0, |(_, sum)| highest(sum)).max(10.0)
        } else {
            self.top().max(self.least_top)
        };
        let y_of = |bytes: f64| base_y - bytes / top * (base_y - TOP);
        let step = round_step(top * 26.0 / (base_y - TOP).max(26.0));
        for bytes in (0..=(top / step) as u32).map(|tick| f64::from(tick) * step) {
            painter.rectangle("grid", 1.0, [axis.left, y_of(bytes).round(), axis.width, 1.0]);
            painter.text("muted", "right", &units::bytes(bytes as u64), axis.left - 8.0, y_of(bytes));
        }
        // What is not known stays a gap, except between the steps at which bands were looked at.
        let runs = |series: &Series, has_gaps: bool| -> Vec<Vec<(f64, f64)>> {
            let corners = |&(step, value): &(usize, &Option<u64>)| {
                value.map(|it| [step, step + 1].map(|at| (self.x_of_step(axis, at), y_of(it as f64))))
            };
            let steps: Vec<_> = series.iter().enumerate().collect();
            steps
                .split(|(_, value)| has_gaps && value.is_none())
                .map(|run| run.iter().filter_map(corners).flatten().collect())
                .collect()
        };
        painter.clipped([axis.left, 0.0, axis.width, base_y + 1.0], || {
            let lines = if self.shows_parts {
                &[][..]
            } else {
                &[(&rss, "rss", 0.07), (&mapped, "mapped", 0.0), (&heap, "heap", 0.16)]
            };
            let lines: Vec<_> = lines
                .iter()
                .flat_map(|&(series, color, alpha)| runs(series, true).into_iter().map(move |run| (run, color, alpha)))
                .collect();
            lines.iter().for_each(|(run, color, alpha)| painter.area(color, *alpha, run, base_y));
            for (color, sum) in layers.iter().rev() {
                runs(sum, self.shows_parts).iter().for_each(|run| painter.area(color, 1.0, run, base_y));
            }
            lines.iter().for_each(|(run, color, _)| painter.line(color, run));
        });
        let peak = highest(&heap);
        if let Some(step) = heap.iter().position(|&bytes| !self.shows_parts && peak > 0.0 && bytes == Some(peak as u64))
        {
            let (x, y, label) = (self.x_of_step(axis, step), y_of(peak), format!("peak {}", units::bytes(peak as u64)));
            let width = painter.width_of(&label);
            let left = if x + width + 12.0 > axis.left + axis.width { x - width - 8.0 } else { x + 8.0 };
            painter.clipped([axis.left - 3.0, 0.0, axis.width + 6.0, base_y], || {
                painter.rectangle("heap", 1.0, [x - 2.5, y - 2.5, 5.0, 5.0]);
                painter.rectangle("surface", 0.85, [left - 3.0, y - 16.0, width + 6.0, 14.0]);
                painter.text("text", "left", &label, left, y - 8.5);
            });
        }
    }
}
