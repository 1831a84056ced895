//! The chart of memory over time, with the rate of allocations or samples under it.

use memtrace_model::timeline::{Rss, Timeline};
use memtrace_model::units;
use serde::Serialize;
use wasm_bindgen::prelude::*;

use crate::json;
use crate::painter::Painter;

const LEFT: f64 = 62.0;
const RIGHT: f64 = 12.0;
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
}

#[wasm_bindgen]
pub struct TimelineChart {
    data: Timeline,
    /// The times at the plot's edges, which run ahead of `data` while the user zooms.
    view_ns: (f64, f64),
    plot_width: f64,
    /// False where the clock counts instructions or bytes.
    is_time: bool,
}

/// The smallest of 1, 2, 5, 10, 20... that is at least `least`.
fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.max(1.0).log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power).find(|&step| step >= least).unwrap_or(10.0 * power)
}

/// With as many decimals as it takes to tell ticks `step_ns` apart.
fn tick_label(time_ns: f64, step_ns: f64, end_ns: f64) -> String {
    let (unit, name) = if end_ns >= 1e9 { (1e9, "s") } else { (1e6, "ms") };
    let decimals = (unit / step_ns).log10().ceil().max(0.0) as usize;
    format!("{:.decimals$} {name}", time_ns / unit)
}

#[wasm_bindgen]
impl TimelineChart {
    #[wasm_bindgen(constructor)]
    pub fn new(timeline: &str, is_time: bool) -> Result<Self, JsError> {
        Ok(Self { data: serde_json::from_str(timeline)?, view_ns: (0.0, 1.0), plot_width: 1.0, is_time })
    }

    /// The time under `x` in the last drawing, kept within the view.
    #[wasm_bindgen(js_name = timeAt)]
    pub fn time_at(&self, x: f64) -> f64 {
        self.view_ns.0 + ((x - LEFT) / self.plot_width).clamp(0.0, 1.0) * (self.view_ns.1 - self.view_ns.0)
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
        })
    }

    /// The names of the series that the chart shows, as JSON.
    pub fn series(&self) -> String {
        let (data, rate) = (&self.data, if self.data.allocations.is_some() { "allocations" } else { "samples" });
        let all = [
            ("heap", data.heap.is_some()),
            ("rss", data.rss.is_some()),
            ("mapped", self.mapped().is_some()),
            (rate, self.rates().is_some()),
        ];
        json(&all.into_iter().filter(|(_, is_shown)| *is_shown).map(|(name, _)| name).collect::<Vec<_>>())
    }

    /// `view` is a start and an end, as is `selection` unless it is empty.
    pub fn draw(&mut self, painter: Painter, view: &[f64], selection: &[f64], cursor_ns: Option<f64>) {
        let &[start, end] = view else { return };
        (self.view_ns, self.plot_width) = ((start, end.max(start + 1.0)), (painter.width - LEFT - RIGHT).max(1.0));
        let bottom = painter.height - AXIS_HEIGHT;
        let rate_height = match (self.rates(), &self.data.heap) {
            (None, _) => 0.0,
            (_, None) => bottom - TOP,
            _ => RATE_HEIGHT,
        };
        self.draw_time_axis(&painter, bottom);
        if self.data.heap.is_some() {
            self.draw_memory(&painter, bottom - rate_height - if rate_height > 0.0 { 6.0 } else { 0.0 });
        }
        self.draw_rates(&painter, bottom, rate_height);

        painter.clipped([LEFT, 0.0, self.plot_width + 1.0, bottom], || {
            if let &[from, to] = selection {
                let (left, right) = (self.x_of(from), self.x_of(to));
                painter.rectangle("surface", 0.6, [LEFT, 0.0, (left - LEFT).max(0.0), bottom]);
                painter.rectangle("surface", 0.6, [right, 0.0, (painter.width - right).max(0.0), bottom]);
                painter.rectangle("accent", 0.07, [left, 0.0, right - left, bottom]);
                [left, right].into_iter().for_each(|x| painter.rectangle("accent", 1.0, [x.round(), 0.0, 1.0, bottom]));
            }
            cursor_ns
                .into_iter()
                .for_each(|time| painter.rectangle("muted", 0.8, [self.x_of(time).round(), 0.0, 1.0, bottom]));
        });
    }
}

impl TimelineChart {
    fn rates(&self) -> Option<&Vec<u64>> {
        self.data.allocations.as_ref().or(self.data.samples.as_ref())
    }

