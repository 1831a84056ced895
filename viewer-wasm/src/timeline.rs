//! The chart of memory over time, with the rate of allocations or samples under it.

use memtrace_model::timeline::{Rss, Timeline};
use memtrace_model::units;
use serde::Serialize;
use wasm_bindgen::prelude::*;

use crate::axis::{Axis, round_step};
use crate::json;
use crate::painter::Painter;

const TOP: f64 = 16.0;
const AXIS_HEIGHT: f64 = 20.0;
const RATE_HEIGHT: f64 = 24.0;

/// The values at one time; `None` where the trace has none.
#[derive(Serialize)]
struct Reading {
    heap: Option<u64>,
    mapped: Option<u64>,
    rss: Option<Rss>,
    /// Per second.
    rate: Option<f64>,
    rate_name: &'static str,
}

#[wasm_bindgen]
pub struct TimelineChart {
    data: Timeline,
}

#[wasm_bindgen]
impl TimelineChart {
    #[wasm_bindgen(constructor)]
    pub fn new(timeline: &str) -> Result<Self, JsError> {
        Ok(Self { data: serde_json::from_str(timeline)? })
    }

    #[wasm_bindgen(js_name = readingAt)]
    pub fn reading_at(&self, time_ns: f64) -> String {
        let step = ((time_ns - self.data.start_ns as f64) / self.data.step_ns as f64) as usize;
        fn at<T: Copy>(series: Option<&Vec<T>>, step: usize) -> Option<T> {
            series?.get(step).or(series?.last()).copied()
        }
        json(&Reading {
            heap: at(self.data.heap.as_ref(), step).map(|level| level.max),
            mapped: at(self.mapped(), step),
            rss: at(self.data.rss.as_ref(), step).flatten(),
            rate: at(self.rates(), step).map(|count| count as f64 * 1e9 / self.data.step_ns as f64),
            rate_name: self.rate_name(),
        })
    }

    /// The names of the series that the chart shows, as JSON.
    pub fn series(&self) -> String {
        let (data, rate) = (&self.data, self.rate_name());
        let all = [
            ("heap", data.heap.is_some()),
            ("rss", data.rss.is_some()),
            ("mapped", self.mapped().is_some()),
            (rate, self.rates().is_some()),
        ];
        json(&all.into_iter().filter(|(_, is_shown)| *is_shown).map(|(name, _)| name).collect::<Vec<_>>())
    }

    pub fn draw(&self, painter: Painter, axis: &Axis) {
        let bottom = painter.height - AXIS_HEIGHT;
        let rate_height = match (self.rates(), &self.data.heap) {
            (None, _) => 0.0,
            (_, None) => bottom - TOP,
            _ => RATE_HEIGHT,
        };
        axis.draw_ticks(&painter, TOP, bottom);
        if self.data.heap.is_some() {
            self.draw_memory(&painter, axis, bottom - rate_height - if rate_height > 0.0 { 6.0 } else { 0.0 });
        }
        self.draw_rates(&painter, axis, bottom, rate_height);
        axis.draw_marks(&painter, bottom);
    }
}

impl TimelineChart {
    fn rates(&self) -> Option<&Vec<u64>> {
        self.data.allocations.as_ref().or(self.data.calls.as_ref()).or(self.data.samples.as_ref())
    }

