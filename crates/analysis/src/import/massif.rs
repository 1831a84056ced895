//! Valgrind's massif: snapshots of the heap, some with a tree that leads from allocation sites to their callers.
//!
//! The tree is upside down, so a node's stack is the path from it up to the root. What a node's children do not
//! explain is its stack's own bytes.

use memtrace_model::diagnostic;
use memtrace_model::metric::Metric;
use memtrace_model::units;

use super::importer::{Importer, JOINED};
use super::input::Source;
use super::lines::{self, Line, SkippedLines};
use super::live_bytes::{LiveBytes, MAX_FIGURE};
use super::valgrind_frames::intern_frame_label;
use super::valgrind_heap::diagnose_empty_heap;
use crate::build::Builder;
use crate::error::Result;
use crate::profile::{CodeTables, HeapDetail, LocationId, StackId, ThreadId};
use crate::symbolize::SymbolSource;

pub const IMPORTER: Importer = Importer { name: "massif", recognises, read };

/// Valgrind's own limit for `--depth`, several times over.
const MAX_TREE_DEPTH: usize = 2000;

fn recognises(head: &[u8]) -> bool {
    let first_line = lines::of_head(head).find(|line| !line.starts_with(b"#"));
    first_line.is_some_and(|line| line.starts_with(b"desc:"))
        && lines::of_head(head).take(20).any(|line| line.starts_with(b"time_unit:") || line.starts_with(b"snapshot="))
}

fn read(source: &mut Source, builder: &mut Builder, _: &mut dyn SymbolSource) -> Result<()> {
    let mut reader = Reader {
        thread: builder.add_sole_thread(),
        builder,
        counter: None,
        snapshot: None,
        live: LiveBytes::default(),
        largest: None,
        largest_with_tree: None,
        skipped: SkippedLines::default(),
    };
    let mut is_cut = false;
    lines::for_each(source, |line| match reader.read_line(line) {
        Err(_) if !line.is_whole => {
            is_cut = true;
            Ok(false)
        }
        result => result,
    })?;
    reader.finish(is_cut);
    Ok(())
}

/// What a file's times count, if they are no milliseconds.
#[derive(Clone, Copy)]
struct Counter {
    name: &'static str,
    suffix: &'static str,
}

/// A node whose children are still being read.
struct OpenNode {
    /// `None` for the root, which stands for the allocation functions.
    location: Option<LocationId>,
    children_left: u64,
    /// Its bytes less those of the children so far.
    own_bytes: i64,
}

/// The snapshot that is being read.
#[derive(Default)]
struct Snapshot {
    time: u64,
    bytes: i64,
    by_site: LiveBytes,
    /// The path from the root to the last node.
    open_nodes: Vec<OpenNode>,
    expects_root: bool,
}

/// A finished snapshot's size, and its time on the trace's clock.
#[derive(Clone, Copy)]
struct HeapSize {
    bytes: i64,
    time: u64,
}

impl HeapSize {
    /// Of equal ones, the first stays.
    fn keep_if_larger(self, largest: &mut Option<Self>) {
        if largest.is_none_or(|largest| largest.bytes < self.bytes) {
            *largest = Some(self);
        }
    }
}

struct Reader<'a> {
    builder: &'a mut Builder,
    thread: ThreadId,
    counter: Option<Counter>,
    snapshot: Option<Snapshot>,
    /// The last finished snapshot.
    live: LiveBytes,
    largest: Option<HeapSize>,
    largest_with_tree: Option<HeapSize>,
    skipped: SkippedLines,
}

