//! Whether a curve of live bytes is still growing at its end.

use std::ops::Range;

pub const FEWEST_POINTS: usize = 16;

#[derive(Debug, PartialEq)]
pub struct Growth {
    /// Indexes into the curve.
    pub from: usize,
    pub to: usize,
    pub gain: f64,
    pub is_stepwise: bool,
}

fn highest(curve: &[f64]) -> f64 {
    curve.iter().copied().fold(0.0, f64::max)
}

/// Without the frees at the program's end.
fn trimmed(curve: &[f64]) -> &[f64] {
    let is_ending = |curve: &[f64]| matches!(curve, [.., a, b] if b < a || *b == 0.0);
    let length = (curve.len() * 3 / 4..=curve.len()).rev().find(|&length| !is_ending(&curve[..length]));
    &curve[..length.unwrap_or(curve.len())]
}

/// The low points that end a marked fall.
fn feet(curve: &[f64]) -> Vec<usize> {
    let later = &curve[curve.len() / 5..];
    let least = (highest(later) - later.iter().copied().fold(f64::MAX, f64::min)) / 20.0;
    let is_foot = |&index: &usize| {
        curve[index] <= curve[index - 1]
            && curve[index] < curve[index + 1].next_up()
            && curve[index] < highest(&curve[index.saturating_sub(2)..index]) - least
    };
    let mut feet: Vec<_> = (1..curve.len() - 1).filter(is_foot).collect();
    feet.dedup_by(|later, earlier| *later == *earlier + 1);
    feet
}

/// What is never given back.
fn floor_of(curve: &[f64]) -> Vec<f64> {
    let mut floor = curve.to_vec();
    (1..floor.len()).rev().for_each(|index| floor[index - 1] = floor[index - 1].min(floor[index]));
    floor
}

/// The stretches in which the curve rises by more than `least` at each point.
fn rises(floor: &[f64], least: f64) -> Vec<Range<usize>> {
    let mut all: Vec<Range<usize>> = Vec::new();
    for index in (1..floor.len()).filter(|&index| floor[index] - floor[index - 1] > least) {
        match all.last_mut().filter(|rise| rise.end == index - 1) {
            Some(rise) => rise.end = index,
            None => all.push(index - 1..index),
        }
    }
    all
}

/// It rises for much of the time, up to the end, and does not slow down as a cache does while it fills.
fn is_steady(floor: &[f64], rises: &[Range<usize>]) -> bool {
    let last = floor.len() - 1;
    let pace = |from: usize, to: usize| (floor[to] - floor[from]) / (to - from) as f64;
    let rising: usize = rises.iter().map(|rise| rise.end.saturating_sub(rise.start.max(last / 5))).sum();
    let keeps_pace = pace(last * 2 / 3, last) >= 0.5 * pace(last / 5, last * 2 / 3);
    rising >= last / 4 && keeps_pace && rises.last().is_some_and(|rise| last - rise.end <= last / 10)
}

/// Its steps do not shrink, and the next is not overdue. A vector's come ever further apart.
fn is_stepwise(floor: &[f64], rises: &[Range<usize>]) -> bool {
    let [.., first, second, third] = rises else { return false };
    let [earlier, latest] = [second.end - first.end, third.end - second.end].map(|gap| gap as f64);
    let [before, last] = [second, third].map(|rise| floor[rise.end] - floor[rise.start]);
    let expected = latest * (last / before).max(latest / earlier).clamp(1.0, 2.0);
    let quiet = (floor.len() - 1 - third.end) as f64;
    second.end > floor.len() / 5
        && last >= 0.6 * before
        && quiet <= 1.2 * expected + 1.0
        && rises.iter().any(|rise| rise.end > floor.len() / 5 && third.end - rise.start > floor.len() / 5)
}

/// A sawtooth grows if its feet rise, in its second half too. They are known only to within one point's move.
fn toothed_growth(curve: &[f64], floor: &[f64], feet: &[usize]) -> Option<Growth> {
    let feet = &feet[feet.partition_point(|&foot| foot < curve.len() / 5).min(feet.len() - 3)..];
    let (from, middle, to) = (feet[0], feet[feet.len() / 2], feet[feet.len() - 1]);
    let mut moves: Vec<_> = curve[from..].windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect();
    moves.sort_by(f64::total_cmp);
    let (early, late, blur) = (floor[middle] - floor[from], floor[to] - floor[middle], moves[moves.len() / 2]);
    let keeps_pace = late / (to - middle) as f64 >= 0.5 * early / (middle - from) as f64;
    (keeps_pace && late > 1.2 * blur && early + late > 2.0 * blur).then_some(Growth {
        from,
        to,
        gain: early + late,
        is_stepwise: false,
    })
}

