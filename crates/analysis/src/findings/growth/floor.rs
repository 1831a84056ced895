//! Whether a curve that never falls still grows at its end.
//!
//! It does if it rises often, up to the end and without slowing down. That may begin late, and a few large jumps, as
//! when a table is resized, count no more than the other rises. It also does if it rises rarely, in steps that do not
//! shrink and whose next one is not overdue.

use std::ops::Range;

use super::envelope::changes_of;
use super::shape::{Growth, start_of};

/// Rises are cut to the size of the one with this rank. A jump shows in two means, so this allows for two jumps.
const USUAL_RISE_RANK: usize = 5;

/// The rises, with the few largest cut down to the next.
fn usual_rises(rises: &[f64]) -> Vec<f64> {
    let mut sorted = rises.to_vec();
    sorted.sort_by(|a, b| b.total_cmp(a));
    let limit = sorted.get(USUAL_RISE_RANK - 1).copied().unwrap_or(0.0);
    rises.iter().map(|rise| rise.min(limit)).collect()
}

/// The stretches of points between which each rise exceeds `min_rise`.
fn rising_stretches(rises: &[f64], min_rise: f64) -> Vec<Range<usize>> {
    let mut stretches: Vec<Range<usize>> = Vec::new();
    for index in (0..rises.len()).filter(|&index| rises[index] > min_rise) {
        match stretches.last_mut().filter(|stretch| stretch.end == index) {
            Some(stretch) => stretch.end = index + 1,
            None => stretches.push(index..index + 1),
        }
    }
    stretches
}

/// Growth since start-up, or else since the end of a pause.
pub fn frequent_rises(floor: &[f64], min_gain: f64) -> Option<Growth> {
    let start = start_of(floor);
    let min_span = floor.len() / 8;
    let rises = changes_of(floor);
    let stretches = rising_stretches(&rises, min_gain / floor.len() as f64 / 8.0);
    let after_pauses = stretches.windows(2).filter(|pair| pair[1].start - pair[0].end >= min_span);
    let mut onsets = std::iter::once(start).chain(after_pauses.map(|pair| pair[1].start).filter(|&from| from > start));
    let (mut from, pace) = onsets.find_map(|onset| {
        let (first_rise, pace) = lasting_pace(&rises[onset..], min_span)?;
        Some((onset + first_rise, pace))
    })?;

    // Growth is followed back into start-up for as long as that had about the same pace.
    while from > 1 && (pace / 2.0..2.0 * pace).contains(&rises[from - 1]) {
        from -= 1;
    }
    let to = floor.len() - 1;
    let usual = usual_rises(&rises[from..]);
    let [all_gain, usual_gain] = [floor[to] - floor[from], usual.iter().sum()];
    let is_stepwise = usual.iter().filter(|&&rise| rise > pace / 8.0).count() < usual.len() / 2;
    // Among steps of one size, none is a jump.
    let heights = rising_stretches(&rises[from..], pace / 8.0)
        .into_iter()
        .map(|step| floor[from + step.end] - floor[from + step.start]);
    let has_jumps = all_gain > 1.5 * usual_gain && heights.fold(0.0, f64::max) > 0.4 * all_gain;
    let gain = if has_jumps { usual_gain } else { all_gain };
    Some(Growth { from, to, gain, jumps: all_gain - gain, is_stepwise })
}

/// The index of the first real rise and the mean rise from there on, if they last to the end without slowing down.
fn lasting_pace(rises: &[f64], min_span: usize) -> Option<(usize, f64)> {
    let mean = |rises: &[f64]| rises.iter().sum::<f64>() / rises.len() as f64;
    let rises = usual_rises(rises);
    let stretches = rising_stretches(&rises, mean(&rises) / 8.0);
    let first_rise = stretches.first()?.start;
    let span = &rises[first_rise..];

    // One long pause is no habit, so the pause at the end is measured against the second longest.
    let mut pauses: Vec<_> = stretches.windows(2).map(|pair| pair[1].start - pair[0].end).collect();
    pauses.sort_unstable();
    let usual_pause = pauses.iter().nth_back(1).copied().unwrap_or(0);
    let last_pause = rises.len() - stretches.last()?.end;
    // Steps that come at random leave longer pauses, and a less even pace.
    let is_random = pauses.len() >= USUAL_RISE_RANK && usual_pause >= 3 && pauses[0] < usual_pause / 2;
    let allowed_pause = if is_random { 2 * usual_pause } else { usual_pause + usual_pause / 4 + 1 };
    let is_still_rising = last_pause <= allowed_pause.max(span.len() / 8);

    let (earlier, last_part) = span.split_at(if is_random { span.len() / 2 } else { span.len() * 2 / 3 });
    let keeps_pace = mean(last_part) >= 0.5 * mean(earlier);
    // Exactly two short bursts are separate events, and no trend.
    let is_two_bursts = stretches.len() == 2 && stretches.iter().all(|stretch| stretch.len() < min_span);
    (span.len() >= min_span && is_still_rising && keeps_pace && !is_two_bursts).then_some((first_rise, mean(span)))
}

/// Growth in steps that do not shrink, and whose next one is not overdue. A vector that doubles has steps that come
/// ever further apart, so the next pause may be up to twice the last. `fall` is the curve's largest.
pub fn rare_steps(floor: &[f64], fall: f64) -> Option<Growth> {
    let start = start_of(floor);
    let to = floor.len() - 1;
    let gain = floor[to] - floor[start];
    let steps = rising_stretches(&changes_of(floor), (gain / (to - start) as f64 / 8.0).max(fall));
    let [.., first, second, third] = steps.as_slice() else { return None };
    let [previous_gap, last_gap] = [second.end - first.end, third.end - second.end].map(|gap| gap as f64);
    let [previous_height, last_height] = [second, third].map(|step| floor[step.end] - floor[step.start]);
    let expected_gap = last_gap * (last_height / previous_height).max(last_gap / previous_gap).clamp(1.0, 2.0);
    let is_growing = second.end > start
        && second.len().max(third.len()) <= 3
        && steps.iter().all(|step| step.len() <= start)
        && last_height >= (0.6 * previous_height).max(gain / 10.0).max(4.0 * fall)
        && previous_height >= (last_height / 8.0).max(2.0 * fall)
        && (to - third.end) as f64 <= 1.2 * expected_gap + 1.0
        && steps.iter().any(|step| step.end > start && third.end - step.start > start);
    is_growing.then_some(Growth { from: start, to, gain, jumps: 0.0, is_stepwise: true })
}
