//! A limit of `memtrace check`.

use crate::units::{Unit, parse_size, parse_time};

#[derive(Clone, Debug)]
pub struct Limit {
    pub figure: String,
    /// As it was written. Its meaning depends on the figure's unit.
    pub amount: String,
}

impl Limit {
    pub fn parse(text: &str) -> Result<Self, String> {
        let parts = text.split_once('=').map(|(figure, amount)| (figure.trim(), amount.trim()));
        let parts = parts.filter(|(figure, amount)| !figure.is_empty() && !amount.is_empty());
        let (figure, amount) =
            parts.ok_or("write a limit like peak_bytes=+10%, peak_bytes=+5MB or leaked_bytes=1MB")?;
        Ok(Self { figure: figure.into(), amount: amount.into() })
    }

    pub fn is_relative(&self) -> bool {
        self.amount.starts_with('+')
    }

    /// The highest value that passes.
    pub fn highest(&self, unit: Unit, baseline: Option<i64>) -> Result<i128, String> {
        let base = if self.is_relative() { baseline.ok_or("a limit with + needs --baseline")? } else { 0 };
        let amount = self.amount.strip_prefix('+').unwrap_or(&self.amount);
        let allowed = match (amount.strip_suffix('%'), unit) {
            (Some(_), _) if !self.is_relative() => {
                return Err(format!("write a share of the baseline with its sign, as +{amount}"));
            }
            (Some(percent), _) => {
                let percent = percent.trim().parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0);
                (percent.ok_or_else(|| format!("{amount:?} is not a percentage"))? * base.unsigned_abs() as f64 / 100.0)
                    as u64
            }
            (None, Unit::Bytes) => parse_size(amount)?,
            (None, Unit::Nanoseconds) => parse_time(amount)?,
            (None, Unit::Count) => {
                amount.parse().ok().ok_or_else(|| format!("{amount:?} is not a count; write digits"))?
            }
        };
        Ok(i128::from(base) + i128::from(allowed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_absolute_or_on_top_of_the_baseline() {
        let highest =
            |amount: &str, unit, baseline| Limit::parse(&format!("x={amount}")).unwrap().highest(unit, baseline).ok();
        let found = ["+10%", "+0%", "+1kB", "1kB", "0"].map(|amount| highest(amount, Unit::Bytes, Some(500)));
        assert_eq!(found, [550, 500, 1500, 1000, 0].map(Some));
        assert_eq!(highest("2ms", Unit::Nanoseconds, None), Some(2_000_000));
        for wrong in ["10%", "+-1%", "+nan%", "+inf%", "-5", "1MB", "+"] {
            assert_eq!(highest(wrong, Unit::Count, Some(1)), None, "{wrong}");
        }
        assert_eq!(highest("+1%", Unit::Count, None), None);
    }
}
