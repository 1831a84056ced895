//! Makes one finding of those that have one cause, and puts what matters most first.

use std::cmp::Reverse;

use memtrace_model::finding::{Finding, FindingKind};

/// A smaller leak matters less than time does.
const MIN_LARGE_BYTES: u64 = 1_000_000;

/// Findings of growth and of deaths must come in their own order, which they keep.
pub fn merge_and_order(findings: Vec<Finding>) -> Vec<Finding> {
    let mut merged: Vec<Finding> = Vec::new();
    for finding in findings {
        match merged.iter_mut().find(|earlier| explains(earlier, &finding)) {
            Some(earlier) if earlier.counts_as(finding.kind) => {}
            Some(earlier) => earlier.includes.push(finding.kind),
            None => merged.push(finding),
        }
    }
    merged.sort_by_key(rank);
    merged
}

/// Puts other leaks, such as those left by the user's suppressions, in place of the present ones.
pub fn replace_leaks(mut findings: Vec<Finding>, leaks: Vec<Finding>) -> Vec<Finding> {
    findings.retain(|finding| finding.kind != FindingKind::Leak);
    for finding in &mut findings {
        finding.includes.retain(|&kind| kind != FindingKind::Leak);
    }
    findings.extend(leaks);
    merge_and_order(findings)
}

/// Whether the memory of `other` is what has grown, or was held at a death.
fn explains(earlier: &Finding, other: &Finding) -> bool {
    let is_about_same_memory = match other.kind {
        FindingKind::Leak | FindingKind::RssGap | FindingKind::Peak => is_headline(earlier),
        _ => false,
    };
    let is_in_stack =
        |inner: &Finding, outer: &Finding| inner.stack.iter().any(|frame| frame.function == outer.function);
    // What a process leaves because it does not clean up includes all that has grown in it.
    if other.is_untold_leak() {
        return is_about_same_memory && other.process == earlier.process;
    }
    let is_no_larger = other.bytes.unwrap_or(0) / 2 <= earlier.bytes.unwrap_or(0);
    let is_same_code = other.function == earlier.function || (is_no_larger && is_in_stack(other, earlier));
    // Two findings without a function need not have the same cause.
    is_about_same_memory && is_same_code && !earlier.function.is_empty()
}

fn is_headline(finding: &Finding) -> bool {
    matches!(finding.kind, FindingKind::Killed | FindingKind::Growth)
}

/// Deaths and growth come first, then large amounts of memory, then time, and last small or uncertain leaks.
fn rank(finding: &Finding) -> (u8, Reverse<u64>) {
    let bytes = finding.bytes.unwrap_or(0);
    match finding.kind {
        FindingKind::Killed | FindingKind::Growth => (0, Reverse(0)),
        FindingKind::Leak if bytes < MIN_LARGE_BYTES => (5, Reverse(bytes)),
        FindingKind::Leak | FindingKind::RssGap | FindingKind::Peak => (1, Reverse(bytes)),
        FindingKind::Stall => (2, Reverse(0)),
        FindingKind::Hot => (3, Reverse(0)),
        FindingKind::Churn | FindingKind::Waste => (4, Reverse(0)),
    }
}
