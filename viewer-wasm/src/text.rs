//! Gives JavaScript the model's formatting and parsing, so that the page words a figure as the command line does.

use memtrace_model::finding::FindingKind;
use memtrace_model::names;
use memtrace_model::units::{self, Unit};
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};
use wasm_bindgen::prelude::*;

/// The variant of an enum that has this name in JSON.
fn variant_named<'a, T: Deserialize<'a>>(name: &str) -> Option<T> {
    T::deserialize(StrDeserializer::<Error>::new(name)).ok()
}

/// `unit` is `bytes`, `count` or `nanoseconds`.
#[wasm_bindgen(js_name = formatValue)]
pub fn format_value(unit: &str, value: f64, is_exact: bool) -> String {
    let unit = variant_named(unit).unwrap_or(Unit::Count);
    if is_exact { unit.format_exactly(value as i64) } else { unit.format(value as i64) }
}

/// Nanoseconds, or counts of the trace's own clock, as the server reads the same text.
#[wasm_bindgen(js_name = parseTime)]
pub fn parse_time(text: &str) -> Option<f64> {
    units::parse_moment(text).ok().map(|(moment, _)| moment as f64)
}

/// A function's name without template arguments, parameters and return type.
#[wasm_bindgen]
pub fn shorten(name: &str) -> String {
    names::shorten(name)
}

/// A kind that this release does not know is its own label.
#[wasm_bindgen(js_name = findingLabel)]
pub fn finding_label(kind: &str) -> String {
    variant_named::<FindingKind>(kind).map_or(kind, |known| known.label()).into()
}