fn plain_growth(floor: &[f64]) -> Option<Growth> {
    let (start, to) = (floor.len() / 5, floor.len() - 1);
    let pace = (floor[to] - floor[start]) / (to - start) as f64;
    let rises = rises(floor, pace / 8.0);
    let is_steady = is_steady(floor, &rises);
    let first = rises.iter().find(|rise| rise.end > start).filter(|_| is_steady || is_stepwise(floor, &rises))?;
    let from = match is_steady {
        true => {
            (first.start.max(1)..start).rev().take_while(|&index| floor[index + 1] - floor[index] < 2.0 * pace).last()
        }
        false => Some(start),
    };
    let from = from.unwrap_or(start.max(first.start));
    Some(Growth { from, to, gain: floor[to] - floor[from], is_stepwise: !is_steady })
}

/// The first fifth is start-up. A gain under `least` is none.
pub fn growth(whole: &[f64], least: f64) -> Option<Growth> {
    let curve = Some(whole).filter(|it| it.len() >= FEWEST_POINTS).map(trimmed)?;
    let (feet, floor, start, end) = (feet(curve), floor_of(curve), curve.len() / 5, curve.len() - 1);
    // A rise that only regains an earlier height may be a tooth whose fall is yet to come.
    let is_tooth =
        |foot: usize| foot > start && curve[end] - curve[foot] <= 1.25 * (highest(&curve[start..foot]) - curve[foot]);
    let growth = match feet.last() {
        Some(&foot) if is_tooth(foot) && feet.len() >= 3 && foot > end / 2 => toothed_growth(curve, &floor, &feet),
        // With so few, it must have been growing before, too.
        Some(&foot) if is_tooth(foot) && foot > end * 2 / 5 => {
            plain_growth(&floor[..foot * 9 / 10]).and(plain_growth(&floor))
        }
        _ => plain_growth(&floor),
    };
    // Teeth about as long as a point leave slow waves in the means.
    let wave = curve.iter().zip(&floor).skip(start).map(|(level, floor)| level - floor).fold(0.0, f64::max);
    growth.filter(|it| it.gain >= least.max(0.03 * floor[it.to]).max((2.0 * wave).min(0.25 * floor[it.to])))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lengths at which a function of time, from 0 to 1, is taken for growth.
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
        assert_verdict(true, "steady", |t| t);
        assert_verdict(true, "on top of start-up", |t| 10.0 + t);
        assert_verdict(true, "freed at exit", |t| if t < 0.9 { t } else { 9.0 * (1.0 - t) });
        assert_verdict(true, "with a spike", |t| t + if (0.45..0.48).contains(&t) { 9.0 } else { 0.0 });
        assert_verdict(true, "after a spike", |t| t + if (0.25..0.28).contains(&t) { 9.0 } else { 0.0 });
        assert_verdict(true, "late", |t| (t - 0.6).max(0.0));
        assert_verdict(true, "slowed by its size", f64::sqrt);
        for last in [0.52, 0.6, 0.75, 0.9] {
            assert_verdict(true, &format!("doubling at {last}"), |t| ((t / last).log2().floor()).exp2());
        }
        for count in [4.5, 6.0, 11.0, 17.0] {
            assert_verdict(true, &format!("{count} steps"), |t| (t * count).floor());
            assert_verdict(true, &format!("{count} teeth that rise"), |t| (t * count).fract() + 2.0 * t);
        }
        for count in [3.3, 6.67, 9.1, 15.0] {
            assert_verdict(true, &format!("{count} teeth on a slope"), |t| (t * count).fract() + 1.5 * t);
        }
    }

    #[test]
    fn healthy_shapes_are_no_growth() {
        assert_verdict(false, "one late step", |t| if t < 0.7 { 1.0 } else { 5.0 });
        assert_verdict(false, "a spike", |t| if (0.4..0.6).contains(&t) { 9.0 } else { 1.0 });
        assert_verdict(false, "a cache that fills by chance", |t| 1.0 - (-3.0 * t).exp());
        for count in [3.3, 6.67, 9.1] {
            assert_verdict(false, &format!("{count} teeth on a cache"), |t| (t * count).fract() + 4.0 * t.min(0.4));
        }
        assert_verdict(false, "steps that end", |t| (t.min(0.55) * 10.0).floor());
        for full in [0.05, 0.3, 0.5, 0.75] {
            assert_verdict(false, &format!("a cache that is full at {full}"), |t| t.min(full));
        }
        for tenths in 20..700 {
            let count = f64::from(tenths) / 10.0;
            assert_verdict(false, &format!("{count} teeth"), |t| (t * count).fract());
        }
    }

    #[test]
    fn the_rate_leaves_start_up_out() {
        let curve: Vec<_> = (0..30).map(|step| if step < 2 { 0.0 } else { 5e6 + 1e5 * f64::from(step) }).collect();
        assert_eq!(growth(&curve, 1.0), Some(Growth { from: 2, to: 29, gain: 27e5, is_stepwise: false }));
    }
}