    fn mapped(&self) -> Option<&Vec<u64>> {
        self.data.mapped.as_ref().filter(|steps| steps.iter().any(|&bytes| bytes > 0))
    }

    fn x_of(&self, time_ns: f64) -> f64 {
        LEFT + (time_ns - self.view_ns.0) / (self.view_ns.1 - self.view_ns.0) * self.plot_width
    }

    fn x_of_step(&self, step: usize) -> f64 {
        self.x_of(self.data.start_ns as f64 + step as f64 * self.data.step_ns as f64)
    }

    fn draw_time_axis(&self, painter: &Painter, bottom: f64) {
        let (start, end) = self.view_ns;
        let step = round_step((end - start) * 90.0 / self.plot_width);
        for time in ((start / step).ceil() as u64..=(end / step) as u64).map(|tick| tick as f64 * step) {
            let x = self.x_of(time).round();
            painter.rectangle("grid", 1.0, [x, TOP, 1.0, bottom - TOP + 4.0]);
            let align = if x > painter.width - 30.0 { "right" } else { "center" };
            let label = if self.is_time { tick_label(time, step, end) } else { units::count(time as u64) };
            painter.text("muted", align, &label, x, bottom + 13.0);
        }
    }

    fn draw_memory(&self, painter: &Painter, base_y: f64) {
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
            painter.rectangle("grid", 1.0, [LEFT, y_of(bytes).round(), self.plot_width, 1.0]);
            painter.text("muted", "right", &units::bytes(bytes as u64), LEFT - 8.0, y_of(bytes));
        }
        painter.clipped([LEFT, 0.0, self.plot_width, base_y + 1.0], || {
            for (series, color, alpha) in [(&rss, "rss", 0.07), (&mapped, "mapped", 0.0), (&heap, "heap", 0.22)] {
                let steps: Vec<_> = series.iter().enumerate().collect();
                // What is not known stays a gap.
                for run in steps.split(|(_, value)| value.is_none()) {
                    let corners = |&(step, value): &(usize, &Option<u64>)| {
                        [step, step + 1].map(|at| (self.x_of_step(at), y_of(value.unwrap_or(0) as f64)))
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
            let (x, y) = (self.x_of_step(step), y_of(highest(&heap)));
            let label = format!("peak {}", units::bytes(highest(&heap) as u64));
            let width = painter.width_of(&label);
            let left = if x + width + 12.0 > LEFT + self.plot_width { x - width - 8.0 } else { x + 8.0 };
            painter.clipped([LEFT - 3.0, 0.0, self.plot_width + 6.0, base_y], || {
                painter.rectangle("heap", 1.0, [x - 2.5, y - 2.5, 5.0, 5.0]);
                painter.rectangle("surface", 0.85, [left - 3.0, y - 16.0, width + 6.0, 14.0]);
                painter.text("text", "left", &label, left, y - 8.5);
            });
        }
    }

    fn draw_rates(&self, painter: &Painter, base_y: f64, height: f64) {
        let Some(counts) = self.rates() else { return };
        let highest = counts.iter().copied().max().unwrap_or(0).max(1) as f64;
        painter.text(
            "muted",
            "right",
            if self.data.allocations.is_some() { "rate" } else { "samples" },
            LEFT - 8.0,
            base_y - height / 2.0,
        );
        // A step with any event at all stays visible.
        let y_of = |count: u64| base_y - if count == 0 { 0.0 } else { (count as f64 / highest * height).max(1.0) };
        let corners = |(step, &count): (usize, &u64)| [step, step + 1].map(|at| (self.x_of_step(at), y_of(count)));
        let points: Vec<_> = counts.iter().enumerate().flat_map(corners).collect();
        painter.clipped([LEFT, 0.0, self.plot_width, base_y], || painter.area("rate", 0.8, &points, base_y));
        painter.rectangle("grid", 1.0, [LEFT, base_y, self.plot_width, 1.0]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_distinct() {
        assert_eq!([0.3, 1.1, 42.0, 500.0, 501.0].map(round_step), [1.0, 2.0, 50.0, 500.0, 1000.0]);
        assert_eq!(tick_label(1_002_500_000.0, 500_000.0, 2e9), "1.0025 s");
        assert_eq!(tick_label(20e6, 10e6, 90e6), "20 ms");
    }
}
