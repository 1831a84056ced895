//! The peak, churn, and the gap between RSS and the live heap.

use std::ops::Range;

use memtrace_model::finding::FindingKind::{Churn, Peak, RssGap};

use super::service::{TICKS, assert_findings, link, only_finding, service, via_wrappers};
use crate::Trace;
use crate::build::RssBreakdown;
use crate::tests::script::{Recording, Script};

/// A little more than the service's own heap.
const HEAP_BYTES: u64 = 12_000_000;

/// A service in which `sort_all` holds `size` bytes during `ticks`.
fn holding(size: u64, ticks: Range<u64>) -> Trace {
    service(Recording::default(), |script, tick, held| {
        if tick == ticks.start {
            held.push(script.alloc(&via_wrappers("sort_all:70"), size));
        } else if tick == ticks.end {
            script.free(held.drain(..));
        }
    })
    .exit()
}

#[test]
fn a_spike_is_named_with_its_share_and_its_length() {
    let trace = holding(30_000_000, 150..160);
    let finding = only_finding(&trace, Peak, "sort_all");
    assert_eq!(finding.message, "40.9 MB at 800 ms; 30.0 MB from sort_all, gone within 40.0 ms");
    assert_eq!(link(finding), "function=sort_all&metric=peak_bytes");
}

#[test]
fn a_peak_that_is_small_or_stays_is_no_finding() {
    assert_findings(&holding(3_000_000, 150..160), &[]);
    assert_findings(&holding(30_000_000, 200..TICKS), &[]);
}

#[test]
fn without_times_the_largest_holder_is_named() {
    let mut script = Script::new(Recording::default());
    let blocks = [script.alloc("main;parse", 5_000_000), script.alloc("main;index", 1_000_000)];
    script.free(blocks);
    assert_eq!(only_finding(&script.exit(), Peak, "parse").message, "6.00 MB; 5.00 MB from parse");
}

/// A service in which `format_line` makes `count` blocks at each tick. It frees them at once, or at the next tick.
fn formatting(count: usize, frees_at_once: bool) -> Trace {
    let stack = via_wrappers("format_line:71");
    service(Recording::default(), |script, _, lines| {
        script.free(lines.drain(..));
        for _ in 0..count {
            let line = script.alloc(&stack, 64);
            if frees_at_once { script.free([line]) } else { lines.push(line) }
        }
    })
    .exit()
}

#[test]
fn many_temporary_blocks_are_churn() {
    let trace = formatting(340, true);
    let message = &only_finding(&trace, Churn, "format_line").message;
    assert_eq!(message, "format_line makes 102,000 mostly short-lived blocks, 99% of all allocations, through blob");
}

#[test]
fn fewer_blocks_or_longer_lives_are_no_churn() {
    assert_findings(&formatting(330, true), &[]);
    assert_findings(&formatting(340, false), &[]);
}

fn resident(allocator: u64, direct_mappings: u64) -> RssBreakdown {
    RssBreakdown { allocator, direct_mappings, other: 100_000 }
}

#[test]
fn small_blocks_that_pin_the_allocators_pages_are_named() {
    const PAGES: u64 = 10_000;
    let trace = service(Recording::default(), |script, tick, keys| {
        if tick == 0 {
            for _ in 0..PAGES {
                let value = script.alloc("main;load_value:72", 4096 - 32);
                keys.push(script.alloc(&via_wrappers("keep_key:73"), 32));
                script.free([value]);
            }
            script.set_rss(resident(HEAP_BYTES + PAGES * 4096, 0));
        }
    })
    .exit();
    let finding = only_finding(&trace, RssGap, "keep_key");
    assert!(finding.message.ends_with("held by the allocator (small blocks of keep_key pin its pages)"), "{finding:?}");
    assert_eq!(link(finding), "chart=rss&function=keep_key&metric=pinned_bytes");
}

/// A service whose direct mapping of `size` bytes is resident during `ticks`.
fn mapping(size: u64, ticks: Range<u64>) -> Trace {
    service(Recording::default(), |script, tick, _| {
        if tick == 0 {
            script.map("main;map_arena:74", size);
        }
        script.set_rss(resident(HEAP_BYTES, if ticks.contains(&tick) { size } else { 0 }));
    })
    .exit()
}

#[test]
fn a_direct_mapping_that_explains_the_gap_is_named() {
    let trace = mapping(100_000_000, 0..TICKS);
    let finding = only_finding(&trace, RssGap, "map_arena");
    assert!(finding.message.ends_with(": 100 MB mapped by map_arena"), "{finding:?}");
    assert_eq!(finding.evidence["metric"], "mapped_bytes");
}

#[test]
fn a_gap_that_is_small_or_brief_is_no_finding() {
    assert_findings(&mapping(10_000_000, 0..TICKS), &[]);
    assert_findings(&mapping(100_000_000, 100..150), &[]);
}
