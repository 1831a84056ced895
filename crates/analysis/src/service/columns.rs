//! The columns of figures that digests have. Each is named after its metric.

use memtrace_model::metric::Metric;
use memtrace_model::summary::MetricInfo;
use memtrace_model::units::Unit;

pub const LIVE: &str = Metric::LiveBytes.name();
pub const MAPPED: &str = Metric::MappedBytes.name();
pub const GROWTH: &str = Metric::GrowthBytes.name();
pub const ALLOCATED: &str = Metric::AllocatedBytes.name();
pub const ALLOCATIONS: &str = Metric::Allocations.name();
pub const HELD: &str = Metric::HeldBytes.name();
pub const UNREACHABLE: &str = Metric::UnreachableBytes.name();
/// The holders in the first snapshot, which their growth is measured from.
pub const HELD_AT_FIRST: &str = Metric::HeldGrowth.name();
/// The live bytes of a killed instance at its death. It is no metric.
pub const AT_DEATH: &str = "[at death]";

const UNITS: [Unit; 3] = [Unit::Bytes, Unit::Count, Unit::Nanoseconds];

/// How the values of two stretches of one instance's life give that of both. Each is stored as its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Merge {
    Sum = 0,
    /// They are a level times seconds. They add up too, and are shown as a mean.
    Area = 1,
    First = 2,
    Last = 3,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Column {
    #[prost(string, tag = "1")]
    pub name: String,
    /// 0 for bytes, 1 for a count and 2 for nanoseconds.
    #[prost(uint32, tag = "2")]
    unit: u32,
    #[prost(enumeration = "Merge", tag = "3")]
    pub merge: i32,
}

impl Column {
    pub fn new(name: &str, unit: Unit, merge: Merge) -> Self {
        let unit = UNITS.iter().position(|&known| known == unit).unwrap_or(0) as u32;
        Self { name: name.into(), unit, merge: merge.into() }
    }

    pub fn is_from_snapshots(&self) -> bool {
        matches!(self.merge(), Merge::First | Merge::Last)
    }

    /// `is_sampled` says whether the heap's figures are estimates.
    pub fn info(&self, is_sampled: bool) -> MetricInfo {
        let unit = UNITS.get(self.unit as usize).copied().unwrap_or(Unit::Count);
        let own =
            || MetricInfo { name: self.name.clone(), label: self.name.clone(), unit, folds: false, is_at_peak: false };
        let mut info = Metric::named(&self.name).map_or_else(own, |metric| MetricInfo { unit, ..metric.info() });
        if self.name == LIVE {
            info.label = "Live".into();
        }
        if self.merge() == Merge::Area {
            info.label += " on average";
        }
        if is_sampled && [LIVE, GROWTH, ALLOCATED, ALLOCATIONS].contains(&self.name.as_str()) {
            info.label += ", estimated";
        }
        info
    }
}
