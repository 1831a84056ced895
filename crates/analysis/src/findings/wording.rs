//! The parts that findings' sentences and links have in common.

use std::collections::BTreeMap;

use memtrace_model::finding::{Finding, FindingKind};
use memtrace_model::names::shorten;

use crate::profile::{Attribution, Profile};

/// The parameters of the trace's page that show a finding.
#[derive(Default)]
pub struct Evidence(BTreeMap<String, String>);

impl Evidence {
    pub fn with(mut self, parameter: &str, value: impl Into<String>) -> Self {
        self.0.insert(parameter.into(), value.into());
        self
    }

    pub fn metric(self, name: &str) -> Self {
        self.with("metric", name)
    }

    pub fn starting_at(self, time_ns: u64) -> Self {
        self.with("from", exact_seconds(time_ns))
    }

    pub fn ending_at(self, time_ns: u64) -> Self {
        self.with("to", exact_seconds(time_ns))
    }
}

fn exact_seconds(time_ns: u64) -> String {
    let text = format!("{}.{:09}", time_ns / 1_000_000_000, time_ns % 1_000_000_000);
    format!("{}s", text.trim_end_matches('0').trim_end_matches('.'))
}

/// A finding about the attributed function, if there is one. Its link has that function selected.
pub fn new_finding(
    profile: &Profile,
    kind: FindingKind,
    attribution: Option<Attribution>,
    message: String,
    evidence: Evidence,
) -> Finding {
    let Some(Attribution { frame, .. }) = attribution else {
        return Finding { kind, function: String::new(), message, file: None, line: None, evidence: evidence.0 };
    };
    let function = &profile.code.function_of(&frame).name;
    Finding {
        kind,
        function: function.clone(),
        message,
        file: profile.code.file_of(&frame).map(String::from),
        line: (frame.line != 0).then_some(frame.line),
        evidence: evidence.with("function", function).0,
    }
}

pub fn short_name(profile: &Profile, attribution: Attribution) -> String {
    shorten(&profile.code.function_of(&attribution.frame).name)
}

/// The end of a sentence, which names the wrapper if there is one.
pub fn through_wrapper(profile: &Profile, attribution: Attribution) -> String {
    match attribution.wrapper {
        0 => String::new(),
        wrapper => format!(", through {}", shorten(&profile.code.functions[wrapper as usize].name)),
    }
}

/// The word that goes before a heap figure if it is an estimate.
pub fn about(profile: &Profile) -> &'static str {
    if profile.summary.estimated { "about " } else { "" }
}
