//! Which blocks answer a range, and which are due to be rolled up, merged or dropped.
//!
//! A block is rolled into the next tier exactly once, and is then marked. So the figures of a period are its blocks of one
//! tier together with the unmarked ones of all finer tiers, whichever tier is chosen and however late a segment came.

use std::collections::BTreeMap;
use std::ops::Range;

use memtrace_model::service::ServiceRetention;
use serde::{Deserialize, Serialize};

use super::roll_up::Grouping;

pub const HOUR_US: i64 = 3_600_000_000;
pub const DAY_US: i64 = 24 * HOUR_US;
/// A period is rolled up this long after its end, when most of its segments have arrived.
const GRACE_US: i64 = 120_000_000;
/// The open hour's blocks are merged when there are this many.
const MAX_OPEN_BLOCKS: usize = 12;
/// A curve has a coarser tier if it would take more digests, and if its range is this long.
const MAX_DIGESTS: u64 = 20_000;
const MIN_RANGE_FOR_HOURS_US: i64 = 8 * HOUR_US;
const MIN_RANGE_FOR_DAYS_US: i64 = 10 * DAY_US;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    Segments,
    Hours,
    Days,
}

impl Tier {
    /// The length of the period that one of its blocks belongs to.
    fn period_us(self) -> i64 {
        if self == Self::Days { DAY_US } else { HOUR_US }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockInfo {
    pub name: String,
    pub tier: Tier,
    /// The start of its hour, or of its day.
    pub period_us: i64,
    pub dictionary: i64,
    /// Its figures are also in a block of the next tier.
    pub is_rolled: bool,
    pub digests: u64,
    pub size_bytes: u64,
}

impl BlockInfo {
    /// One whose name and sizes are yet to be filled in.
    pub fn planned(tier: Tier, period_us: i64, dictionary: i64) -> Self {
        Self { name: String::new(), tier, period_us, dictionary, is_rolled: false, digests: 0, size_bytes: 0 }
    }
}

/// The rolled blocks of earlier periods have been dropped. These times never go back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Horizons {
    pub segments_us: i64,
    pub hours_us: i64,
    pub days_us: i64,
}

impl Horizons {
    pub fn advanced(self, retention: ServiceRetention, now_us: i64) -> Self {
        let cutoff = |count: u32, unit_us: i64| (now_us - i64::from(count) * unit_us).div_euclid(unit_us) * unit_us;
        let days_us = self.days_us.max(cutoff(retention.daily_days, DAY_US));
        let hours_us = self.hours_us.max(cutoff(retention.hourly_days, DAY_US)).max(days_us);
        Self {
            segments_us: self.segments_us.max(cutoff(retention.segment_hours, HOUR_US)).max(hours_us),
            hours_us,
            days_us,
        }
    }

    pub fn has_expired(self, block: &BlockInfo) -> bool {
        match block.tier {
            Tier::Segments => block.is_rolled && block.period_us < self.segments_us,
            Tier::Hours => block.is_rolled && block.period_us < self.hours_us,
            Tier::Days => block.period_us < self.days_us,
        }
    }
}

/// How much of a block belongs to a range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage {
    Whole,
    /// All of it, although its period reaches beyond the range, since nothing finer is left.
    Rounded,
    /// The segments whose middle is in the range.
    Partial,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Resolution {
    /// For sums over the whole range.
    Coarsest,
    /// For curves over time.
    Fine,
}

/// The blocks that together have each segment of the range once.
pub fn choose<'a>(
    blocks: &'a [BlockInfo],
    horizons: Horizons,
    range: &Range<i64>,
    resolution: Resolution,
) -> Vec<(&'a BlockInfo, Coverage)> {
    let with = |tier| choose_up_to(tier, blocks, horizons, range);
    let is_too_fine = |tier, min_range_us| {
        range.end - range.start >= min_range_us
            && with(tier).iter().map(|(block, _)| block.digests).sum::<u64>() > MAX_DIGESTS
    };
    if resolution == Resolution::Coarsest || is_too_fine(Tier::Hours, MIN_RANGE_FOR_DAYS_US) {
        with(Tier::Days)
    } else if is_too_fine(Tier::Segments, MIN_RANGE_FOR_HOURS_US) {
        with(Tier::Hours)
    } else {
        with(Tier::Segments)
    }
}

