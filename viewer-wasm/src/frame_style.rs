//! How a frame looks in both the flame graph and the call chart.

use memtrace_model::stacks::Origin;
use wasm_bindgen::prelude::*;

/// The height of one level of frames, with the gap under it.
pub const ROW_HEIGHT: f64 = 20.0;

/// [`ROW_HEIGHT`] for JavaScript, to which a constant cannot be exported.
#[wasm_bindgen(js_name = rowHeight)]
pub fn row_height() -> f64 {
    ROW_HEIGHT
}

pub struct Label {
    pub text: String,
    pub width: f64,
}

/// Shortens a name until it fits into `room` pixels. The namespace is dropped first, and then the end.
pub fn fit_label(name: &str, room: f64, width_of: impl Fn(&str) -> f64) -> Label {
    let without_namespace = name.rsplit("::").next().unwrap_or(name);
    let mut text = if width_of(name) <= room { name } else { without_namespace }.to_owned();
    loop {
        let width = width_of(&text);
        let length = text.chars().count();
        if width <= room || length <= 1 {
            return Label { text, width };
        }
        // Measuring is slow, so guess the length that fits. Each round drops at least one character.
        let kept = ((length as f64 * room / width) as usize).saturating_sub(1).min(length - 2);
        text = text.chars().take(kept).chain(['…']).collect();
    }
}

pub fn color_of(origin: Origin) -> &'static str {
    match origin {
        Origin::Own => "own",
        Origin::Library => "library",
        Origin::Runtime => "runtime",
        Origin::Kernel => "kernel",
        Origin::Marker => "marker",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_loses_its_namespace_and_then_its_end() {
        let label = |room| fit_label("std::vector::reserve", room, |text| text.chars().count() as f64).text;
        assert_eq!([20.0, 10.0, 5.0, 0.0].map(label), ["std::vector::reserve", "reserve", "rese…", "…"]);
    }
}
