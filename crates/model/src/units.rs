//! Formats sizes, times and counts for people, and parses those that they type.

use serde::{Deserialize, Serialize};

pub const HOUR_NS: u64 = 3_600_000_000_000;

/// The units that a user may write after a time, each with its nanoseconds.
const TIME_UNITS: &[(&str, u64)] = &[
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("min", 60_000_000_000),
    ("h", HOUR_NS),
    ("d", 24 * HOUR_NS),
];

/// The units that a user may write after a size, in lower case, each with its bytes.
const SIZE_UNITS: &[(&str, u64)] = &[
    ("", 1),
    ("b", 1),
    ("kb", 1_000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
    ("tb", 1_000_000_000_000),
    ("kib", 1 << 10),
    ("mib", 1 << 20),
    ("gib", 1 << 30),
    ("tib", 1 << 40),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Bytes,
    Count,
    Nanoseconds,
}

impl Unit {
    /// Rounds to three digits, except for counts, which stay exact.
    pub fn format(self, value: i64) -> String {
        match self {
            Self::Bytes => with_scaled_unit(value, &["B", "kB", "MB", "GB", "TB", "PB"]),
            Self::Nanoseconds => match value as f64 / HOUR_NS as f64 {
                hours if hours.abs() >= 72.0 => format!("{:.1} days", hours / 24.0),
                hours if hours.abs() >= 1.0 => format!("{hours:.1} h"),
                _ => with_scaled_unit(value, &["ns", "µs", "ms", "s"]),
            },
            Self::Count => with_commas(value),
        }
    }

    /// Like [`Self::format`], with a plus sign before a positive value.
    pub fn format_change(self, value: i64) -> String {
        format!("{}{}", if value > 0 { "+" } else { "" }, self.format(value))
    }

    pub fn format_exactly(self, value: i64) -> String {
        match self {
            Self::Bytes => with_commas(value) + " bytes",
            Self::Nanoseconds => with_commas(value) + " ns",
            Self::Count => with_commas(value),
        }
    }
}

pub fn bytes(value: u64) -> String {
    Unit::Bytes.format(value.try_into().unwrap_or(i64::MAX))
}

pub fn duration(nanoseconds: u64) -> String {
    Unit::Nanoseconds.format(nanoseconds.try_into().unwrap_or(i64::MAX))
}

pub fn count(value: u64) -> String {
    with_commas(value.try_into().unwrap_or(i64::MAX))
}

/// A count with its noun, as in `1 process` and `2 processes`.
pub fn counted(value: u64, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { ending })
}

/// Each of `units` is a thousand times the one before.
fn with_scaled_unit(value: i64, units: &[&str]) -> String {
    let mut amount = value as f64;
    let mut step = 0;
    // From 999.5 on, three digits would round to 1000.
    while amount.abs() >= 999.5 && step + 1 < units.len() {
        amount /= 1000.0;
        step += 1;
    }
    let decimals = match amount.abs() {
        _ if step == 0 => 0,
        ..9.995 => 2,
        9.995..99.95 => 1,
        _ => 0,
    };
    format!("{amount:.decimals$} {}", units[step])
}

fn with_commas(value: i64) -> String {
    let digits = value.unsigned_abs().to_string();
    let mut text = String::from(if value < 0 { "-" } else { "" });
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// Nanoseconds from `2.5s`, `300ms` and the like.
pub fn parse_time(text: &str) -> Result<u64, String> {
    let parsed = parse_quantity(text, TIME_UNITS).or((text == "0").then_some(0));
    parsed.ok_or_else(|| format!("{text:?} is not a time; write a number and a unit, such as 2.5s, 300ms or 10min"))
}

/// A place on a timeline, as a user wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// From the start, or from the end if it counts back.
    pub distance: u64,
    pub counts_back: bool,
    /// `i`, `B` or `dump` for a count of instructions, bytes or dumps, and `None` for a time.
    pub suffix: Option<&'static str>,
}

/// The unit of a clock that counts heap dumps.
pub const DUMP_SUFFIX: &str = "dump";

impl Moment {
    /// Reads a time or a count with its suffix. After a minus sign, it counts back from the end.
    pub fn parse(text: &str) -> Result<Self, String> {
        let unsigned = text.trim().strip_prefix(['-', '\u{2212}']);
        let counts_back = unsigned.is_some();
        let amount = unsigned.unwrap_or(text);
        for suffix in ["i", "B", DUMP_SUFFIX] {
            if let Some(distance) = parse_quantity(amount, &[(suffix, 1)]) {
                return Ok(Self { distance, counts_back, suffix: Some(suffix) });
            }
        }
        let distance = parse_time(amount).map_err(|_| {
            format!(
                "{text:?} is not a time; write a number and a unit, such as 2.5s, or -5s to count back from the end"
            )
        })?;
        Ok(Self { distance, counts_back, suffix: None })
    }

    /// Its distance from the start of a timeline of this length. Further back than the start is the start.
    pub fn position(self, length: u64) -> u64 {
        if self.counts_back { length.saturating_sub(self.distance) } else { self.distance }
    }
}

/// Bytes from `2GB`, `512KiB` or a plain number.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let parsed = parse_quantity(&text.to_ascii_lowercase(), SIZE_UNITS);
    parsed.ok_or_else(|| format!("{text:?} is not a size; write bytes, or a number and a unit, such as 2GB or 512KiB"))
}

/// Reads a decimal number and one of `units`. It computes in integers, so that a time copied from a link selects
/// exactly the same events.
fn parse_quantity(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let text = text.trim();
    let number_length = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(number_length);
    let &(_, factor) = units.iter().find(|(name, _)| *name == unit.trim_start())?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len() as u32)?;
    (digits.checked_mul(factor.into())? / divisor).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_without_overflowing_the_unit() {
        let formatted = [0, 999, 1000, 9_996, 999_499, 999_500, -1_500_000].map(|value| Unit::Bytes.format(value));
        assert_eq!(formatted, ["0 B", "999 B", "1.00 kB", "10.0 kB", "999 kB", "1.00 MB", "-1.50 MB"]);
        assert_eq!(Unit::Count.format(-1_234_567), "-1,234,567");
        assert_eq!(counted(2, "process"), "2 processes");
    }

    #[test]
    fn parses_exactly_or_refuses() {
        assert_eq!(parse_time("2.500000001s"), Ok(2_500_000_001));
        assert_eq!(parse_time("0.3 ms"), Ok(300_000));
        assert_eq!(parse_size("512KiB"), Ok(524_288));
        assert_eq!(parse_size("1.5GB"), Ok(1_500_000_000));
        for wrong in ["", "5", "s", "-1s", "1,5s", "1.2.3s", "99999999999999h"] {
            assert!(parse_time(wrong).is_err(), "{wrong}");
        }
    }
}
