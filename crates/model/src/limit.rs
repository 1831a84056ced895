//! A limit of `memtrace check`, such as `peak_bytes=+10%`.

use crate::units::{Unit, parse_size, parse_time};

#[derive(Clone, Debug)]
pub struct Limit {
    /// The name of a metric.
    pub figure: String,
    /// As it was written, since its meaning depends on the figure's unit.
    pub amount: String,
}

impl Limit {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.split_once('=').map(|(figure, amount)| (figure.trim(), amount.trim())) {
            Some((figure, amount)) if !figure.is_empty() && !amount.is_empty() => {
                Ok(Self { figure: figure.into(), amount: amount.into() })
            }
            _ => Err("write a limit like peak_bytes=+10%, peak_bytes=+5MB or leaked_bytes=1MB".into()),
        }
    }

    /// Whether the amount is on top of a baseline's figure.
    pub fn is_relative(&self) -> bool {
        self.amount.starts_with('+')
    }

    /// The highest value that passes.
    pub fn max_passing(&self, unit: Unit, baseline: Option<i64>) -> Result<i128, String> {
        let Some(increase) = self.amount.strip_prefix('+') else {
            if self.amount.ends_with('%') {
                return Err(format!("write a share of the baseline with its sign, as +{}", self.amount));
            }
            return Ok(parse_amount(&self.amount, unit)?.into());
        };
        let baseline = baseline.ok_or("a limit with + needs --baseline")?;
        let allowed = match increase.strip_suffix('%') {
            Some(number) => {
                let percent =
                    number.trim().parse::<f64>().ok().filter(|percent| percent.is_finite() && *percent >= 0.0);
                let percent = percent.ok_or_else(|| format!("{increase:?} is not a percentage"))?;
                (percent * baseline.unsigned_abs() as f64 / 100.0) as u64
            }
            None => parse_amount(increase, unit)?,
        };
        Ok(i128::from(baseline) + i128::from(allowed))
    }
}

fn parse_amount(text: &str, unit: Unit) -> Result<u64, String> {
    match unit {
        Unit::Bytes => parse_size(text),
        Unit::Nanoseconds => parse_time(text),
        Unit::Count => text.parse().map_err(|_| format!("{text:?} is not a count; write digits")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_absolute_or_on_top_of_the_baseline() {
        let highest = |amount: &str, unit, baseline| {
            Limit::parse(&format!("x={amount}")).unwrap().max_passing(unit, baseline).ok()
        };
        let found = ["+10%", "+0%", "+1kB", "1kB", "0"].map(|amount| highest(amount, Unit::Bytes, Some(500)));
        assert_eq!(found, [550, 500, 1500, 1000, 0].map(Some));
        assert_eq!(highest("2ms", Unit::Nanoseconds, None), Some(2_000_000));
        for wrong in ["10%", "+-1%", "+nan%", "+inf%", "-5", "1MB", "+"] {
            assert_eq!(highest(wrong, Unit::Count, Some(1)), None, "{wrong}");
        }
        assert_eq!(highest("+1%", Unit::Count, None), None);
    }
}
