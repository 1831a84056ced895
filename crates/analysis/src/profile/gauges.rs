//! The figures that a timeline shows.

use memtrace_model::timeline::RssParts;

use super::rss::{RssLevels, RssPart};

/// The state at one moment, summed over sites.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gauges {
    /// Live heap bytes.
    pub live: i64,
    /// Bytes in direct mappings.
    pub mapped: i64,
    pub rss: RssLevels,
    /// The number of allocations so far.
    pub allocations: i64,
    /// The number of samples so far.
    pub samples: i64,
}

impl Gauges {
    /// Splits RSS into parts that add up.
    ///
    /// The breakdown is older than the other figures, so each part gets at most what is left of the anonymous bytes.
    /// What has changed since the breakdown, and is not live heap, ends up in the remainder.
    pub fn rss_parts(&self) -> RssParts {
        let bytes = |part| self.rss[part].max(0) as u64;
        let mut unassigned = bytes(RssPart::Anonymous) + bytes(RssPart::Unsplit);
        let mut assign = |wanted: u64| {
            let assigned = wanted.min(unassigned);
            unassigned -= assigned;
            assigned
        };
        let other = assign(bytes(RssPart::OtherAnonymous));
        let mappings = assign(bytes(RssPart::DirectMappings));
        let heap = assign(self.live.max(0) as u64);
        let allocator = assign(bytes(RssPart::Allocator).saturating_sub(heap));
        RssParts {
            heap,
            allocator,
            mappings,
            files: bytes(RssPart::File),
            remainder: other + unassigned,
            recorder: bytes(RssPart::Recorder),
        }
    }
}
