//! The timeline's lower part: how many events each step has.

use memtrace_model::timeline::Timeline;

use crate::axis::{Axis, Steps, value_in_step};
use crate::painter::{Align, Painter, Rect};

pub struct RatePlot<'a> {
    /// What is counted, as the legend knows it.
    pub name: &'static str,
    /// The word beside the plot.
    label: &'static str,
    counts: &'a [u64],
    steps: Steps,
}

impl<'a> RatePlot<'a> {
    /// Takes the first of allocations, calls and samples that the trace has.
    pub fn of(timeline: &'a Timeline) -> Option<Self> {
        let steps = Steps { start_ns: timeline.start_ns, step_ns: timeline.step_ns };
        let plot =
            |name, label, counts: &'a Option<Vec<u64>>| Some(Self { name, label, counts: counts.as_ref()?, steps });
        plot("allocations", "rate", &timeline.allocations).or(plot("calls", "calls", &timeline.calls)).or(plot(
            "samples",
            "samples",
            &timeline.samples,
        ))
    }

    pub fn per_second(&self, step: usize) -> Option<f64> {
        Some(value_in_step(self.counts, step)? as f64 * 1e9 / self.steps.step_ns as f64)
    }

    pub fn draw(&self, painter: &Painter, axis: &Axis, base_y: f64, height: f64) {
        painter.text("muted", Align::Right, self.label, axis.left - 8.0, base_y - height / 2.0);
        let highest = self.counts.iter().copied().max().unwrap_or(0).max(1) as f64;
        // A step with any event at all stays visible.
        let bar_height = |count: u64| if count == 0 { 0.0 } else { (count as f64 / highest * height).max(1.0) };
        let bar_top = |(step, &count): (usize, &u64)| axis.across_step(self.steps, step, base_y - bar_height(count));
        let points: Vec<_> = self.counts.iter().enumerate().flat_map(bar_top).collect();
        painter.clipped(Rect::new(axis.left, 0.0, axis.width, base_y), || painter.area("rate", 0.8, &points, base_y));
        painter.fill_rect("grid", 1.0, Rect::new(axis.left, base_y, axis.width, 1.0));
    }
}
