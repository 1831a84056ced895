//! What findings need to know besides the profile. The builder gathers it while reading, so they need no history.

use super::levels::Levels;
use super::rss_gaps::RssGaps;

#[derive(Default)]
pub struct FindingInputs {
    pub levels: Levels,
    pub rss_gaps: RssGaps,
    /// What the allocator held beyond the live heap when pinned pages were last counted.
    pub held_when_pinned: u64,
    /// By site.
    pub longest_waits: Vec<Wait>,
}

/// One time that a thread was blocked. Waits are ordered by their length.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub length_ns: u64,
    pub start_ns: u64,
}
