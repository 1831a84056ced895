//! A healthy service, into which each test plants one cause.

use memtrace_model::finding::{Finding, FindingKind};

use crate::Trace;
use crate::tests::script::{Block, MILLISECOND, Recording, Script};

/// The service runs for a second and a half.
pub const TICKS: u64 = 300;
const TICK_NS: u64 = 5 * MILLISECOND;

/// The stack of an allocation that a line of a function, such as `load:12`, makes through the program's two wrappers.
pub fn via_wrappers(line: &str) -> String {
    format!("main;{line};blob:2;xmalloc:1")
}

/// Plays the service, with the shapes that must not be taken for growth: a large start-up, a cache that levels off, and
/// a sawtooth. `plant` is called at each tick. The blocks that it puts into its list are freed at the end.
pub fn service(recording: Recording, mut plant: impl FnMut(&mut Script, u64, &mut Vec<Block>)) -> Script {
    let mut script = Script::new(recording);
    let mut tables: Vec<_> = (0..400).map(|_| script.alloc(&via_wrappers("load_tables:10"), 20_000)).collect();
    let mut batch = Vec::new();
    let mut planted = Vec::new();
    for tick in 0..TICKS {
        if tick < TICKS * 2 / 5 {
            tables.push(script.alloc(&via_wrappers("fill_cache:20"), 20_000));
        }
        if tick % 45 == 0 {
            script.free(batch.drain(..));
        }
        batch.push(script.alloc(&via_wrappers("fill_batch:30"), 20_000));
        plant(&mut script, tick, &mut planted);
        script.wait("main;libc!clock_nanosleep", TICK_NS);
    }
    script.free(tables.into_iter().chain(batch).chain(planted));
    script
}

/// Each finding's kind and function.
pub fn named(findings: &[Finding]) -> Vec<(FindingKind, &str)> {
    findings.iter().map(|finding| (finding.kind, finding.function.as_str())).collect()
}

#[track_caller]
pub fn assert_findings(trace: &Trace, expected: &[(FindingKind, &str)]) {
    let findings = &trace.summary().findings;
    assert_eq!(named(findings), expected, "{findings:#?}");
}

/// The trace's one finding, which must be of this kind and about this function.
#[track_caller]
pub fn only_finding<'a>(trace: &'a Trace, kind: FindingKind, function: &str) -> &'a Finding {
    assert_findings(trace, &[(kind, function)]);
    &trace.summary().findings[0]
}

/// A finding's link, as a query string.
pub fn link(finding: &Finding) -> String {
    let parameters: Vec<_> = finding.evidence.iter().map(|(name, value)| format!("{name}={value}")).collect();
    parameters.join("&")
}
