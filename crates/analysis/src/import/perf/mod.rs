//! perf.data, as a file or from a pipe, in either byte order.

mod attribute;
mod auxtrace;
mod bytes;
mod header;
mod machine;
mod order;
mod records;
mod stacks;
mod unwinder;

use memtrace_model::diagnostic;
use memtrace_model::units::{Unit, count, counted};
use rustc_hash::FxHashMap;

use super::{Importer, Source};
use crate::builder::{Builder, EventId};
use crate::{Result, SymbolSource, flow};
use attribute::has;
use auxtrace::Auxtrace;
use bytes::Bytes;
use header::Header;
use machine::Machine;
use order::Order;
use records::{End, Record, damaged, kind};
use stacks::Stacks;

const BIG_ENDIAN_MAGIC: &[u8] = b"2ELIFREP";
const MAGICS: [&[u8]; 3] = [b"PERFILE2", BIG_ENDIAN_MAGIC, b"PERFFILE"];
/// These samples were dropped on purpose, by a BPF filter.
const MISC_IS_FILTERED: u16 = 1 << 15;

const TOO_SHORT: &str = "it is too short for its fields";

pub const IMPORTER: Importer =
    Importer { name: "perf", recognises: |head| MAGICS.iter().any(|it| head.starts_with(it)), read };

struct Reader<'a> {
    file: Bytes<'a>,
    builder: &'a mut Builder,
    files: &'a mut dyn SymbolSource,
    header: Header,
    order: Order<'a>,
    machine: Machine,
    stacks: Stacks,
    /// By attribute. They are declared as late as possible, since a pipe names them after it lists them.
    events: Vec<EventId>,
    /// For leader sampling: the last count by id and, where threads count apart, thread.
    counts: FxHashMap<(u64, u32), u64>,
    first_time: Option<u64>,
    /// From LOST and from LOST_SAMPLES records. Recent perf reports the same loss in both.
    lost: [u64; 2],
    unattributed: u64,
    auxtrace: Option<Auxtrace>,
}

fn read(source: &mut Source, builder: &mut Builder, files: &mut dyn SymbolSource) -> Result<()> {
    let map = source.map()?;
    let file = Bytes { rest: &map, is_big_endian: map.starts_with(BIG_ENDIAN_MAGIC) };
    let (header, data) = Header::read(file, builder)?;
    builder.contents().has_threads = true;
    let (order, machine, stacks, events, counts, lost) = Default::default();
    let mut reader = Reader {
        file,
        builder,
        files,
        header,
        order,
        machine,
        stacks,
        events,
        counts,
        first_time: None,
        lost,
        unattributed: 0,
        auxtrace: None,
    };
    let end = records::for_each(file, &data, |record| {
        source.set_progress(record.offset);
        reader.take(record)
    })?;
    reader.finish(end)
}

impl<'a> Reader<'a> {
    fn take(&mut self, record: Record<'a>) -> Result<()> {
        let mut body = self.file.over(&record.body);
        let is_about_flow = [kind::AUX, kind::ITRACE_START, kind::SWITCH, kind::SWITCH_CPU_WIDE].contains(&record.kind);
        match record.kind {
            _ if is_about_flow && self.auxtrace.is_none() => {}
            _ if is_about_flow
                || [kind::SAMPLE, kind::MMAP, kind::MMAP2, kind::COMM, kind::FORK].contains(&record.kind) =>
            {
                let is_sample = record.kind == kind::SAMPLE;
                let attribute = self.header.attribute_of(body, is_sample).map(|index| &self.header.attributes[index]);
                let due = match attribute.and_then(|attribute| attribute.time_in(body, is_sample)) {
                    Some(time) if time != 0 && time != u64::MAX => self.order.push(time, record),
                    // What perf read from /proc at the start has no time, and precedes all else.
                    _ => vec![(0, record)],
                };
                return self.apply(due);
            }
            kind::FINISHED_ROUND => {
                let due = self.order.end_round();
                return self.apply(due);
            }
            kind::ATTR => {
                let size = body.at(4).and_then(|mut field| field.u32()).map(|size| if size == 0 { 64 } else { size });
                let attribute = size.and_then(|size| body.take(size.into()));
                self.header.add_attribute(
                    attribute.ok_or_else(|| damaged(record.offset, "its event is longer than itself"))?,
                    body,
                )?;
            }
            kind::FEATURE => _ = body.u64().map(|feature| self.header.take_feature(feature, body, self.builder)),
            kind::EVENT_TYPE => _ = self.header.take_event_type(body),
            kind::EVENT_UPDATE => _ = self.header.take_event_update(body),
            kind::BUILD_ID => _ = self.header.take_build_id(record.misc, body),
            kind::LOST => self.lost[0] = self.lost[0].saturating_add(body.words().nth(1).unwrap_or(0)),
            kind::LOST_SAMPLES if record.misc & MISC_IS_FILTERED == 0 => {
                self.lost[1] = self.lost[1].saturating_add(body.u64().unwrap_or(0))
            }
            kind::THROTTLE => self.builder.diagnose(
                diagnostic::THROTTLED_IMPORT,
                "the kernel paused sampling at times; record at a lower rate with -F",
            ),
            kind::AUXTRACE_INFO => self.auxtrace = Auxtrace::new(body),
            kind::AUXTRACE => match &mut self.auxtrace {
                Some(auxtrace) => auxtrace.take_packets(body).ok_or_else(|| damaged(record.offset, TOO_SHORT))?,
                None => self
                    .builder
                    .diagnose(diagnostic::HARDWARE_TRACE, "the file's hardware trace is not Intel PT, and is left out"),
            },
            _ => {}
        }
        Ok(())
    }

