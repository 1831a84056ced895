//! What importers call. Memory follows live blocks and distinct stacks, never the number of events.

mod activity;
mod blocks;
mod clues;
mod flow;
mod memory;
mod pins;
mod tables;

use memtrace_model::diagnostic::DiagnosticKind;
use memtrace_model::names::{file_name, shell_word};
use memtrace_model::summary::{
    CPU_METRIC, Clock, Diagnostic, EventTotal, Exit, Fact, MetricInfo, ProcessInfo, WAIT_METRIC,
};
use memtrace_model::units::{Unit, counted};
use rustc_hash::FxHashMap;

use crate::history::HistoryWriter;
use crate::ledger::{Change, Entry, Peak, Series, grown};
use crate::profile::{Contents, ProcessId, Profile, Site, SiteId, StackId, Thread, ThreadId};
use crate::{Error, Result};
use activity::Activity;
use memory::Memory;

pub use clues::{Clues, Curves};
pub use memory::Reuse;
pub use tables::{NamedFrame, TRUNCATED, Tables};

/// Far above real traces (a compiler has a few million), and low enough to refuse a file that is made to be endless.
const MAX_STACKS: usize = 100_000_000;
const MAX_DIAGNOSTICS: usize = 100;

#[derive(Clone, Copy)]
pub struct EventId(usize);

pub struct Builder {
    pub tables: Tables,
    profile: Profile,
    peak: Peak,
    history: Option<HistoryWriter>,
    time_ns: u64,
    tick: u64,
    /// By stack: the site of the last thread that used it, which spares most events a hash look-up.
    recent_sites: Vec<(ThreadId, SiteId)>,
    other_sites: FxHashMap<Site, SiteId>,
    memory: Memory,
    clues: Clues,
    /// By thread.
    activities: Vec<Activity>,
}

impl Builder {
    pub fn new(history: Option<HistoryWriter>) -> Self {
        let mut profile = Profile { sites: vec![Site::default()], ..Profile::default() };
        profile.processes.push(ProcessInfo::default());
        profile.threads.push(Thread::default());
        profile.summary.complete = true;
        let (peak, recent_sites, other_sites, memory, activities) = Default::default();
        Self {
            tables: Tables::new(),
            profile,
            peak,
            history,
            time_ns: 0,
            tick: 0,
            recent_sites,
            other_sites,
            memory,
            clues: Clues::default(),
            activities,
        }
    }

    pub fn contents(&mut self) -> &mut Contents {
        &mut self.profile.contents
    }

    pub fn set_format(&mut self, name: &str) {
        self.profile.summary.format = name.into();
    }

    pub fn set_command(&mut self, command: String) {
        self.profile.summary.command = Some(command);
    }

    pub fn set_exit(&mut self, exit: Exit) {
        self.profile.summary.exit = Some(exit);
    }

    pub fn add_fact(&mut self, name: &str, value: impl Into<String>) {
        let fact = Fact { name: name.into(), value: value.into() };
        let header = &mut self.profile.summary.header;
        if !fact.value.is_empty() && header.len() < MAX_DIAGNOSTICS && !header.contains(&fact) {
            header.push(fact);
        }
    }

    /// Adds a diagnostic, and marks the trace as incomplete if its kind means that data is missing.
    pub fn diagnose(&mut self, kind: DiagnosticKind, message: impl Into<String>) {
        self.add_diagnostic(kind.code, message, kind.loses_data());
    }

    /// Adds a diagnostic that the file itself holds. A newer recorder's code may not be in this release's table.
    pub fn add_diagnostic(&mut self, code: &str, message: impl Into<String>, loses_data: bool) {
        self.profile.summary.complete &= !loses_data;
        let diagnostic = Diagnostic { code: code.into(), message: message.into() };
        let diagnostics = &mut self.profile.summary.diagnostics;
        let is_new_kind =
            !diagnostics.iter().any(|known| known.code == code) && diagnostics.len() < 2 * MAX_DIAGNOSTICS;
        if is_new_kind || (diagnostics.len() < MAX_DIAGNOSTICS && !diagnostics.contains(&diagnostic)) {
            diagnostics.push(diagnostic);
        }
    }

    /// Dates the events that follow. Time never goes back.
    pub fn advance_to(&mut self, time_ns: u64) {
        let time_ns = time_ns.min(i64::MAX as u64);
        if time_ns <= self.time_ns {
            return;
        }
        if time_ns >= self.clues.step_end_ns() {
            self.close_steps(time_ns);
        }
        if let Some(history) = &mut self.history {
            history.checkpoint_if_due(&self.profile.totals, self.memory.block_count(), |visit| {
                self.memory.for_each_block(visit)
            });
            history.advance_to(time_ns);
        }
        (self.time_ns, self.tick) = (time_ns, self.tick + 1);
    }

    /// For formats that know how long they ran but not when anything happened.
    pub fn set_duration(&mut self, duration_ns: u64) {
        self.profile.summary.duration_ns = duration_ns.min(i64::MAX as u64);
    }

    /// Says that what was passed to [`Self::advance_to`] is no time.
    pub fn set_clock(&mut self, clock: Clock) {
        self.profile.summary.clock = Some(Clock { length: self.time_ns, ..clock });
    }

    /// Importers call this now and then.
    pub fn check_limits(&self) -> Result<()> {
        if self.tables.stack_count().max(self.profile.sites.len()) > MAX_STACKS {
            return Err(Error::Input(format!(
                "it has over {}; record a shorter run",
                counted(MAX_STACKS as u64, "stack")
            )));
        }
        Ok(())
    }

