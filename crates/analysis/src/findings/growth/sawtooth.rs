//! Whether a curve that rises and falls in turns, as with batches or a daily load, grows underneath.

use super::envelope::{changes_of, highest, largest_fall};
use super::shape::{Growth, start_of};
use crate::findings::curves::median;

/// It grows if its troughs rise, in its second half too. It needs at least three of them, at about equal distances.
pub fn growth(curve: &[f64]) -> Option<Growth> {
    let start = start_of(curve);
    let height = largest_fall(&curve[start..]);
    let troughs = troughs_of(curve, height / 3.0);
    let during_start_up = troughs.partition_point(|&trough| trough < start);
    let troughs = &troughs[during_start_up.min(troughs.len().checked_sub(3)?)..];
    let levels: Vec<_> = troughs.iter().map(|&trough| curve[trough]).collect();
    let [first, middle, last] = [0, troughs.len() / 2, troughs.len() - 1];
    let pace = |from: usize, to: usize| (levels[to] - levels[from]) / (troughs[to] - troughs[from]) as f64;

    let periods: Vec<_> = troughs.windows(2).map(|pair| (pair[1] - pair[0]) as f64).collect();
    let period = median(&periods);
    let to = curve.len() - 1;
    let is_regular = periods.iter().all(|length| (length - period).abs() <= period / 3.0 + 1.0)
        && (to - troughs[last]) as f64 <= 1.5 * period + 1.0;

    // A trough's level is known only to within the usual move from one point to the next.
    let moves: Vec<_> = changes_of(&curve[start..]).into_iter().map(f64::abs).collect();
    let uncertainty = median(&moves);
    let gain = levels[last] - levels[first];
    // A few troughs are easily in order by chance, and teeth that are small beside the gain are mere noise.
    let min_gain = height * if troughs.len() < 5 { 0.6 } else { 0.3 };
    let stands_out = (min_gain..8.0 * height).contains(&gain)
        && gain > (2.5 * uncertainty).max(4.0 * largest_fall(&levels))
        && highest(&changes_of(&levels)) < gain * if troughs.len() == 3 { 0.67 } else { 0.5 }
        && levels[last] - levels[middle] > uncertainty;
    let last_quarter = last - (last / 4).max(1);
    let keeps_pace = pace(middle, last).min(2.0 * pace(last_quarter, last)) >= 0.5 * pace(first, middle);
    let tops_rise = highest(&curve[troughs[middle]..]) - highest(&curve[troughs[first]..troughs[middle]]) > gain / 5.0;

    let from = troughs[first];
    let growth = Growth { from, to, gain: pace(first, last) * (to - from) as f64, jumps: 0.0, is_stepwise: false };
    (is_regular && stands_out && keeps_pace && tops_rise).then_some(growth)
}

/// The low points that lie `depth` below a level before them, and after which the curve turns up for good.
fn troughs_of(curve: &[f64], depth: f64) -> Vec<usize> {
    let mut troughs = Vec::new();
    let mut top = curve[0];
    let mut bottom = None;
    for (index, &level) in curve.iter().enumerate() {
        match bottom {
            None if level < top - depth => bottom = Some(index),
            None => top = top.max(level),
            Some(low) if level < curve[low] => bottom = Some(index),
            Some(low) if level > curve[low] + depth => {
                troughs.push(low);
                (top, bottom) = (level, None);
            }
            Some(_) => {}
        }
    }
    troughs.extend(bottom.filter(|&low| low + 1 < curve.len()));
    troughs
}