impl Reader<'_> {
    /// Returns whether the line held a record.
    fn read_line(&mut self, line: &Line) -> Result<bool> {
        let text = String::from_utf8_lossy(line.text);
        let text = text.trim_start();
        if text.starts_with('#') {
            return Ok(false);
        }
        if self.snapshot.as_ref().is_some_and(|snapshot| snapshot.expects_root || !snapshot.open_nodes.is_empty()) {
            self.read_node(line, text)?;
            return Ok(true);
        }
        let (key, value) = text.split_once([':', '=']).map_or((text, ""), |(key, value)| (key, value.trim()));
        match (key, &mut self.snapshot) {
            ("desc", _) if self.largest.is_some() => return Err(line.error(JOINED)),
            ("desc", _) => self.builder.metadata.add_fact("options", if value == "(none)" { "" } else { value }),
            ("cmd", _) => self.builder.metadata.set_command(value.into()),
            ("time_unit", _) => {
                self.counter = match value {
                    "ms" => None,
                    "i" => Some(Counter { name: "instructions", suffix: "i" }),
                    "B" => Some(Counter { name: "bytes allocated and freed", suffix: "B" }),
                    _ => return Err(line.error("the time unit is not i, ms or B")),
                };
            }
            ("snapshot", None) => self.snapshot = Some(Snapshot::default()),
            ("snapshot", Some(_)) => return Err(line.error("the previous snapshot has no heap_tree line")),
            ("time", Some(snapshot)) => snapshot.time = parse_number(line, value)?,
            ("mem_heap_B", Some(snapshot)) => snapshot.bytes = parse_number(line, value)? as i64,
            ("mem_heap_extra_B" | "mem_stacks_B", Some(_)) => {}
            ("heap_tree", Some(_)) if value == "empty" => self.record_snapshot(false),
            ("heap_tree", Some(snapshot)) => snapshot.expects_root = true,
            _ if !line.is_whole => return Err(line.error("it is cut")),
            _ => {
                self.skipped.add(line);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Reads a node such as `n2: 1200 0x4005D4: parse (main.c:12)`, which has 2 children and 1200 bytes.
    fn read_node(&mut self, line: &Line, text: &str) -> Result<()> {
        let malformed = || line.error("a node of the heap tree, such as `n1: 100 0x1234: f`, was expected");
        let (children, rest) = text.strip_prefix('n').and_then(|rest| rest.split_once(": ")).ok_or_else(malformed)?;
        let (bytes, label) = rest.split_once(' ').unwrap_or((rest, ""));
        let children_left = parse_number(line, children)?;
        let bytes = parse_number(line, bytes)? as i64;
        let snapshot = self.snapshot.as_mut().ok_or_else(malformed)?;

        let node = if std::mem::take(&mut snapshot.expects_root) {
            OpenNode { location: None, children_left, own_bytes: snapshot.bytes }
        } else {
            OpenNode {
                location: Some(intern_node_label(label, &mut self.builder.tables)),
                children_left,
                own_bytes: bytes,
            }
        };
        if let Some(parent) = snapshot.open_nodes.last_mut() {
            parent.children_left -= 1;
            parent.own_bytes -= bytes;
            if parent.own_bytes < 0 {
                return Err(line.error("the node has more bytes than its parent has left"));
            }
        }
        if snapshot.open_nodes.len() >= MAX_TREE_DEPTH {
            return Err(line.error(format!("the tree is over {MAX_TREE_DEPTH} deep")));
        }
        snapshot.open_nodes.push(node);

        while let Some(finished) = snapshot.open_nodes.last().filter(|node| node.children_left == 0) {
            if finished.own_bytes > 0 {
                let path = snapshot.open_nodes.iter().rev().filter_map(|node| node.location);
                let stack =
                    path.fold(StackId(0), |parent, location| self.builder.tables.intern_stack(parent, location));
                snapshot.by_site.add(self.builder.site(self.thread, stack), finished.own_bytes);
            }
            snapshot.open_nodes.pop();
        }
        if snapshot.open_nodes.is_empty() {
            self.record_snapshot(true);
        }
        self.builder.check_limits().map_err(|error| line.error(error))
    }

    fn record_snapshot(&mut self, has_tree: bool) {
        let Some(Snapshot { time, bytes, mut by_site, .. }) = self.snapshot.take() else { return };
        self.builder.metadata.contents.heap = HeapDetail::Snapshots;
        let time = if self.counter.is_some() { time } else { time.saturating_mul(1_000_000) };
        let size = HeapSize { bytes, time };
        size.keep_if_larger(&mut self.largest);
        if has_tree {
            size.keep_if_larger(&mut self.largest_with_tree);
        } else {
            let marker = self.builder.tables.intern_label("[snapshot without stacks]");
            let stack = self.builder.tables.intern_stack(StackId(0), marker);
            by_site.add(self.builder.site(self.thread, stack), bytes);
        }
        self.builder.advance_to(time);
        self.live.move_to(by_site, self.builder);
    }

    fn finish(self, is_cut: bool) {
        let metadata = &mut self.builder.metadata;
        if is_cut || self.snapshot.is_some() || self.largest.is_none() {
            metadata.diagnose(diagnostic::TRUNCATED, "the file ends before its last snapshot does");
        } else if self.largest.is_some_and(|largest| largest.bytes == 0) {
            diagnose_empty_heap(metadata);
        }
        if let (Some(largest), Some(with_tree)) = (self.largest, self.largest_with_tree)
            && with_tree.bytes < largest.bytes
        {
            let time = match self.counter {
                Some(counter) => format!("{}{}", with_tree.time, counter.suffix),
                None => format!("{}ms", with_tree.time / 1_000_000),
            };
            let size = units::bytes(with_tree.bytes as u64);
            let metric = Metric::LiveBytes.name();
            let message =
                format!("the largest snapshot has no stacks; for one of {size} that has, see {metric} up to {time}");
            metadata.diagnose(diagnostic::PEAK_WITHOUT_STACKS, message);
        }
        metadata.diagnose(diagnostic::SNAPSHOTS, "massif keeps only snapshots, so the true peak may be higher");
        self.skipped.diagnose(diagnostic::SKIPPED_LINES, "of an unknown kind", metadata);
        if let Some(counter) = self.counter {
            metadata.set_clock(counter.name, counter.suffix);
        }
    }
}

fn parse_number(line: &Line, text: &str) -> Result<u64> {
    let number = text.trim().parse().ok().filter(|&number| number <= MAX_FIGURE);
    number.ok_or_else(|| line.error("a number is missing or too large"))
}

fn intern_node_label(label: &str, tables: &mut CodeTables) -> LocationId {
    let is_below_threshold = !label.starts_with("0x") && label.contains("below massif's threshold");
    intern_frame_label(if is_below_threshold { "[below massif's threshold]" } else { label }, tables)
}
