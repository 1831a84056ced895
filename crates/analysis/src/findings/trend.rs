//! Whether a curve of live bytes is still growing at its end.
//!
//! The first fifth of a curve is start-up, and a fall at its very end is the program freeing everything, so neither is
//! judged. What counts is the curve's floor: at each point, the lowest level that is still to come, and so the memory
//! that is never given back. A floor grows if it rises steadily up to the end, or in steps whose next one is not
//! overdue. The last rise of a sawtooth would pass for either, so a sawtooth is judged by its troughs instead.

use std::ops::Range;

pub const MIN_POINTS: usize = 16;

#[derive(Debug, PartialEq)]
pub struct Growth {
    /// The indexes in the curve between which it grows.
    pub from: usize,
    pub to: usize,
    /// How much the floor rises between them.
    pub gain: f64,
    pub is_stepwise: bool,
}

/// `None` if the curve does not grow, or gains less than `min_gain`.
pub fn growth(curve: &[f64], min_gain: f64) -> Option<Growth> {
    if curve.len() < MIN_POINTS {
        return None;
    }
    let curve = without_final_frees(curve);
    let troughs = troughs_of(curve);
    let floor = floor_of(curve);
    let start = curve.len() / 5;
    let end = curve.len() - 1;

    // A last rise that only regains an earlier height may be a tooth whose fall is yet to come.
    let starts_tooth = |trough: usize| {
        trough > start && curve[end] - curve[trough] <= 1.25 * (highest(&curve[start..trough]) - curve[trough])
    };
    let growth = match troughs.last().copied().filter(|&trough| starts_tooth(trough)) {
        Some(trough) if troughs.len() >= 3 && trough > end / 2 => sawtooth_growth(curve, &floor, &troughs),
        // With too few teeth to compare, the floor must have been growing before the last one too.
        Some(trough) if trough > end * 2 / 5 => floor_growth(&floor[..trough * 9 / 10]).and(floor_growth(&floor)),
        _ => floor_growth(&floor),
    }?;

    // Teeth that are about as long as a step leave slow waves in the means, and a gain must stand out from those.
    let wave = curve.iter().zip(&floor).skip(start).map(|(level, floor)| level - floor).fold(0.0, f64::max);
    let final_floor = floor[growth.to];
    let threshold = min_gain.max(0.03 * final_floor).max((2.0 * wave).min(0.25 * final_floor));
    (growth.gain >= threshold).then_some(growth)
}

fn highest(curve: &[f64]) -> f64 {
    curve.iter().copied().fold(0.0, f64::max)
}

/// Cuts off a fall at the end, unless that takes more than a quarter of the curve.
fn without_final_frees(curve: &[f64]) -> &[f64] {
    let ends_falling = |curve: &[f64]| matches!(curve, [.., before, last] if last < before || *last == 0.0);
    let length = (curve.len() * 3 / 4..=curve.len()).rev().find(|&length| !ends_falling(&curve[..length]));
    &curve[..length.unwrap_or(curve.len())]
}

/// The low points that end a marked fall.
fn troughs_of(curve: &[f64]) -> Vec<usize> {
    let after_start_up = &curve[curve.len() / 5..];
    let min_fall = (highest(after_start_up) - after_start_up.iter().copied().fold(f64::MAX, f64::min)) / 20.0;
    let is_trough = |&index: &usize| {
        curve[index] <= curve[index - 1]
            && curve[index] <= curve[index + 1]
            && curve[index] < highest(&curve[index.saturating_sub(2)..index]) - min_fall
    };
    let mut troughs: Vec<_> = (1..curve.len() - 1).filter(is_trough).collect();
    troughs.dedup_by(|later, earlier| *later == *earlier + 1);
    troughs
}

/// At each point, the lowest level from there on.
fn floor_of(curve: &[f64]) -> Vec<f64> {
    let mut floor = curve.to_vec();
    for index in (1..floor.len()).rev() {
        floor[index - 1] = floor[index - 1].min(floor[index]);
    }
    floor
}

/// The mean rise for each point between two indexes.
fn slope(floor: &[f64], from: usize, to: usize) -> f64 {
    (floor[to] - floor[from]) / (to - from) as f64
}

/// The stretches in which the floor rises by more than `min_slope` at each point.
fn rises_of(floor: &[f64], min_slope: f64) -> Vec<Range<usize>> {
    let mut rises: Vec<Range<usize>> = Vec::new();
    for index in (1..floor.len()).filter(|&index| floor[index] - floor[index - 1] > min_slope) {
        match rises.last_mut().filter(|rise| rise.end == index - 1) {
            Some(rise) => rise.end = index,
            None => rises.push(index - 1..index),
        }
    }
    rises
}

