//! Follows the lines of a file: its headers, the function that it is in, and the call that it describes.

use std::rc::Rc;

use indexmap::IndexMap;
use memtrace_model::diagnostic;
use memtrace_model::metric::Metric;
use memtrace_model::units::{Unit, counted};
use rustc_hash::FxBuildHasher;

use super::costs::{Position, add_costs, parse_costs};
use super::names::Names;
use crate::build::{Builder, EventId};
use crate::error::Result;
use crate::import::importer::JOINED;
use crate::import::lines::{Line, SkippedLines};
use crate::profile::{Call, CallGraph, LocationId, Module, NamedFrame, SiteId, StackId, TRUNCATED, ThreadId};

const MAX_EVENTS: usize = 100;
const UNKNOWN: &str = "???";
const CALL_COUNT: &str = "call_count";

/// A function, and the file that a line of it is in.
#[derive(Clone, Default)]
struct Place {
    object: Rc<str>,
    file: Rc<str>,
    function: Option<Rc<str>>,
}

/// What the lines before a `calls=` say of the callee. What they leave out is as for the caller.
#[derive(Default)]
struct Callee {
    object: Option<Rc<str>>,
    file: Option<Rc<str>>,
    function: Option<Rc<str>>,
}

/// The sums of one part of the file, as stated and as read.
#[derive(Default)]
struct PartSums {
    stated: Option<Vec<i64>>,
    read: Vec<i64>,
}

pub struct Reader<'a> {
    builder: &'a mut Builder,
    thread: ThreadId,
    is_cachegrind: bool,
    /// Only Valgrind's own files are known to end with their sums, and to mean the same by them.
    is_from_valgrind: bool,
    event_names: Vec<String>,
    events: Vec<EventId>,
    position: Position,
    objects: Names,
    files: Names,
    functions: Names,
    place: Place,
    /// The file of the function itself. Inlined code changes only the place's.
    function_file: Rc<str>,
    callee: Callee,
    /// The count of the call whose cost is on the next line.
    call_count: Option<i64>,
    /// By the location of the call and that of the callee: the cost for each event, and then the count.
    calls: IndexMap<(LocationId, LocationId), Vec<i64>, FxBuildHasher>,
    sums: PartSums,
    has_end_mark: bool,
    skipped: SkippedLines,
}

impl<'a> Reader<'a> {
    pub fn new(builder: &'a mut Builder, is_cachegrind: bool) -> Self {
        builder.metadata.declare_summed_events();
        Self {
            thread: builder.add_sole_thread(),
            builder,
            is_cachegrind,
            is_from_valgrind: is_cachegrind,
            event_names: Vec::new(),
            events: Vec::new(),
            position: Position::new("line"),
            objects: Names::default(),
            files: Names::default(),
            functions: Names::default(),
            place: Place::default(),
            function_file: Rc::default(),
            callee: Callee::default(),
            call_count: None,
            calls: IndexMap::default(),
            sums: PartSums::default(),
            has_end_mark: false,
            skipped: SkippedLines::default(),
        }
    }

    /// Returns whether the line held a record.
    pub fn read_line(&mut self, line: &Line) -> Result<bool> {
        let text = String::from_utf8_lossy(line.text);
        let text = text.trim_start();
        let result = if text.starts_with('#') || text.starts_with("====") {
            return Ok(false);
        } else if text.starts_with(|first: char| first.is_ascii_digit() || "+-*".contains(first)) {
            self.read_costs(line, text).map(|()| true)
        } else {
            match text.find([':', '=']).map(|at| (&text[..at], &text[at..=at], text[at + 1..].trim())) {
                Some((key, ":", value)) => self.read_header(line, key, value),
                Some((key, _, value)) => self.read_specification(line, key, value),
                None => Ok(false),
            }
        };
        match result {
            Ok(false) | Err(_) if !line.is_whole => line.diagnose_cut(&mut self.builder.metadata),
            Ok(false) => self.skipped.add(line),
            other => return other,
        }
        Ok(false)
    }