    fn rate_name(&self) -> &'static str {
        match (&self.data.allocations, &self.data.calls) {
            (Some(_), _) => "allocations",
            (_, Some(_)) => "calls",
            _ => "samples",
        }
    }

    fn mapped(&self) -> Option<&Vec<u64>> {
        self.data.mapped.as_ref().filter(|steps| steps.iter().any(|&bytes| bytes > 0))
    }

    fn x_of_step(&self, axis: &Axis, step: usize) -> f64 {
        axis.x_of(self.data.start_ns as f64 + step as f64 * self.data.step_ns as f64)
    }

    fn draw_memory(&self, painter: &Painter, axis: &Axis, base_y: f64) {
        let heap: Vec<_> = self.data.heap.iter().flatten().map(|level| Some(level.max)).collect();
        let rss: Vec<_> = self.data.rss.iter().flatten().map(|step| step.map(Rss::program)).collect();
        let mapped: Vec<_> = self.mapped().into_iter().flatten().map(|&bytes| Some(bytes)).collect();
        let highest = |series: &[Option<u64>]| series.iter().flatten().copied().max().unwrap_or(0) as f64;
        // Runtimes reserve terabytes that they never touch; such a line leaves the chart instead of flattening it.
        let used = highest(&heap).max(highest(&rss)).max(10.0);
        let top = if highest(&mapped) < 2.0 * used { used.max(highest(&mapped)) } else { used };
        let y_of = |bytes: f64| base_y - bytes / top * (base_y - TOP);

        let step = round_step(top * 26.0 / (base_y - TOP).max(26.0));
        for bytes in (0..=(top / step) as u32).map(|tick| f64::from(tick) * step) {
            painter.rectangle("grid", 1.0, [axis.left, y_of(bytes).round(), axis.width, 1.0]);
            painter.text("muted", "right", &units::bytes(bytes as u64), axis.left - 8.0, y_of(bytes));
        }
        painter.clipped([axis.left, 0.0, axis.width, base_y + 1.0], || {
            for (series, color, alpha) in [(&rss, "rss", 0.07), (&mapped, "mapped", 0.0), (&heap, "heap", 0.22)] {
                let steps: Vec<_> = series.iter().enumerate().collect();
                // What is not known stays a gap.
                for run in steps.split(|(_, value)| value.is_none()) {
                    let corners = |&(step, value): &(usize, &Option<u64>)| {
                        [step, step + 1].map(|at| (self.x_of_step(axis, at), y_of(value.unwrap_or(0) as f64)))
                    };
                    let points: Vec<_> = run.iter().flat_map(corners).collect();
                    painter.area(color, alpha, &points, base_y);
                    painter.line(color, &points);
                }
            }
        });
        if let Some(step) =
            heap.iter().position(|bytes| bytes.is_some_and(|bytes| bytes > 0 && bytes as f64 == highest(&heap)))
        {
            let (x, y) = (self.x_of_step(axis, step), y_of(highest(&heap)));
            let label = format!("peak {}", units::bytes(highest(&heap) as u64));
            let width = painter.width_of(&label);
            let left = if x + width + 12.0 > axis.left + axis.width { x - width - 8.0 } else { x + 8.0 };
            painter.clipped([axis.left - 3.0, 0.0, axis.width + 6.0, base_y], || {
                painter.rectangle("heap", 1.0, [x - 2.5, y - 2.5, 5.0, 5.0]);
                painter.rectangle("surface", 0.85, [left - 3.0, y - 16.0, width + 6.0, 14.0]);
                painter.text("text", "left", &label, left, y - 8.5);
            });
        }
    }

    fn draw_rates(&self, painter: &Painter, axis: &Axis, base_y: f64, height: f64) {
        let Some(counts) = self.rates() else { return };
        let highest = counts.iter().copied().max().unwrap_or(0).max(1) as f64;
        painter.text(
            "muted",
            "right",
            if self.data.allocations.is_some() { "rate" } else { self.rate_name() },
            axis.left - 8.0,
            base_y - height / 2.0,
        );
        // A step with any event at all stays visible.
        let y_of = |count: u64| base_y - if count == 0 { 0.0 } else { (count as f64 / highest * height).max(1.0) };
        let corners =
            |(step, &count): (usize, &u64)| [step, step + 1].map(|at| (self.x_of_step(axis, at), y_of(count)));
        let points: Vec<_> = counts.iter().enumerate().flat_map(corners).collect();
        painter.clipped([axis.left, 0.0, axis.width, base_y], || painter.area("rate", 0.8, &points, base_y));
        painter.rectangle("grid", 1.0, [axis.left, base_y, axis.width, 1.0]);
    }
}
