//! The figures that a timeline shows.

use memtrace_model::timeline::RssParts;

use super::columns::add_wrapping;
use super::metrics::Series;
use super::rss::{RssLevels, RssPart};
use super::totals::Totals;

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

/// The fields of [`RssParts`], with zero for what was not measured.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResidentBytes {
    pub heap: u64,
    pub allocator: u64,
    pub mappings: u64,
    pub files: u64,
    pub remainder: u64,
    pub recorder: u64,
}

impl Gauges {
    /// Adds a site's levels, and leaves the counts as they are.
    #[inline]
    pub fn add_site(&mut self, totals: &Totals, site: usize) {
        add_wrapping(&mut self.live, totals.heap_of(site).live);
        add_wrapping(&mut self.mapped, totals.sum_of(Series::MAPPED, site).amount);
        for part in RssPart::ALL {
            add_wrapping(&mut self.rss[part], totals.sum_of(Series::of_rss(part), site).amount);
        }
    }

    /// Splits RSS into parts that add up.
    ///
    /// The breakdown is older than the other figures, so each part gets at most what is left of the anonymous bytes.
    /// What has changed since the breakdown, and is not live heap, ends up in the remainder.
    pub fn rss_parts(&self) -> ResidentBytes {
        let bytes = |part| self.rss[part].max(0) as u64;
        let mut unassigned = bytes(RssPart::Anonymous) + bytes(RssPart::Unsplit);
        let mut assign = |wanted: u64| {
            let assigned = wanted.min(unassigned);
            unassigned -= assigned;
            assigned
        };
        let other = assign(bytes(RssPart::OtherAnonymous));
        let mappings = assign(bytes(RssPart::DirectMappings));
        let heap = assign((self.live.max(0) as u64).saturating_sub(bytes(RssPart::Pools)));
        let allocator = assign(bytes(RssPart::Allocator).saturating_sub(heap));
        ResidentBytes {
            heap,
            allocator,
            mappings,
            files: bytes(RssPart::File),
            remainder: other + unassigned,
            recorder: bytes(RssPart::Recorder),
        }
    }

    /// The parts as the API shows them.
    pub fn measured_rss_parts(&self) -> RssParts {
        let ResidentBytes { heap, allocator, mappings, files, remainder, recorder } = self.rss_parts();
        let is_split = self.rss[RssPart::Unsplit] == 0;
        RssParts {
            heap,
            allocator: self.rss.has_breakdown().then_some(allocator),
            mappings: self.rss.has_breakdown().then_some(mappings),
            files: is_split.then_some(files),
            remainder,
            recorder: is_split.then_some(recorder),
        }
    }
}
