//! The time axis that the charts share, so that they line up.

use memtrace_model::units;
use wasm_bindgen::prelude::*;

use crate::painter::Painter;

const RIGHT: f64 = 12.0;

/// The smallest of 1, 2, 5, 10, 20... that is at least `least`.
pub fn round_step(least: f64) -> f64 {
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
pub struct Axis {
    /// The times at the plot's edges, which run ahead of the data while the user zooms.
    view_ns: (f64, f64),
    selection_ns: Option<(f64, f64)>,
    cursor_ns: Option<f64>,
    pub(crate) left: f64,
    pub(crate) width: f64,
    /// False where the clock counts instructions or bytes.
    is_time: bool,
}

#[wasm_bindgen]
impl Axis {
    /// `left` is the room for labels.
    #[wasm_bindgen(constructor)]
    pub fn new(left: f64, is_time: bool) -> Self {
        Self { view_ns: (0.0, 1.0), selection_ns: None, cursor_ns: None, left, width: 1.0, is_time }
    }

    /// `view` is a start and an end, as is `selection` unless it is empty.
    pub fn set(&mut self, chart_width: f64, view: &[f64], selection: &[f64], cursor_ns: Option<f64>) {
        if let &[start, end] = view {
            self.view_ns = (start, end.max(start + 1.0));
        }
        self.selection_ns = selection.first().copied().zip(selection.get(1).copied());
        (self.width, self.cursor_ns) = ((chart_width - self.left - RIGHT).max(1.0), cursor_ns);
    }

    /// The time under `x`, kept within the view.
    #[wasm_bindgen(js_name = timeAt)]
    pub fn time_at(&self, x: f64) -> f64 {
        self.view_ns.0 + ((x - self.left) / self.width).clamp(0.0, 1.0) * (self.view_ns.1 - self.view_ns.0)
    }
}

impl Axis {
    pub fn x_of(&self, time_ns: f64) -> f64 {
        self.left + (time_ns - self.view_ns.0) / (self.view_ns.1 - self.view_ns.0) * self.width
    }

    /// Grid lines from `top` to `bottom`, with labels under them if there is room.
    pub fn draw_ticks(&self, painter: &Painter, top: f64, bottom: f64) {
        let (start, end) = self.view_ns;
        // Labels grow with the digits that tell them apart.
        let digits = (if self.is_time { end / (end - start) } else { end / 1e4 }).log10().max(0.0);
        let step = round_step((end - start) * (90.0 + 6.0 * digits) / self.width);
        for time in ((start / step).ceil() as u64..=(end / step) as u64).map(|tick| tick as f64 * step) {
            let x = self.x_of(time).round();
            painter.rectangle("grid", 1.0, [x, top, 1.0, bottom - top + 4.0]);
            let label = if self.is_time { tick_label(time, step, end) } else { units::count(time as u64) };
            let half = painter.width_of(&label) / 2.0;
            painter.text("muted", "center", &label, x.min(painter.width - half).max(half), bottom + 13.0);
        }
    }

    /// The selection and the cursor.
    pub fn draw_marks(&self, painter: &Painter, bottom: f64) {
        painter.clipped([self.left, 0.0, self.width + 1.0, bottom], || {
            if let Some((from, to)) = self.selection_ns {
                let (left, right) = (self.x_of(from), self.x_of(to));
                painter.rectangle("surface", 0.6, [self.left, 0.0, (left - self.left).max(0.0), bottom]);
                painter.rectangle("surface", 0.6, [right, 0.0, (painter.width - right).max(0.0), bottom]);
                painter.rectangle("accent", 0.07, [left, 0.0, right - left, bottom]);
                [left, right].into_iter().for_each(|x| painter.rectangle("accent", 1.0, [x.round(), 0.0, 1.0, bottom]));
            }
            if let Some(time) = self.cursor_ns {
                painter.rectangle("muted", 0.8, [self.x_of(time).round(), 0.0, 1.0, bottom]);
            }
        });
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
