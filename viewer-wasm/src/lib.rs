//! The viewer's trees, layout, hit-testing and canvas drawing. The DOM around them is in `web/`.
//!
//! Positions are CSS pixels from the canvas's top left. Structured values cross to JavaScript as JSON.

mod axis;
mod calls;
mod explorer;
mod flame;
mod lanes;
mod outline;
mod painter;
mod timeline;
mod trend;

use memtrace_model::finding::FindingKind;
use memtrace_model::units::Unit;
use serde::Deserialize;
use serde::de::value::StrDeserializer;
use wasm_bindgen::prelude::*;

/// `unit` is `bytes`, `count` or `nanoseconds`.
#[wasm_bindgen(js_name = formatValue)]
pub fn format_value(unit: &str, value: f64, exactly: bool) -> String {
    let unit = match unit {
        "bytes" => Unit::Bytes,
        "nanoseconds" => Unit::Nanoseconds,
        _ => Unit::Count,
    };
    if exactly { unit.format_exactly(value as i64) } else { unit.format(value as i64) }
}

/// Nanoseconds, or counts of the trace's own clock, as the server reads the same text.
#[wasm_bindgen(js_name = parseTime)]
pub fn parse_time(text: &str) -> Option<f64> {
    memtrace_model::units::parse_moment(text).ok().map(|(moment, _)| moment as f64)
}

#[wasm_bindgen]
pub fn shorten(name: &str) -> String {
    memtrace_model::names::shorten(name)
}

#[wasm_bindgen(js_name = findingLabel)]
pub fn finding_label(kind: &str) -> String {
    let known = FindingKind::deserialize(StrDeserializer::<serde::de::value::Error>::new(kind));
    known.map_or(kind, |kind| kind.label()).into()
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_else(|_| "null".into())
}
