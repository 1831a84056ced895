//! The chart of memory over time, with the rate of allocations or samples under it.

mod memory;

use memtrace_model::timeline::{Rss, RssParts, Timeline};
use serde::Serialize;
use wasm_bindgen::prelude::*;

use crate::axis::Axis;
use crate::json;
use crate::painter::Painter;

const TOP: f64 = 16.0;
const AXIS_HEIGHT: f64 = 20.0;
const RATE_HEIGHT: f64 = 24.0;

/// The values at one time; `None` where the trace has none.
#[derive(Serialize)]
struct Reading<'a> {
    heap: Option<u64>,
    /// At the end of the step before.
    heap_before: Option<u64>,
    bands: Vec<(&'a str, Option<u64>)>,
    parts: Option<RssParts>,
    mapped: Option<u64>,
    rss: Option<Rss>,
    /// Per second.
    rate: Option<f64>,
    rate_name: &'static str,
}

#[wasm_bindgen]
pub struct TimelineChart {
    data: Timeline,
    /// Whether to stack the parts of RSS instead of the heap's holders.
    #[wasm_bindgen(js_name = showsParts)]
    pub shows_parts: bool,
    /// The scale reaches at least this many bytes, so that two charts can share one.
    #[wasm_bindgen(js_name = leastTop)]
    pub least_top: f64,
}

#[wasm_bindgen]
impl TimelineChart {
    #[wasm_bindgen(constructor)]
    pub fn new(timeline: &str) -> Result<Self, JsError> {
        Ok(Self { data: serde_json::from_str(timeline)?, shows_parts: false, least_top: 0.0 })
    }

    #[wasm_bindgen(js_name = readingAt)]
    pub fn reading_at(&self, time_ns: f64) -> String {
        let step = ((time_ns - self.data.start_ns as f64) / self.data.step_ns as f64) as usize;
        fn at<T: Copy>(series: Option<&Vec<T>>, step: usize) -> Option<T> {
            series?.get(step).or(series?.last()).copied()
        }
        json(&Reading {
            heap: at(self.data.heap.as_ref(), step).map(|level| level.max),
            heap_before: at(self.data.heap.as_ref(), step.saturating_sub(1)).map(|level| level.last),
            bands: self
                .data
                .bands
                .iter()
                .map(|band| (band.function.as_str(), at(Some(&band.live), step).flatten()))
                .collect(),
            parts: at(self.data.rss_parts.as_ref(), step).flatten(),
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