fn choose_up_to<'a>(
    wanted: Tier,
    blocks: &'a [BlockInfo],
    horizons: Horizons,
    range: &Range<i64>,
) -> Vec<(&'a BlockInfo, Coverage)> {
    let period_of =
        |time_us: i64, length_us: i64| time_us / length_us * length_us..(time_us / length_us + 1) * length_us;
    let is_within = |period: &Range<i64>| range.start <= period.start && period.end <= range.end;
    let coverage_of = |block: &BlockInfo| {
        let (day, hour) = (period_of(block.period_us, DAY_US), period_of(block.period_us, HOUR_US));
        let (tier, period) = if day.start < horizons.hours_us || (wanted == Tier::Days && is_within(&day)) {
            (Tier::Days, day)
        } else if hour.start < horizons.segments_us || (wanted >= Tier::Hours && is_within(&hour)) {
            (Tier::Hours, hour)
        } else {
            (Tier::Segments, hour)
        };
        let counts = block.tier == tier || (block.tier < tier && !block.is_rolled);
        (counts && period.start < range.end && range.start < period.end).then(|| match tier {
            _ if is_within(&period) => Coverage::Whole,
            Tier::Segments => Coverage::Partial,
            Tier::Hours | Tier::Days => Coverage::Rounded,
        })
    };
    blocks.iter().filter_map(|block| Some((block, coverage_of(block)?))).collect()
}

/// Some blocks, and the one that is to be made of them.
#[derive(Debug)]
pub struct MergeStep {
    pub inputs: Vec<BlockInfo>,
    pub output: BlockInfo,
    pub grouping: Grouping,
}

impl MergeStep {
    /// Whether the inputs stay and are marked. Otherwise the output replaces them.
    pub fn is_roll_up(&self) -> bool {
        self.inputs[0].tier != self.output.tier
    }

    /// The next merge that is due. Finer tiers come first, so that a backlog is rolled up once and not in many pieces.
    pub fn next(blocks: &[BlockInfo], now_us: i64) -> Option<Self> {
        // The output's tier, the start of its period, and whether it is rolled up.
        type Key = (Tier, i64, bool);
        let groups_by = |key_of: &dyn Fn(&BlockInfo) -> Option<Key>| {
            let mut groups = BTreeMap::<_, Vec<BlockInfo>>::new();
            for block in blocks {
                if let Some(key) = key_of(block) {
                    groups.entry((key, block.dictionary)).or_default().push(block.clone());
                }
            }
            groups.into_iter().map(|(((tier, period_us, is_rolled), dictionary), inputs)| MergeStep {
                inputs,
                output: BlockInfo { is_rolled, ..BlockInfo::planned(tier, period_us, dictionary) },
                grouping: if tier == Tier::Segments { Grouping::None } else { Grouping::ByInstance },
            })
        };
        let rolled_into = |block: &BlockInfo| {
            let tier = [Tier::Hours, Tier::Days].into_iter().find(|&next| next > block.tier)?;
            let period_us = block.period_us / tier.period_us() * tier.period_us();
            (!block.is_rolled && period_us + tier.period_us() + GRACE_US <= now_us).then_some((tier, period_us, false))
        };
        let alike = |block: &BlockInfo| Some((block.tier, block.period_us, block.is_rolled));
        groups_by(&rolled_into).next().or_else(|| groups_by(&alike).find_map(compaction))
    }
}

/// The open hour gets blocks all the time. There, one that is large beside all smaller ones together is left alone, so
/// that each digest is written again only a few times.
fn compaction(mut step: MergeStep) -> Option<MergeStep> {
    if step.output.tier == Tier::Segments && !step.output.is_rolled {
        if step.inputs.len() < MAX_OPEN_BLOCKS {
            return None;
        }
        step.inputs.sort_by_key(|block| block.size_bytes);
        while let [smaller @ .., largest] = &step.inputs[..]
            && smaller.len() > 1
            && largest.size_bytes > smaller.iter().map(|block| block.size_bytes).sum::<u64>() / 2
        {
            step.inputs.pop();
        }
    }
    (step.inputs.len() > 1).then_some(step)
}