    fn read_header(&mut self, line: &Line, key: &str, value: &str) -> Result<bool> {
        let costs = || parse_costs(value.split_ascii_whitespace(), self.events.len());
        match key {
            // The further parts of one run do not repeat these.
            "version" | "cmd" if self.place.function.is_some() => return Err(line.error(JOINED)),
            "cmd" => self.builder.metadata.set_command(value.into()),
            "creator" => {
                self.is_from_valgrind = value.starts_with("callgrind-");
                self.builder.metadata.add_fact("written by", value);
            }
            "positions" => self.position = Position::new(value),
            "events" => self.declare_events(line, value)?,
            "summary" if self.is_from_valgrind && !self.is_cachegrind => self.sums.stated = costs(),
            "summary" | "totals" if self.is_from_valgrind => self.end_part(line, costs())?,
            "version" | "pid" | "part" | "thread" | "desc" | "event" | "summary" | "totals" => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn declare_events(&mut self, line: &Line, names: &str) -> Result<()> {
        let names: Vec<_> = names.split_ascii_whitespace().map(String::from).collect();
        self.has_end_mark = false;
        if !self.events.is_empty() {
            return if names == self.event_names { Ok(()) } else { Err(line.error(JOINED)) };
        } else if !(1..=MAX_EVENTS).contains(&names.len()) {
            return Err(line.error(format!("there must be 1 to {MAX_EVENTS} events")));
        }
        for name in &names {
            let metric = if name == "Ir" { Metric::Instructions.name() } else { name };
            let unit = if name.ends_with("(bytes)") { Unit::Bytes } else { Unit::Count };
            self.events.push(self.builder.declare_event(name, metric, unit));
        }
        self.event_names = names;
        Ok(())
    }

    /// Checks the lines against their sum. callgrind's `summary:` can be a little more, and is what its tools print.
    fn end_part(&mut self, line: &Line, totals: Option<Vec<i64>>) -> Result<()> {
        let PartSums { stated, mut read } = std::mem::take(&mut self.sums);
        read.resize(self.events.len(), 0);
        if totals.as_ref() != Some(&read) {
            return Err(line.error("the costs above do not add up to this, so the file was changed or is damaged"));
        }
        self.has_end_mark = true;
        let rest = stated.iter().flatten().zip(read).map(|(stated, read)| stated.saturating_sub(read).max(0));
        let rest: Vec<_> = rest.collect();
        if rest.iter().any(|&cost| cost > 0) {
            let marker = self.builder.tables.intern_label("[in no function]");
            self.add_own_costs(marker, &rest);
        }
        Ok(())
    }

    fn read_specification(&mut self, line: &Line, key: &str, value: &str) -> Result<bool> {
        match key {
            "ob" => self.place.object = self.objects.resolve(value, line)?,
            "fl" => {
                self.function_file = self.files.resolve(value, line)?;
                self.place.file = Rc::clone(&self.function_file);
            }
            "fi" | "fe" => self.place.file = self.files.resolve(value, line)?,
            "fn" => {
                self.place.function = Some(self.functions.resolve(value, line)?);
                self.place.file = Rc::clone(&self.function_file);
            }
            "cob" => self.callee.object = Some(self.objects.resolve(value, line)?),
            "cfi" | "cfl" => self.callee.file = Some(self.files.resolve(value, line)?),
            "cfn" => self.callee.function = Some(self.functions.resolve(value, line)?),
            "calls" => {
                let count = value.split_ascii_whitespace().next().and_then(|count| count.parse().ok());
                self.call_count = Some(count.ok_or_else(|| line.error("the number of calls is missing"))?);
            }
            // Jumps cost nothing of their own, but may define names.
            "jfi" => drop(self.files.resolve(value, line)?),
            "jfn" => drop(self.functions.resolve(value, line)?),
            "jump" | "jcnd" => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn read_costs(&mut self, line: &Line, text: &str) -> Result<()> {
        let mut words = text.split_ascii_whitespace();
        let source_line = self.position.advance(&mut words);
        let (source_line, mut costs) = source_line.zip(parse_costs(words, self.events.len())).ok_or_else(|| {
            line.error(format!("a position and up to {} were expected", counted(self.events.len() as u64, "cost")))
        })?;
        let location = intern_place(&self.place, source_line, self.builder);
        let location = location.ok_or_else(|| line.error("no `fn=` says whose cost this is"))?;
        if let Some(count) = self.call_count.take() {
            let callee = Place {
                object: self.callee.object.take().unwrap_or_else(|| Rc::clone(&self.place.object)),
                file: self.callee.file.take().unwrap_or_else(|| Rc::clone(&self.place.file)),
                function: self.callee.function.clone(),
            };
            let callee =
                intern_place(&callee, 0, self.builder).ok_or_else(|| line.error("no `cfn=` says who is called"))?;
            costs.push(count);
            add_costs(self.calls.entry((location, callee)).or_default(), &costs);
        } else {
            add_costs(&mut self.sums.read, &costs);
            self.add_own_costs(location, &costs);
        }
        self.builder.check_limits()
    }

    fn site_of(&mut self, location: LocationId) -> SiteId {
        let root = self.builder.tables.intern_stack(StackId(0), TRUNCATED);
        let stack = self.builder.tables.intern_stack(root, location);
        self.builder.site(self.thread, stack)
    }

    fn add_own_costs(&mut self, location: LocationId, costs: &[i64]) {
        let site = self.site_of(location);
        for (&event, &cost) in self.events.iter().zip(costs).filter(|(_, cost)| **cost != 0) {
            self.builder.add_sample(event, site, cost.into());
        }
    }

    pub fn finish(mut self) {
        let has_costs = self.builder.has_samples();
        let metadata = &mut self.builder.metadata;
        self.skipped.diagnose(diagnostic::SKIPPED_LINES, "of an unknown kind", metadata);
        if (self.is_from_valgrind && !self.has_end_mark) || self.call_count.is_some() {
            metadata.diagnose(diagnostic::TRUNCATED, "the file ends before the sum of its costs, so some are missing");
        } else if self.is_from_valgrind && !self.is_cachegrind && !has_costs {
            let message = "callgrind counted nothing; see that --toggle-collect names a function that ran, and that \
                           the program turned on what --instr-atstart=no or --collect-atstart=no turned off";
            return metadata.diagnose(diagnostic::NOTHING_MEASURED, message);
        }
        if self.calls.is_empty() {
            let message = "the file has the costs of lines and no callers; callgrind records those";
            return metadata.diagnose(diagnostic::NO_CALL_GRAPH, message);
        }
        let count_event = self.builder.declare_event(CALL_COUNT, CALL_COUNT, Unit::Count);
        let mut graph = CallGraph::default();
        for ((caller, callee), costs) in std::mem::take(&mut self.calls) {
            let site = self.site_of(callee);
            self.builder.add_sample(count_event, site, costs[self.events.len()].into());
            let [caller, callee] = [caller, callee].map(|id| self.builder.tables.locations[id.0 as usize].frames[0]);
            graph.calls.push(Call {
                caller: caller.function,
                file: caller.file,
                line: caller.line,
                callee: callee.function,
                costs,
            });
        }
        let mut message = String::from(
            "the file has calls and no stacks: totals, callers and callees are exact, and the flame graph has only own costs",
        );
        if let count @ 1.. = graph.cycles().iter().map(Vec::len).sum::<usize>() {
            message += &format!(". {count} functions call each other in cycles, and their totals may be too high");
        }
        self.builder.metadata.diagnose(diagnostic::CALLS_WITHOUT_STACKS, message);
        self.builder.metadata.contents.call_graph = Some(graph);
    }
}

/// `None` outside any function.
fn intern_place(place: &Place, line: u32, builder: &mut Builder) -> Option<LocationId> {
    let is_known = |name: &&str| !name.is_empty() && *name != UNKNOWN;
    let module =
        Some(&*place.object).filter(is_known).map(|path| Module { is_symbolized: true, ..Module::at(path.as_bytes()) });
    let module = module.map(|module| builder.tables.intern_module(module)).unwrap_or_default();
    let function = Some(place.function.as_deref()?).filter(is_known).unwrap_or("[unknown]");
    Some(builder.tables.intern_location(
        module,
        0,
        [NamedFrame { function, file: Some(&*place.file).filter(is_known), line }],
    ))
}
