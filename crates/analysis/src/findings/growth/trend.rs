//! Whether a curve of live bytes is still growing at its end.
//!
//! The first fifth of a curve is start-up, and is not judged. The rest has one of three shapes, each with its own test.
//!
//! - A smooth curve hardly ever falls, and is judged by its floor, point by point.
//! - A sawtooth or a wave rises and falls in turns. Its last rise would pass for growth, so it is judged by its troughs.
//! - A noisy curve is cut into blocks, and the rises between their medians must stand out from the noise within them.
//!   Its floor would always rise at the end, since the lowest of the few points that are left is seldom very low.

use super::envelope::{changes_of, floor_of, largest_fall, without_tallest_spike};
use super::floor::{frequent_rises, rare_steps};
use super::sawtooth;
use super::shape::{Growth, start_of};
use crate::findings::curves::{MIN_POINTS, median, quantile};

/// A curve is smooth if its gain is this many times its largest fall.
const SMOOTH_GAIN_PER_FALL: f64 = 25.0;
const BLOCK_COUNTS: [usize; 2] = [6, 12];

/// `None` if the curve does not grow, or gains less than `min_gain` or a hundredth of its level.
pub fn growth(curve: &[f64], min_gain: f64) -> Option<Growth> {
    let start = start_of(curve);
    if curve.len() < MIN_POINTS || largest_fall(&negated(&curve[start..])) < min_gain {
        return None;
    }
    let flattened = without_tallest_spike(curve, start);
    let growth = smooth_growth(&flattened, min_gain)
        .or_else(|| sawtooth::growth(curve).or_else(|| sawtooth::growth(&flattened)))
        .or_else(|| BLOCK_COUNTS.into_iter().find_map(|count| noisy_growth(&flattened, count)))?;
    (growth.gain >= min_gain.max(curve[growth.to] / 100.0)).then_some(growth)
}

/// The curve upside down, so that its falls are rises.
pub fn negated(curve: &[f64]) -> Vec<f64> {
    curve.iter().map(|level| -level).collect()
}

fn smooth_growth(curve: &[f64], min_gain: f64) -> Option<Growth> {
    let fall = largest_fall(&curve[start_of(curve)..]);
    let floor = floor_of(curve);
    let frequent = frequent_rises(&floor, min_gain).filter(|growth| growth.gain >= SMOOTH_GAIN_PER_FALL * fall);
    frequent.or_else(|| rare_steps(&floor, fall))
}

/// Growth in which at least the last three of `count` blocks take part, each clearly above the one before.
fn noisy_growth(curve: &[f64], count: usize) -> Option<Growth> {
    let width = (curve.len() - start_of(curve)) / count;
    if width < 3 {
        return None;
    }
    let first = curve.len() - count * width;
    let medians: Vec<_> = curve[first..].chunks(width).map(median).collect();
    let rises = changes_of(&medians);
    let pace = median(&rises[rises.len() - 3..]);
    let run: Vec<_> = rises.iter().copied().rev().take_while(|&rise| rise > pace / 3.0).collect();
    // A jump is no sign that the noise around it is growth.
    let usual_rises = run.iter().filter(|&&rise| rise < 4.0 * pace).count();
    let (earlier, last_two) = rises.split_at(rises.len() - 2);
    let late_gain = last_two.iter().map(|rise| rise.min(2.0 * pace)).sum::<f64>();
    let noise = noise_of(&curve[first..], width).max(largest_fall(&medians));

    // The longer the run of rises, the less likely it is by chance.
    let stands_out = usual_rises >= 3 && pace * (usual_rises as f64 - 2.0).sqrt() >= 2.0 * noise;
    let keeps_pace = late_gain >= (1.2 * quantile(earlier, 0.7)).max(2.0 * noise);
    let from = first + (count - 1 - run.len()) * width + width / 2;
    let to = curve.len() - 1;
    let gain = pace * (to - from) as f64 / width as f64;
    // Teeth that are as long as a block leave a slow wave in the medians.
    let exceeds_teeth = gain >= 0.75 * largest_fall(&curve[first..]);
    // The bytes of a full cache wander a little, as its entries have different sizes.
    let exceeds_wander = gain >= curve[to] / 20.0;
    (stands_out && keeps_pace && exceeds_teeth && exceeds_wander).then_some(Growth {
        from,
        to,
        gain,
        jumps: 0.0,
        is_stepwise: false,
    })
}

/// How far the mean of half a block usually strays from the line through its neighbours.
fn noise_of(curve: &[f64], width: usize) -> f64 {
    let lag = width.div_ceil(2);
    let means: Vec<_> = curve.windows(lag).map(|window| window.iter().sum::<f64>() / lag as f64).collect();
    let bends = means.windows(2 * lag + 1).map(|window| (window[0] + window[2 * lag] - 2.0 * window[lag]).abs());
    quantile(&bends.collect::<Vec<_>>(), 0.6)
}

#[cfg(test)]
mod tests {
    use super::super::envelope::without_final_frees;
    use super::*;

    /// The numbers of steps at which a level, as a function of a time from 0 to 1, is taken for growth.
    fn growing(level: impl Fn(f64) -> f64) -> Vec<usize> {
        let mean = |step: usize, count| {
            (0..50).map(|part| level((step * 50 + part) as f64 / (count * 50) as f64)).sum::<f64>() * 2e4
        };
        (48..96)
            .filter(|&count| {
                let curve: Vec<_> = (0..count).map(|step| mean(step, count)).collect();
                growth(without_final_frees(&curve), 5e4).is_some()
            })
            .collect()
    }

