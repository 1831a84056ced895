//! From totals and clues to sentences. `docs/findings.md` states the rules and their thresholds.

mod heap;
pub mod leaks;
mod owners;
mod rss;
mod shape;
mod time;

use std::cmp::Reverse;

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::names::shorten;
use memtrace_model::stacks::Origin;
use memtrace_model::suppressions::Suppressions;
use rustc_hash::FxHashMap;

use crate::builder::Clues;
use crate::ledger::add;
use crate::profile::{Owner, Profile};

/// Needs the names.
pub fn conclude(profile: &mut Profile, clues: &Clues) {
    let mut findings = Vec::new();
    if profile.summary.heap.is_some() {
        profile.owners = owners::past_wrappers(profile, clues);
        let heap = heap::Heap::new(profile, clues);
        let growth = heap.growth();
        let note = growth.as_ref().map_or_else(|why| Some(*why), |all| all.is_empty().then_some("Nothing is growing."));
        findings.extend(growth.unwrap_or_default().into_iter().chain(heap.peak()).chain(heap.churn()));
        findings.extend(leaks::find(profile, &Suppressions::default()).into_iter().chain(rss::gap(profile, clues)));
        profile.summary.growth_note = note.map(String::from);
    }
    findings.extend(time::find(profile, clues));
    findings.sort_by_key(|finding| finding.kind);
    profile.summary.findings = findings;
}

/// A function with its share of some cost.
#[derive(Clone, Copy)]
struct Culprit {
    /// Its costliest line.
    owner: Owner,
    value: i64,
}

/// By function, the largest first. `values` are by site.
fn rank(owners: &[Owner], values: impl IntoIterator<Item = (usize, i64)>) -> Vec<Culprit> {
    let mut by_line = FxHashMap::<Owner, i64>::default();
    for (site, value) in values.into_iter().filter(|&(site, value)| value != 0 && owners[site].frame.function != 0) {
        add(by_line.entry(owners[site]).or_default(), value);
    }
    let mut lines: Vec<_> = by_line.into_iter().collect();
    lines.sort_by_key(|(Owner { frame, through }, value)| (frame.function, Reverse(*value), frame.line, *through));
    let culprit = |lines: &[(Owner, i64)]| Culprit {
        owner: lines[0].0,
        value: lines.iter().fold(0, |sum, it| sum.wrapping_add(it.1)),
    };
    let mut culprits: Vec<_> = lines.chunk_by(|a, b| a.0.frame.function == b.0.frame.function).map(culprit).collect();
    culprits.sort_by_key(|culprit| Reverse(culprit.value));
    culprits
}

impl Owner {
    fn name(self, profile: &Profile) -> String {
        shorten(&profile.function_of(&self.frame).name)
    }

    /// As opposed to a marker, such as `[heap tracing]`.
    fn is_code(self, profile: &Profile) -> bool {
        profile.function_of(&self.frame).origin != Origin::Marker
    }

    /// The end of a sentence.
    fn via(self, profile: &Profile) -> String {
        match self.through {
            0 => String::new(),
            wrapper => format!(", through {}", shorten(&profile.functions[wrapper as usize].name)),
        }
    }
}

/// The evidence has the owner selected, besides `view`.
fn finding(
    profile: &Profile,
    kind: FindingKind,
    owner: Option<Owner>,
    message: String,
    view: &[(&str, String)],
) -> Finding {
    let frame = owner.map(|owner| owner.frame);
    let function = frame.map(|frame| profile.function_of(&frame).name.clone());
    let view = view.iter().map(|(name, value)| (name.to_string(), value.clone()));
    Finding {
        kind,
        evidence: view.chain(function.clone().map(|name| ("function".into(), name))).collect(),
        function: function.unwrap_or_default(),
        message,
        file: frame.filter(|frame| frame.file != 0).map(|frame| profile.files[frame.file as usize].clone()),
        line: frame.map(|frame| frame.line).filter(|&line| line != 0),
    }
}

/// As a parameter.
fn moment(time_ns: u64) -> String {
    let text = format!("{}.{:09}", time_ns / 1_000_000_000, time_ns % 1_000_000_000);
    format!("{}s", text.trim_end_matches('0').trim_end_matches('.'))
}