/// Whether it rises for much of the time, up to the end, and does not slow down as a cache does while it fills.
fn is_steady(floor: &[f64], rises: &[Range<usize>]) -> bool {
    let last = floor.len() - 1;
    let rising_points: usize = rises.iter().map(|rise| rise.end.saturating_sub(rise.start.max(last / 5))).sum();
    let keeps_pace = slope(floor, last * 2 / 3, last) >= 0.5 * slope(floor, last / 5, last * 2 / 3);
    rising_points >= last / 4 && keeps_pace && rises.last().is_some_and(|rise| last - rise.end <= last / 10)
}

/// Whether it rises in steps that do not shrink, and the next one is not overdue. A vector that doubles has steps that
/// come ever further apart, so the next gap may be up to twice the last.
fn is_stepwise(floor: &[f64], rises: &[Range<usize>]) -> bool {
    let [.., first, second, third] = rises else { return false };
    let [previous_gap, last_gap] = [second.end - first.end, third.end - second.end].map(|gap| gap as f64);
    let [previous_height, last_height] = [second, third].map(|rise| floor[rise.end] - floor[rise.start]);
    let expected_gap = last_gap * (last_height / previous_height).max(last_gap / previous_gap).clamp(1.0, 2.0);
    let since_last_step = (floor.len() - 1 - third.end) as f64;
    let fifth = floor.len() / 5;
    second.end > fifth
        && last_height >= 0.6 * previous_height
        && since_last_step <= 1.2 * expected_gap + 1.0
        && rises.iter().any(|rise| rise.end > fifth && third.end - rise.start > fifth)
}

/// A sawtooth grows if its troughs rise, in its second half too. It needs at least three of them.
fn sawtooth_growth(curve: &[f64], floor: &[f64], troughs: &[usize]) -> Option<Growth> {
    let during_start_up = troughs.partition_point(|&trough| trough < curve.len() / 5);
    let troughs = &troughs[during_start_up.min(troughs.len() - 3)..];
    let [from, middle, to] = [0, troughs.len() / 2, troughs.len() - 1].map(|index| troughs[index]);
    let early_gain = floor[middle] - floor[from];
    let late_gain = floor[to] - floor[middle];
    let gain = early_gain + late_gain;

    // A trough's level is known only to within the usual move from one point to the next.
    let mut moves: Vec<_> = curve[from..].windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect();
    moves.sort_by(f64::total_cmp);
    let uncertainty = moves[moves.len() / 2];

    let keeps_pace = slope(floor, middle, to) >= 0.5 * slope(floor, from, middle);
    let is_growing = keeps_pace && late_gain > 1.2 * uncertainty && gain > 2.0 * uncertainty;
    is_growing.then_some(Growth { from, to, gain, is_stepwise: false })
}

/// Steady or stepwise growth of a floor.
fn floor_growth(floor: &[f64]) -> Option<Growth> {
    let start = floor.len() / 5;
    let to = floor.len() - 1;
    let mean_slope = slope(floor, start, to);
    let rises = rises_of(floor, mean_slope / 8.0);
    let is_steady = is_steady(floor, &rises);
    if !is_steady && !is_stepwise(floor, &rises) {
        return None;
    }
    let first_rise = rises.iter().find(|rise| rise.end > start)?;
    let from = if is_steady {
        // Steady growth is followed back into start-up for as long as that was not much steeper.
        let earlier = (first_rise.start.max(1)..start).rev();
        let same_pace = earlier.take_while(|&index| floor[index + 1] - floor[index] < 2.0 * mean_slope);
        same_pace.last().unwrap_or(start.max(first_rise.start))
    } else {
        start
    };
    Some(Growth { from, to, gain: floor[to] - floor[from], is_stepwise: !is_steady })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of steps at which a level, as a function of a time from 0 to 1, is taken for growth.
    fn growing(level: impl Fn(f64) -> f64) -> Vec<usize> {
        let mean = |step: usize, count| {
            (0..50).map(|part| level((step * 50 + part) as f64 / (count * 50) as f64)).sum::<f64>() * 2e4
        };
        (48..96)
            .filter(|&count| growth(&(0..count).map(|step| mean(step, count)).collect::<Vec<_>>(), 5e4).is_some())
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

    #[test]
    fn the_rate_leaves_start_up_out() {
        let curve: Vec<_> = (0..30).map(|step| if step < 2 { 0.0 } else { 5e6 + 1e5 * f64::from(step) }).collect();
        assert_eq!(growth(&curve, 1.0), Some(Growth { from: 2, to: 29, gain: 27e5, is_stepwise: false }));
    }
}