    fn assert_verdict(grows: bool, name: &str, level: impl Fn(f64) -> f64) {
        let found = growing(level);
        assert_eq!(found.len(), if grows { 48 } else { 0 }, "{name}: {found:?}");
    }

    #[test]
    fn growth_has_many_shapes() {
        assert_verdict(true, "steady", |time| time);
        assert_verdict(true, "on top of start-up", |time| 10.0 + time);
        assert_verdict(true, "freed at exit", |time| if time < 0.9 { time } else { 9.0 * (1.0 - time) });
        assert_verdict(true, "with a spike", |time| time + if (0.45..0.48).contains(&time) { 9.0 } else { 0.0 });
        assert_verdict(true, "after a spike", |time| time + if (0.25..0.28).contains(&time) { 9.0 } else { 0.0 });
        assert_verdict(true, "late", |time| (time - 0.6).max(0.0));
        assert_verdict(true, "very late", |time| (time - 0.83).max(0.0));
        assert_verdict(true, "after a cache has filled", |time| 20.0 * time.min(0.3) + (time - 0.6).max(0.0));
        for jump in [0.1, 0.33, 0.5, 0.8, 0.95] {
            assert_verdict(true, &format!("with a jump at {jump}"), |time| time + if time < jump { 0.0 } else { 4.0 });
        }
        assert_verdict(true, "slowed by its size", f64::sqrt);
        for last in [0.52, 0.6, 0.75, 0.9] {
            assert_verdict(true, &format!("doubling at {last}"), |time| ((time / last).log2().floor()).exp2());
        }
        for count in [4.5, 6.0, 11.0, 17.0] {
            assert_verdict(true, &format!("{count} steps"), |time| (time * count).floor());
            assert_verdict(true, &format!("{count} teeth that rise"), |time| (time * count).fract() + 2.0 * time);
        }
        for count in [3.3, 6.67, 9.1, 15.0] {
            assert_verdict(true, &format!("{count} teeth on a slope"), |time| (time * count).fract() + 1.5 * time);
        }
    }

    #[test]
    fn healthy_shapes_are_no_growth() {
        assert_verdict(false, "one late step", |time| if time < 0.7 { 1.0 } else { 5.0 });
        assert_verdict(false, "two bursts", |time| (time - 0.4).clamp(0.0, 0.08) + (time - 0.8).clamp(0.0, 0.08));
        assert_verdict(false, "a spike", |time| if (0.4..0.6).contains(&time) { 9.0 } else { 1.0 });
        assert_verdict(false, "a cache that fills by chance", |time| 1.0 - (-3.0 * time).exp());
        for count in [3.3, 6.67, 9.1] {
            assert_verdict(false, &format!("{count} teeth on a cache"), |time| {
                (time * count).fract() + 4.0 * time.min(0.4)
            });
        }
        assert_verdict(false, "steps that end", |time| (time.min(0.55) * 10.0).floor());
        for full in [0.05, 0.3, 0.5, 0.75] {
            assert_verdict(false, &format!("a cache that is full at {full}"), |time| time.min(full));
        }
        for tenths in 20..700 {
            let count = f64::from(tenths) / 10.0;
            assert_verdict(false, &format!("{count} teeth"), |time| (time * count).fract());
        }
    }

    /// The share of 300 seeded curves that are taken for growth, when noise of this size wanders over a few steps.
    fn share_growing(noise: f64, level: impl Fn(f64, f64) -> f64) -> f64 {
        let mut random = fastrand::Rng::with_seed(1);
        let is_growing = |_: &usize| {
            let [count, variant] = [random.usize(48..96) as f64, random.f64()];
            let mut offset = 0.0;
            let level_at = |step: usize| {
                offset = 0.6 * offset + noise * (random.f64() - 0.5) * 2.8;
                (1.0 + level(step as f64 / count, variant) + offset) * 1e7
            };
            growth(&(0..count as usize).map(level_at).collect::<Vec<_>>(), 5e4).is_some()
        };
        (0..300).filter(is_growing).count() as f64 / 300.0
    }

    #[test]
    fn noise_is_seldom_taken_for_growth_and_does_not_hide_it() {
        for noise in [0.002, 0.02, 0.2] {
            assert!(share_growing(noise, |_, _| 0.0) <= 0.01, "level, {noise}");
            assert!(share_growing(noise, |time, full| (time / (0.2 + full / 2.0)).min(1.0)) <= 0.02, "cache, {noise}");
            assert!(share_growing(noise, |time, at| f64::from(time > at)) <= 0.02, "step, {noise}");
        }
        assert!(share_growing(0.02, |time, _| time) >= 0.98);
        assert!(share_growing(0.02, |time, start| 3.0 * (time - 0.5 - start / 4.0).max(0.0)) >= 0.98);
    }

    #[test]
    fn the_rate_leaves_start_up_out() {
        let curve: Vec<_> = (0..30).map(|step| if step < 2 { 0.0 } else { 5e6 + 1e5 * f64::from(step) }).collect();
        assert_eq!(growth(&curve, 1.0), Some(Growth { from: 2, to: 29, gain: 27e5, jumps: 0.0, is_stepwise: false }));
    }
}