    pub fn process(&mut self, pid: u32, command: String) -> ProcessId {
        self.resume();
        self.profile.processes.push(ProcessInfo { pid, command, start_ns: self.time_ns, ..ProcessInfo::default() });
        self.memory.add_process();
        ProcessId(self.profile.processes.len() as u32 - 1)
    }

    pub fn process_info(&mut self, process: ProcessId) -> Option<&mut ProcessInfo> {
        self.profile.processes.get_mut(process.0 as usize).filter(|_| process.0 != 0)
    }

    /// `process` exists. Its first thread gives it its name.
    pub fn thread(&mut self, process: ProcessId, tid: u32, name: String) -> ThreadId {
        self.profile.threads.push(Thread { process, tid, name });
        let thread = ThreadId(self.profile.threads.len() as u32 - 1);
        self.memory.add_thread(process, thread);
        thread
    }

    /// For formats that do not tell processes and threads apart.
    pub fn only_thread(&mut self) -> ThreadId {
        let process = self.process(0, String::new());
        self.thread(process, 0, String::new())
    }

    pub fn thread_info(&mut self, thread: ThreadId) -> Option<&mut Thread> {
        self.profile.threads.get_mut(thread.0 as usize).filter(|_| thread.0 != 0)
    }

    /// Both exist.
    #[inline(always)]
    pub fn site(&mut self, thread: ThreadId, stack: StackId) -> SiteId {
        match self.recent_sites.get(stack.0 as usize) {
            Some(&(recent, site)) if recent == thread => site,
            _ => self.other_site(Site { thread, stack }),
        }
    }

    #[inline(never)]
    fn other_site(&mut self, site: Site) -> SiteId {
        let recent = grown(&mut self.recent_sites, site.stack.0 as usize);
        if recent.0 != ThreadId(0) {
            self.other_sites.insert(Site { thread: recent.0, ..site }, recent.1);
        }
        let id = self.other_sites.get(&site).copied().unwrap_or_else(|| {
            self.profile.sites.push(site);
            SiteId(self.profile.sites.len() as u32 - 1)
        });
        *recent = (site.thread, id);
        id
    }

    /// Declares a kind of sample. `metric` is the name to query it by, which is made unique.
    pub fn event(&mut self, name: &str, metric: &str, unit: Unit) -> EventId {
        let metrics = &mut self.profile.contents.event_metrics;
        let is_free = |name: &String| !metrics.iter().any(|metric| metric.name == *name);
        let numbered = (2..).map(|number| format!("{metric}#{number}"));
        let unique = [metric.to_owned(), name.to_owned()].into_iter().chain(numbered).find(is_free).unwrap_or_default();
        let label = match unique.as_str() {
            CPU_METRIC => "CPU time".into(),
            WAIT_METRIC => "Time blocked".into(),
            other => other.into(),
        };
        metrics.push(MetricInfo { name: unique.clone(), label, unit, folds: unique == WAIT_METRIC });
        self.profile.summary.events.push(EventTotal { name: name.into(), metric: unique, samples: 0, period: 0 });
        EventId(metrics.len() - 1)
    }

    pub fn has_samples(&self) -> bool {
        self.profile.summary.events.iter().any(|event| event.samples > 0)
    }

    pub fn sample(&mut self, event: EventId, site: SiteId, weight: i128) {
        let total = &mut self.profile.summary.events[event.0];
        (total.samples, total.period) = (total.samples + 1, total.period.saturating_add(weight));
        let amount = weight.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        if total.metric == CPU_METRIC {
            self.infer_running(site, amount.max(0) as u64);
        }
        self.book(Entry { change: Change::Add(Series::of_event(event.0)), site, amount, age: 0 });
    }

    #[inline(always)]
    fn book(&mut self, entry: Entry) {
        if !matches!(entry.change, Change::Add(_)) {
            self.peak.observe(&entry, &self.profile.totals, self.time_ns);
        }
        self.clues.observe(&entry, self.time_ns);
        self.profile.totals.apply(&entry);
        if let Some(history) = &mut self.history {
            history.push(&entry);
        }
    }

    /// Returns the profile without symbols, and what is needed to add them and the findings.
    pub fn finish(mut self) -> Result<(Profile, Tables, Clues, Option<HistoryWriter>)> {
        self.check_limits()?;
        self.end_activities();
        self.note_missed_frees();
        self.name_processes();
        let summary = &mut self.profile.summary;
        summary.duration_ns = summary.duration_ns.max(if summary.clock.is_none() { self.time_ns } else { 0 });
        summary.timed = self.time_ns > 0;
        summary.peak_rss_bytes = self.memory.peak_rss();
        self.profile.at_peak = self.peak.shares(&self.profile.totals);
        crate::query::complete_summary(&mut self.profile, self.peak.time_ns);
        self.clues.sample_bytes = self.memory.sample_bytes;
        Ok((self.profile, self.tables, self.clues, self.history))
    }

    /// As `ps` names them, but without the kernel's cut at 15 bytes where the command line has the rest.
    fn name_processes(&mut self) {
        for thread in self.profile.threads.iter().rev() {
            self.profile.processes[thread.process.0 as usize].name.clone_from(&thread.name);
        }
        for process in &mut self.profile.processes {
            let program = file_name(process.command.split(' ').next().unwrap_or(""));
            if process.name.is_empty() || (process.name.len() == 15 && program.starts_with(&process.name)) {
                process.name = program.into();
            }
        }
    }
}

/// Arguments that are separated by NUL, as a shell would take them. A single one is a path or a title, and stays bare.
pub fn command_line(arguments: &[u8]) -> String {
    let text = String::from_utf8_lossy(arguments);
    if text.contains('\0') { text.split('\0').map(shell_word).collect::<Vec<_>>().join(" ") } else { text.into_owned() }
}
