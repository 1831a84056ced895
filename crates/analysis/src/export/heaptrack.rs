//! heaptrack's interpreted text, format 3: every allocation and free of the selection, in order.

use std::io::{self, Write};

use memtrace_model::api::Query;
use memtrace_model::names::printable;
use rustc_hash::FxHashMap;

use super::exporter::Exporter;
use crate::history::{Moment, Span};
use crate::ledger::{Change, Entry, Series};
use crate::profile::{HeapDetail, Profile, StackId};
use crate::query::Selection;
use crate::{Error, Result, Trace};

pub const EXPORTER: Exporter = Exporter {
    label: "heaptrack text",
    opens_in: "heaptrack_print, heaptrack_gui",
    extension: "heaptrack.txt",
    media_type: "text/plain; charset=utf-8",
    is_available: |summary| !summary.estimated && summary.heap.as_ref().is_some_and(|heap| heap.allocations.is_some()),
    needs_history: true,
    caveat: |summary| (summary.processes > 1).then_some(ONE_PROCESS),
    ..Exporter::new("heaptrack", write)
};

const ONE_PROCESS: &str =
    "heaptrack's format has one process, so what ended processes leaked adds to its peak; choose one with --process";
const PAGE: i64 = 4096;

struct Writer<'a> {
    out: &'a mut dyn Write,
    profile: &'a Profile,
    strings: FxHashMap<&'a str, usize>,
    /// heaptrack's numbers for our locations and stacks; 0 until they are written.
    addresses: (Vec<usize>, usize),
    stacks: (Vec<usize>, usize),
    /// By stack and size: the number, and how many are live.
    infos: FxHashMap<(StackId, i64), (usize, u64)>,
    modules: &'a [String],
}

impl<'a> Writer<'a> {
    fn string(&mut self, text: &'a str) -> io::Result<usize> {
        let next = self.strings.len();
        let number = *self.strings.entry(text).or_insert(next);
        if number == next {
            writeln!(self.out, "s {:x} {}", printable(text).len(), printable(text))?;
        }
        Ok(number)
    }

    fn address(&mut self, id: usize) -> io::Result<usize> {
        if self.addresses.0[id] == 0 {
            let (profile, location) = (self.profile, &self.profile.locations[id]);
            let mut line =
                format!("i {:x} {:x}", location.address, self.string(&self.modules[location.module.0 as usize])?);
            for frame in location.frames.iter().rev() {
                let function = self.string(&profile.functions[frame.function as usize].name)?;
                line +=
                    &format!(" {function:x} {:x} {:x}", self.string(&profile.files[frame.file as usize])?, frame.line);
            }
            writeln!(self.out, "{line}")?;
            self.addresses.1 += 1;
            self.addresses.0[id] = self.addresses.1;
        }
        Ok(self.addresses.0[id])
    }

    fn stack(&mut self, id: StackId) -> io::Result<usize> {
        let ancestry =
            std::iter::successors(Some(id.0 as usize), |&id| Some(self.profile.stacks[id].parent.0 as usize));
        let unwritten: Vec<_> = ancestry.take_while(|&id| id != 0 && self.stacks.0[id] == 0).collect();
        for id in unwritten.into_iter().rev() {
            let stack = self.profile.stacks[id];
            let address = self.address(stack.location.0 as usize)?;
            writeln!(self.out, "t {address:x} {:x}", self.stacks.0[stack.parent.0 as usize])?;
            self.stacks.1 += 1;
            self.stacks.0[id] = self.stacks.1;
        }
        Ok(self.stacks.0[id.0 as usize])
    }

    fn event(&mut self, entry: &Entry) -> io::Result<()> {
        let key = (self.profile.sites[entry.site.0 as usize].stack, entry.amount);
        if entry.change == Change::Alloc && !self.infos.contains_key(&key) {
            let stack = self.stack(key.0)?;
            writeln!(self.out, "a {:x} {stack:x}", entry.amount)?;
            self.infos.insert(key, (self.infos.len() + 1, 0));
        }
        match self.infos.get_mut(&key) {
            Some((number, live)) if entry.change == Change::Alloc => {
                *live += 1;
                writeln!(self.out, "+ {number:x}")
            }
            Some((number, live @ 1..)) => {
                *live -= 1;
                writeln!(self.out, "- {number:x}")
            }
            _ => Ok(()),
        }
    }
}

fn write(trace: &Trace, query: &Query, out: &mut dyn Write) -> Result<()> {
    let (profile, selection) = (&trace.profile, Selection::focused(trace, query)?);
    if profile.contents.heap < HeapDetail::Events {
        return Err(Error::Query(
            "this trace has no single allocations, which heaptrack's format is made of; try pprof".into(),
        ));
    }
    if profile.summary.estimated {
        return Err(Error::Query(
            "heaptrack's format cannot weigh the samples that this trace holds; try pprof".into(),
        ));
    }
    writeln!(out, "v 10400 3\nX {}\nI {PAGE:x} 0", printable(&trace.title()))?;
    if selection.has_start() {
        writeln!(out, "A")?;
    }
    // heaptrack_print counts any free of number 0 that follows another free as temporary, so that one stays unused.
    writeln!(out, "a 0 0")?;

    let modules: Vec<_> = profile.modules.iter().map(|module| module.path.to_string_lossy().into_owned()).collect();
    let (addresses, stacks) = ((vec![0; profile.locations.len()], 0), (vec![0; profile.stacks.len()], 0));
    let strings = FxHashMap::from_iter([("", 0)]);
    let mut writer =
        Writer { out, profile, strings, addresses, stacks, infos: FxHashMap::default(), modules: &modules };
    let mut gauges = Span::starting(Moment::default(), trace.gauges_at_start(&selection)?);
    let (mut written_ms, mut result) = (0, Ok(()));
    let mut take = |before: Moment, entry: Entry| {
        let milliseconds = (before.time_ns - selection.from_ns) / 1_000_000;
        if std::mem::replace(&mut written_ms, milliseconds) != milliseconds {
            writeln!(writer.out, "c {milliseconds:x}")?;
        }
        match entry.change {
            Change::Alloc => writer.event(&entry),
            Change::Free | Change::FreeTemporary if before.tick - entry.age >= selection.start.tick => {
                writer.event(&entry)
            }
            Change::Add(series) if Series::RSS[..4].contains(&series) && !selection.splits_processes => {
                gauges.include(before, &entry);
                writeln!(writer.out, "R {:x}", gauges.end.program_rss().max(0) / PAGE)
            }
            _ => Ok(()),
        }
    };
    trace.history()?.replay(selection.positions(), |before, entry| {
        if result.is_ok() && selection.has_site(entry.site.0 as usize) {
            result = take(before, entry);
        }
    })?;
    result?;
    writeln!(writer.out, "c {:x}\n", (selection.to_ns - selection.from_ns) / 1_000_000)?;
    Ok(writeln!(writer.out, "# strings: {}\n# ips: {}", writer.strings.len() - 1, writer.addresses.1)?)
}