    fn apply(&mut self, due: Vec<(u64, Record)>) -> Result<()> {
        for (time, Record { offset, kind, misc, body }) in due {
            let body = self.file.over(&body);
            let parsed = match kind {
                kind::SAMPLE => self.take_sample(time, misc, body),
                kind::COMM => self.machine.take_name(misc, body, self.builder),
                kind::FORK => self.machine.take_fork(body),
                kind::MMAP | kind::MMAP2 => {
                    self.machine.take_mapping(kind == kind::MMAP2, misc, body, &self.header, self.builder)
                }
                _ => Some(()),
            };
            parsed.ok_or_else(|| damaged(offset, TOO_SHORT))?;
            if let Some(auxtrace) = &mut self.auxtrace {
                // Flow may begin before the first sample.
                self.first_time = self.first_time.or(Some(time).filter(|&time| time != 0));
                auxtrace.take_sideband(time, (kind, misc, body), &self.header, &mut self.machine, self.builder);
            }
            self.builder.check_limits()?;
        }
        Ok(())
    }

    fn declare_events(&mut self) {
        for attribute in &self.header.attributes[self.events.len()..] {
            let name = attribute.name();
            let (metric, unit) =
                if attribute.is_clock() { ("cpu_ns", Unit::Nanoseconds) } else { (&*name, Unit::Count) };
            self.events.push(self.builder.event(&name, metric, unit));
        }
    }

    fn take_sample(&mut self, time: u64, misc: u16, body: Bytes) -> Option<()> {
        let Some(index) = self.header.attribute_of(body, true) else {
            self.unattributed += 1;
            return Some(());
        };
        self.declare_events();
        let attribute = &self.header.attributes[index];
        let sample = attribute.parse_sample(body)?;
        if time != 0 {
            self.builder.advance_to(time.saturating_sub(*self.first_time.get_or_insert(time)));
        }
        let unwinds = self.header.architecture.as_deref().is_none_or(|name| name == "x86_64");
        let thread = self.machine.thread(sample.pid, sample.tid, self.builder);
        let stack = self.stacks.of(&sample, misc, unwinds, &mut self.machine, self.builder, self.files);
        let site = self.builder.site(thread, stack);

        if sample.counters.is_empty() {
            self.builder.sample(self.events[index], site, sample.period.into());
        }
        // As in perf, each member that has advanced gets a sample of its own.
        for (id, value) in sample.counters {
            let before =
                self.counts.insert((id, if attribute.is_inherited() { sample.tid } else { 0 }), value).unwrap_or(0);
            let member = self.header.by_id.get(&id).copied().or((self.events.len() == 1).then_some(0));
            match (member, value.checked_sub(before).unwrap_or(value)) {
                (_, 0) => {}
                (Some(member), period) => self.builder.sample(self.events[member], site, period.into()),
                (None, _) => self.unattributed += 1,
            }
        }
        Some(())
    }

    fn finish(mut self, end: End) -> Result<()> {
        let due = self.order.finish();
        self.apply(due)?;
        self.declare_events();
        let builder = self.builder;
        match end {
            End::Whole if self.events.is_empty() => {
                builder.diagnose(diagnostic::TRUNCATED, "the file ends before it lists its events")
            }
            End::Whole => {}
            End::Cut(offset) => {
                builder.diagnose(diagnostic::TRUNCATED, format!("the record at byte {offset} is cut off"))
            }
            End::Text(offset) => builder.diagnose(
                diagnostic::TRAILING_TEXT,
                format!("perf's own messages follow the records, at byte {offset}"),
            ),
        }
        if let lost @ 1.. = self.lost[0].max(self.lost[1]) {
            builder.diagnose(
                diagnostic::LOST_EVENTS,
                format!("perf lost {}; record with a larger buffer (-m) or a lower rate (-F)", counted(lost, "record")),
            );
        }
        if self.unattributed > 0 {
            builder.diagnose(
                diagnostic::LOST_EVENTS,
                format!("left out {} of no listed event", counted(self.unattributed, "sample")),
            );
        }
        if builder.has_samples() && !self.header.attributes.iter().any(|it| it.has(has::CALLCHAIN | has::STACK_USER)) {
            builder
                .diagnose(diagnostic::NO_CALL_GRAPH, "samples have no callers; record with -g or --call-graph dwarf");
        }
        // A few always fail: in the vdso, or while the program is being loaded.
        let (failed, all) = self.stacks.unwound;
        if failed * 20 > all {
            let causes = "a binary is missing, the copy was too small (try --call-graph dwarf,65528), or the machine was no x86-64";
            builder.diagnose(
                diagnostic::TRUNCATED_STACKS,
                format!("{} of {} stack copies lead to no root: {causes}", count(failed), count(all)),
            );
        }
        let Some(auxtrace) = self.auxtrace else { return Ok(()) };
        let capture = auxtrace.finish(self.first_time.unwrap_or(0), &self.header, &mut self.machine, builder);
        flow::book(capture, builder, self.files)
    }
}
