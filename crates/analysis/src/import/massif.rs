//! Valgrind's massif: snapshots of the heap, some with a tree that leads from allocation sites to their callers.

use std::collections::BTreeMap;

use memtrace_model::diagnostic;
use memtrace_model::summary::Clock;
use memtrace_model::units;

use super::importer::Importer;
use super::input::Source;
use super::lines::{self, Line, Skipped};
use crate::build::Builder;
use crate::error::{Error, Result};
use crate::profile::{HeapDetail, LocationId, Module, NamedFrame, SiteId, StackId, ThreadId};
use crate::symbolize::SymbolSource;

pub const IMPORTER: Importer = Importer { name: "massif", recognises, read };

/// Valgrind's own limit for `--depth`, several times over.
const DEEPEST_TREE: usize = 2000;

fn recognises(head: &[u8]) -> bool {
    let starts = |prefix: &'static [u8]| move |line: &[u8]| line.starts_with(prefix);
    lines::of_head(head).find(|line| !line.starts_with(b"#")).is_some_and(starts(b"desc:"))
        && lines::of_head(head).take(20).any(starts(b"cmd:"))
}

/// A node whose children are still being read.
struct Open {
    location: Option<LocationId>,
    children_left: u64,
    /// Its bytes less those of the children so far.
    own_bytes: i64,
}

#[derive(Default)]
struct Snapshot {
    time: u64,
    bytes: i64,
    by_site: BTreeMap<u32, i64>,
    open: Vec<Open>,
    expects_root: bool,
}

struct Reader<'a> {
    builder: &'a mut Builder,
    thread: ThreadId,
    /// `None` is milliseconds.
    clock: Option<Clock>,
    current: Option<Snapshot>,
    live: BTreeMap<u32, i64>,
    /// Bytes and time of the largest snapshot, and of the largest with a tree.
    largest: [Option<(i64, u64)>; 2],
    skipped: Skipped,
}

fn read(source: &mut Source, builder: &mut Builder, _: &mut dyn SymbolSource) -> Result<()> {
    let thread = builder.add_sole_thread();
    let (live, largest, skipped) = Default::default();
    let mut reader = Reader { builder, thread, clock: None, current: None, live, largest, skipped };
    let mut is_cut = false;
    lines::for_each(source, |line| match reader.take(line) {
        Err(_) if !line.is_whole => Ok(std::mem::replace(&mut is_cut, true)),
        other => other,
    })?;
    reader.finish(is_cut);
    Ok(())
}

fn number(line: &Line, text: &str) -> Result<u64> {
    text.trim()
        .parse()
        .ok()
        .filter(|&value| value < 1 << 60)
        .ok_or_else(|| line.error("a number is missing or too large"))
}

