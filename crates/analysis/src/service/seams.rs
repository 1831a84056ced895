//! Makes the spans of one instance's digests meet, so that its level counts once at each moment.
//!
//! A pushed level is stored with the interval that its sender was taken to have, and the true one shows only beside its
//! neighbours. It is given the time since the push before it instead. Only the spans change, and only in memory.

use super::digest::Digest;
use super::spans::{self, MAX_JITTER_US, Span};

/// After a longer silence than this, an instance is taken to have been down.
const MAX_SILENCE_US: i64 = 300_000_000;

/// The new spans for an instance's digests of one kind of pushed level. One whose time the others cover gets none.
pub fn of_pushed_levels<'a>(digests: impl ExactSizeIterator<Item = &'a Digest>) -> Vec<Vec<Span>> {
    let mut by_digest = vec![Vec::new(); digests.len()];
    let mut all: Vec<_> =
        digests.enumerate().flat_map(|(index, digest)| digest.spans.iter().map(move |&span| (span, index))).collect();
    all.sort_unstable();
    let mut covered_us = None;
    for (span, index) in all {
        let start_us = covered_us.filter(|&end_us| span.start_us - end_us <= MAX_SILENCE_US).unwrap_or(span.start_us);
        if start_us < span.end_us {
            by_digest[index].push(Span { start_us, ..span });
            covered_us = Some(span.end_us);
        }
    }
    by_digest.into_iter().map(spans::union).collect()
}

/// Takes from a segment's start what its predecessor overlaps only because their clocks differ.
pub fn trim_jitter(digest: &mut Digest, previous_end_us: i64) {
    if let Some(first) = digest.spans.first_mut()
        && (1..=MAX_JITTER_US.min(first.length_us() / 2)).contains(&(previous_end_us - first.start_us))
    {
        first.start_us = previous_end_us;
    }
}
