//! What an importer says about a trace as a whole: its format, its command, and what is wrong with it.

use std::time::{Duration, SystemTime};

use memtrace_format::SegmentHeader;
use memtrace_model::diagnostic::DiagnosticKind;
use memtrace_model::summary::{Clock, Diagnostic, Exit, Fact, Summary};

use crate::profile::Contents;

const MAX_FACTS: usize = 100;
/// Beyond this many, only diagnostics with a new code are kept, up to as many again.
const MAX_DIAGNOSTICS: usize = 100;

/// Where a trace belongs in the life of its program.
#[derive(Default)]
pub struct TraceOrigin {
    pub start_unix_ns: Option<u64>,
    /// The header of the trace's first segment, if it is made of segments.
    pub segment: Option<SegmentHeader>,
    /// Whether a further segment follows its last.
    pub continues: bool,
}

pub struct Metadata {
    pub contents: Contents,
    pub origin: TraceOrigin,
    summary: Summary,
}

impl Default for Metadata {
    fn default() -> Self {
        let summary = Summary { complete: true, ..Summary::default() };
        Self { contents: Contents::default(), origin: TraceOrigin::default(), summary }
    }
}

impl Metadata {
    pub fn set_format(&mut self, name: &str) {
        self.summary.format = name.into();
    }

    pub fn set_command(&mut self, command: String) {
        self.summary.command = Some(command);
    }

    pub fn set_exit(&mut self, exit: Exit) {
        self.summary.exit = Some(exit);
    }

    /// For formats that know how long they ran, but not when anything happened.
    pub fn set_duration(&mut self, duration_ns: u64) {
        self.summary.duration_ns = duration_ns.min(i64::MAX as u64);
    }

    /// Says that the trace's times count something other than nanoseconds. `suffix` is the unit to write after them.
    pub fn set_clock(&mut self, name: &str, suffix: &str) {
        self.summary.clock = Some(Clock { name: name.into(), suffix: suffix.into(), length: 0 });
    }

    /// Says that each sample to come is a sum of many.
    pub fn declare_summed_events(&mut self) {
        self.summary.events_are_sums = true;
    }

    /// Adds a line to the header, unless its value is empty or it is there already.
    pub fn add_fact(&mut self, name: &str, value: impl Into<String>) {
        let fact = Fact { name: name.into(), value: value.into() };
        let header = &mut self.summary.header;
        if !fact.value.is_empty() && header.len() < MAX_FACTS && !header.contains(&fact) {
            header.push(fact);
        }
    }

    /// Adds the wall-clock time at which the recording began to the header.
    pub fn add_start_time(&mut self, unix_ns: u64) {
        self.origin.start_unix_ns = Some(unix_ns);
        let started = SystemTime::UNIX_EPOCH + Duration::from_nanos(unix_ns);
        self.add_fact("started", humantime::format_rfc3339_seconds(started).to_string());
    }

    /// Adds a diagnostic, and marks the trace as incomplete if its kind means that data is missing.
    pub fn diagnose(&mut self, kind: DiagnosticKind, message: impl Into<String>) {
        self.add_diagnostic(kind.code, message, kind.loses_data());
    }

    /// Adds a diagnostic that the file itself holds. A newer recorder's code may not be in this release's table.
    pub fn add_diagnostic(&mut self, code: &str, message: impl Into<String>, loses_data: bool) {
        self.summary.complete &= !loses_data;
        let diagnostic = Diagnostic { code: code.into(), message: message.into() };
        let diagnostics = &mut self.summary.diagnostics;
        let is_new_code = !diagnostics.iter().any(|known| known.code == code);
        let limit = if is_new_code { 2 * MAX_DIAGNOSTICS } else { MAX_DIAGNOSTICS };
        if diagnostics.len() < limit && !diagnostics.contains(&diagnostic) {
            diagnostics.push(diagnostic);
        }
    }

    pub(super) fn finish(self) -> (Summary, Contents) {
        (self.summary, self.contents)
    }
}