impl Reader<'_> {
    fn take(&mut self, line: &Line) -> Result<bool> {
        let text = String::from_utf8_lossy(line.text);
        let text = text.trim_start();
        if text.starts_with('#') {
            return Ok(false);
        }
        if self.current.as_ref().is_some_and(|snapshot| snapshot.expects_root || !snapshot.open.is_empty()) {
            return self.take_node(line, text).map(|()| true);
        }
        let (key, value) = text.split_once([':', '=']).map_or((text, ""), |(key, value)| (key, value.trim()));
        match (key, &mut self.current) {
            ("desc", _) => self.builder.metadata.add_fact("options", if value == "(none)" { "" } else { value }),
            ("cmd", _) => self.builder.metadata.set_command(value.into()),
            ("time_unit", _) => {
                let clock = |name: &str| Some(Clock { name: name.into(), suffix: value.into(), length: 0 });
                self.clock = match value {
                    "ms" => None,
                    "i" => clock("instructions"),
                    "B" => clock("bytes allocated and freed"),
                    _ => return Err(line.error("the time unit is not i, ms or B")),
                };
            }
            ("snapshot", None) => self.current = Some(Snapshot::default()),
            ("snapshot", Some(_)) => return Err(line.error("the previous snapshot has no heap_tree line")),
            ("time", Some(snapshot)) => snapshot.time = number(line, value)?,
            ("mem_heap_B", Some(snapshot)) => snapshot.bytes = number(line, value)? as i64,
            ("mem_heap_extra_B" | "mem_stacks_B", Some(_)) => {}
            ("heap_tree", Some(_)) if value == "empty" => self.commit(false),
            ("heap_tree", Some(snapshot)) => snapshot.expects_root = true,
            _ if !line.is_whole => return Err(line.error("it is cut")),
            _ => {
                self.skipped.add(line);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `n2: 1200 0x4005D4: parse (main.c:12)`
    fn take_node(&mut self, line: &Line, text: &str) -> Result<()> {
        let malformed = || line.error("a node of the heap tree, such as `n1: 100 0x1234: f`, was expected");
        let (children, rest) = text.strip_prefix('n').and_then(|rest| rest.split_once(": ")).ok_or_else(malformed)?;
        let (bytes, label) = rest.split_once(' ').unwrap_or((rest, ""));
        let (children_left, bytes) = (number(line, children)?, number(line, bytes)? as i64);
        let mut snapshot = self.current.take().ok_or_else(malformed)?;

        let location = (!std::mem::take(&mut snapshot.expects_root)).then(|| self.location(label));
        if let Some(parent) = snapshot.open.last_mut() {
            (parent.children_left, parent.own_bytes) = (parent.children_left - 1, parent.own_bytes - bytes);
        }
        let own_bytes = if location.is_some() { bytes } else { snapshot.bytes };
        if snapshot.open.last().is_some_and(|parent| parent.own_bytes < 0) {
            return Err(line.error("the node has more bytes than its parent has left"));
        }
        if snapshot.open.len() >= DEEPEST_TREE {
            return Err(line.error(format!("the tree is over {DEEPEST_TREE} deep")));
        }
        snapshot.open.push(Open { location, children_left, own_bytes });
        while let Some(done) = snapshot.open.last().filter(|node| node.children_left == 0) {
            if done.own_bytes > 0 {
                let path = snapshot.open.iter().rev().filter_map(|node| node.location);
                let stack =
                    path.fold(StackId(0), |parent, location| self.builder.tables.intern_stack(parent, location));
                *snapshot.by_site.entry(self.builder.site(self.thread, stack).0).or_default() += done.own_bytes;
            }
            snapshot.open.pop();
        }
        let is_done = snapshot.open.is_empty();
        self.current = Some(snapshot);
        if is_done {
            self.commit(true);
        }
        self.builder.check_limits().map_err(|error: Error| line.error(error))
    }

    fn location(&mut self, label: &str) -> LocationId {
        let tables = &mut self.builder.tables;
        let code = label.strip_prefix("0x").and_then(|rest| rest.split_once(':'));
        let Some((Ok(address), rest)) = code.map(|(address, rest)| (u64::from_str_radix(address, 16), rest.trim()))
        else {
            let name = if label.contains("below massif's threshold") { "[below massif's threshold]" } else { label };
            return tables.intern_label(name);
        };
        let (function, place) = rest.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (")).unwrap_or((rest, ""));
        let source = place.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
        let path = place.strip_prefix("in ").or(place.strip_prefix("within "));
        let module = path
            .map(|path| tables.intern_module(Module { path: path.into(), is_symbolized: true, ..Module::default() }));
        let function = if source.is_some() || path.is_some() { function } else { rest };
        let frame = NamedFrame { function, file: source.map(|it| it.0), line: source.map_or(0, |it| it.1) };
        tables.intern_location(module.unwrap_or_default(), address, (function != "???").then_some(frame))
    }

    fn commit(&mut self, has_tree: bool) {
        let Some(Snapshot { time, bytes, mut by_site, .. }) = self.current.take() else { return };
        self.builder.metadata.contents.heap = HeapDetail::Snapshots;
        if !has_tree {
            let marker = self.builder.tables.intern_label("[snapshot without stacks]");
            let stack = self.builder.tables.intern_stack(StackId(0), marker);
            by_site.insert(self.builder.site(self.thread, stack).0, bytes);
        }
        let time = if self.clock.is_some() { time } else { time.saturating_mul(1_000_000) };
        for largest in &mut self.largest[..1 + usize::from(has_tree)] {
            *largest = largest.filter(|(most, _)| *most >= bytes).or(Some((bytes, time)));
        }
        self.builder.advance_to(time);
        let mut changes = by_site.clone();
        std::mem::replace(&mut self.live, by_site)
            .into_iter()
            .for_each(|(site, before)| *changes.entry(site).or_default() -= before);
        let mut changes: Vec<_> = changes.into_iter().filter(|(_, change)| *change != 0).collect();
        changes.sort_by_key(|(_, change)| *change);
        changes.into_iter().for_each(|(site, change)| self.builder.costs.record_live_change(SiteId(site), change));
    }

    fn finish(self, is_cut: bool) {
        if is_cut || self.current.is_some() || self.largest[0].is_none() {
            self.builder.metadata.diagnose(diagnostic::TRUNCATED, "the file ends before its last snapshot does");
        }
        if let [Some((most, _)), Some((bytes, time))] = self.largest
            && bytes < most
        {
            let at = self
                .clock
                .as_ref()
                .map_or_else(|| format!("{}ms", time / 1_000_000), |it| format!("{time}{}", it.suffix));
            let size = units::bytes(bytes as u64);
            let message =
                format!("the largest snapshot has no stacks; for one of {size} that has, see live_bytes up to {at}");
            self.builder.metadata.diagnose(diagnostic::PEAK_WITHOUT_STACKS, message);
        }
        self.builder
            .metadata
            .diagnose(diagnostic::SNAPSHOTS, "massif keeps only snapshots, so the true peak may be higher");
        self.skipped
            .message("of an unknown kind")
            .into_iter()
            .for_each(|it| self.builder.metadata.diagnose(diagnostic::SKIPPED_LINES, it));
        self.clock.into_iter().for_each(|clock| self.builder.metadata.set_clock(&clock.name, &clock.suffix));
    }
}
