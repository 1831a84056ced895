//! Figures as people read and type them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Bytes,
    Count,
    Nanoseconds,
}

impl Unit {
    /// Rounded to three digits, except for counts.
    pub fn format(self, value: i64) -> String {
        match self {
            Self::Bytes => scaled(value, &["B", "kB", "MB", "GB", "TB", "PB"]),
            Self::Nanoseconds => scaled(value, &["ns", "µs", "ms", "s"]),
            Self::Count => grouped(value),
        }
    }

    /// With a sign, unless it is zero.
    pub fn format_change(self, value: i64) -> String {
        format!("{}{}", if value > 0 { "+" } else { "" }, self.format(value))
    }

    pub fn format_exactly(self, value: i64) -> String {
        match self {
            Self::Bytes => grouped(value) + " bytes",
            Self::Nanoseconds => grouped(value) + " ns",
            Self::Count => grouped(value),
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
    grouped(value.try_into().unwrap_or(i64::MAX))
}

/// `1 process`, `2 processes`.
pub fn counted(value: u64, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { ending })
}

fn scaled(value: i64, units: &[&str]) -> String {
    let (mut amount, mut step) = (value as f64, 0);
    while amount.abs() >= 999.5 && step + 1 < units.len() {
        (amount, step) = (amount / 1000.0, step + 1);
    }
    let decimals = match amount.abs() {
        _ if step == 0 => 0,
        ..9.995 => 2,
        9.995..99.95 => 1,
        _ => 0,
    };
    format!("{amount:.decimals$} {}", units[step])
}

fn grouped(value: i64) -> String {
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
    let units = [("ns", 1), ("us", 1_000), ("µs", 1_000), ("ms", 1_000_000), ("s", 1_000_000_000)];
    let longer = [("m", 60_000_000_000), ("min", 60_000_000_000), ("h", 3_600_000_000_000)];
    let parsed = parse(text, &[&units[..], &longer].concat()).or((text == "0").then_some(0));
    parsed.ok_or_else(|| format!("{text:?} is not a time; write a number and a unit, such as 2.5s, 300ms or 10min"))
}

/// A place on a timeline: a time, or a count with the suffix `i` or `B` for traces whose clock counts instructions or
/// bytes. Returns that suffix too.
pub fn parse_moment(text: &str) -> Result<(u64, Option<&'static str>), String> {
    let counted = ["i", "B"].into_iter().find_map(|suffix| Some((parse(text, &[(suffix, 1)])?, Some(suffix))));
    counted.map_or_else(|| parse_time(text).map(|time| (time, None)), Ok)
}

/// Bytes from `2GB`, `512KiB` or a plain number.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let decimal =
        [("", 1), ("b", 1), ("kb", 1_000), ("mb", 1_000_000), ("gb", 1_000_000_000), ("tb", 1_000_000_000_000)];
    let binary = [("kib", 1 << 10), ("mib", 1 << 20), ("gib", 1 << 30), ("tib", 1 << 40)];
    let parsed = parse(&text.to_ascii_lowercase(), &[&decimal[..], &binary].concat());
    parsed.ok_or_else(|| format!("{text:?} is not a size; write bytes, or a number and a unit, such as 2GB or 512KiB"))
}

/// In integers, so that a time copied from a link selects exactly the same events.
fn parse(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let factor = units.iter().find(|(name, _)| *name == unit.trim_start())?.1;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    (digits.checked_mul(factor.into())? / 10u128.checked_pow(fraction.len() as u32)?).try_into().ok()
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
