//! The sizes and lifetimes of blocks.

use memtrace_model::api::Query;
use memtrace_model::function::{BlockCounts, Bucket};

use super::script::{MILLISECOND, Recording, Script};

/// Of three blocks, one lives for no time, one for 5 ms, and one to the end.
fn counts(has_block_lifetimes: bool) -> BlockCounts {
    let mut script = Script::new(Recording { has_history: true, ..Recording::default() });
    script.metadata().contents.has_block_lifetimes = has_block_lifetimes;
    script.run("main", MILLISECOND);
    let [brief, longer, _kept] = [16, 17, 64].map(|size| script.alloc("main", size));
    script.free([brief]);
    script.run("main", 5 * MILLISECOND);
    script.free([longer]);
    script.exit().blocks(&Query::default()).unwrap()
}

fn pairs(buckets: Option<Vec<Bucket>>) -> Option<Vec<(u64, u64)>> {
    Some(buckets?.iter().map(|bucket| (bucket.up_to, bucket.blocks)).collect())
}

#[test]
fn blocks_are_counted_by_size_and_by_lifetime() {
    let BlockCounts { sizes, lifetimes, survivors } = counts(true);
    assert_eq!(pairs(sizes), Some(vec![(16, 1), (64, 2)]));
    assert_eq!(pairs(lifetimes), Some(vec![(10_000, 1), (100_000, 0), (1_000_000, 0), (10_000_000, 1)]));
    assert_eq!(survivors, Some(1));
}

#[test]
fn lifetimes_are_left_out_unless_the_importer_declares_them() {
    let BlockCounts { sizes, lifetimes, survivors } = counts(false);
    assert_eq!((pairs(sizes), pairs(lifetimes), survivors), (Some(vec![(16, 1), (64, 2)]), None, None));
}
