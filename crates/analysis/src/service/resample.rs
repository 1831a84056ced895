//! Turns digests of any lengths into the equal steps that the rules for findings need.

use crate::findings::{MAX_STEPS, MIN_POINTS};

/// A line through fewer digests would look like growth whatever they are.
pub const MIN_DIGESTS: usize = 8;

/// The digests that make one step, each with its share.
pub type Weights = Vec<(usize, f64)>;

/// Cuts a life into equal steps. Each digest's mean stands at its middle, and the level runs straight between those.
pub fn resample(middles_us: &[i64]) -> Vec<Weights> {
    let count = middles_us.len();
    if count < MIN_DIGESTS {
        return (0..count).map(|digest| vec![(digest, 1.0)]).collect();
    }
    let steps = count.clamp(MIN_POINTS + MIN_DIGESTS, MAX_STEPS);
    let points_per_step = 2 * count.div_ceil(steps);
    let length_us = (middles_us[count - 1] - middles_us[0]) as f64;
    let weights_of = |step: usize| {
        let mut weights = Weights::new();
        for point in step * points_per_step..(step + 1) * points_per_step {
            let time_us = middles_us[0] + (length_us * (point as f64 + 0.5) / (steps * points_per_step) as f64) as i64;
            let after = middles_us.partition_point(|&middle_us| middle_us <= time_us).clamp(1, count - 1);
            let share =
                (time_us - middles_us[after - 1]) as f64 / (middles_us[after] - middles_us[after - 1]).max(1) as f64;
            for (digest, share) in [(after - 1, 1.0 - share), (after, share)] {
                match weights.iter_mut().rev().take(2).find(|(known, _)| *known == digest) {
                    Some((_, weight)) => *weight += share / points_per_step as f64,
                    None => weights.push((digest, share / points_per_step as f64)),
                }
            }
        }
        weights
    };
    (0..steps).map(weights_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_even_rise_stays_even_whatever_the_lengths_of_its_digests() {
        let middles_us: Vec<_> = (0..10).map(|index| index * index * 1_000_000).collect();
        let steps = resample(&middles_us);
        for (step, weights) in steps.iter().enumerate() {
            let level: f64 = weights.iter().map(|&(digest, weight)| weight * middles_us[digest] as f64).sum();
            let expected = 81e6 * (step as f64 + 0.5) / steps.len() as f64;
            assert!((level - expected).abs() < 2.0, "{level} in step {step}");
        }
        assert!(steps.len() >= MIN_POINTS);
    }
}
