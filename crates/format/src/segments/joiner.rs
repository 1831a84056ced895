//! Turns the events of several segments into those of one trace.
//!
//! A segment that directly follows the last one begins with what is known already, and that is dropped. After a missing
//! segment or a restart, the processes so far are ended, and the segment brings its own. If the recording is the same, a
//! `Continues` comes before those ends, to tell them from real ones.

use rustc_hash::FxHashMap;

use crate::decoder::Event;
use crate::error::Malformed;
use crate::ids::{LocationId, ModuleId, ProcessId, StackId, ThreadId};
use crate::record::{ProcessEnding, Record, SegmentHeader};

/// The clock may have been set back by this much between two recordings.
const MAX_OVERLAP_US: u64 = 1_000_000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum JoinError {
    #[error("a record is malformed or names something undefined")]
    Malformed,
    #[error("it has several recordings, and only the segments of --continuous can be joined; open each file alone")]
    NotSegment,
    #[error("its segments overlap or are out of order, as when several recorders share a folder; open those of one")]
    Overlap,
    #[error("its segments were recorded with different options; open those of one recording")]
    DifferentOptions,
}

impl From<Malformed> for JoinError {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

/// The joined trace's ids, by those of the segment that is being read.
struct Ids {
    modules: Vec<ModuleId>,
    locations: Vec<LocationId>,
    stacks: Vec<StackId>,
    processes: Vec<ProcessId>,
    threads: Vec<ThreadId>,
}

impl Default for Ids {
    fn default() -> Self {
        Self {
            modules: vec![ModuleId(0)],
            locations: vec![LocationId(0)],
            stacks: vec![StackId(0)],
            processes: vec![ProcessId(0)],
            threads: vec![ThreadId(0)],
        }
    }
}

fn look_up<Id: Copy>(table: &[Id], index: u32) -> Result<Id, Malformed> {
    table.get(index as usize).copied().ok_or(Malformed)
}

#[derive(Default)]
pub struct Joiner {
    ids: Ids,
    /// The `Start` of the segment whose header is yet to come.
    start: Option<Record>,
    header: Option<SegmentHeader>,
    first_unix_ns: Option<u64>,
    /// When the open segment and its recording began, and the time so far.
    segment_start_us: u64,
    series_start_us: i64,
    time_us: u64,
    /// The segment directly follows the last one, and is still at the time 0.
    is_repeating: bool,
    /// The latest segment has had no `Continues` record so far.
    lacks_continues: bool,
    declarations: Vec<Record>,
    /// Counts the recordings, each of which numbers the frames of its scripts anew.
    recording: u32,
    modules: FxHashMap<(u32, Vec<u8>, Vec<u8>), ModuleId>,
    module_count: u32,
    locations: FxHashMap<(ModuleId, u64), LocationId>,
    stacks: FxHashMap<(StackId, LocationId), StackId>,
    /// The running processes by their pid, and their threads by the tid.
    processes: FxHashMap<u32, ProcessId>,
    threads: FxHashMap<(ProcessId, u32), ThreadId>,
    last_process: ProcessId,
    last_thread: ThreadId,
}

impl Joiner {
    /// Whether the recording went on after the last segment. The joined trace then ends with that record too.
    pub fn continues(&self) -> bool {
        self.header.is_some() && !self.lacks_continues
    }

    /// Takes a segment's next event, and adds those of the joined trace to `out`.
    pub fn take(&mut self, event: Event, out: &mut Vec<Event>) -> Result<(), JoinError> {
        match event {
            Event::Record(record) => match (*record, self.start.take()) {
                (Record::Segment(header), Some(start)) => self.begin_segment(start, header, out)?,
                (_, Some(_)) => return Err(JoinError::NotSegment),
                (start @ Record::Start { .. }, None) => self.start = Some(start),
                (record, None) => self.take_record(record, out)?,
            },
            _ if self.start.is_some() => return Err(JoinError::NotSegment),
            Event::Time(time_us) => {
                self.is_repeating = false;
                self.time_us = self.time_us.max(self.segment_start_us.saturating_add(time_us));
                out.push(Event::Time(self.time_us));
            }
            Event::Thread(thread) => out.push(Event::Thread(look_up(&self.ids.threads, thread.0)?)),
            Event::Location { module, address } => {
                let module = look_up(&self.ids.modules, module.0)?;
                let next = LocationId(self.locations.len() as u32 + 1);
                self.ids.locations.push(*self.locations.entry((module, address)).or_insert_with(|| {
                    out.push(Event::Location { module, address });
                    next
                }));
            }
            Event::Stack { parent, location } => {
                let (parent, location) =
                    (look_up(&self.ids.stacks, parent.0)?, look_up(&self.ids.locations, location.0)?);
                let next = StackId(self.stacks.len() as u32 + 1);
                self.ids.stacks.push(*self.stacks.entry((parent, location)).or_insert_with(|| {
                    out.push(Event::Stack { parent, location });
                    next
                }));
            }
            Event::Alloc { .. } if self.is_repeating => {}
            Event::Alloc { address, size, stack } => {
                out.push(Event::Alloc { address, size, stack: look_up(&self.ids.stacks, stack.0)? });
            }
            free @ Event::Free { .. } => out.push(free),
        }
        Ok(())
    }

    fn begin_segment(&mut self, start: Record, header: SegmentHeader, out: &mut Vec<Event>) -> Result<(), JoinError> {
        let Record::Start { unix_ns, .. } = start else { return Err(JoinError::Malformed) };
        let offset_us = (header.offset_ns / 1000) as i64;
        let last = self.header.replace(header.clone());
        let skipped = match last.as_ref().filter(|last| last.series == header.series) {
            Some(last) => Some(header.number.checked_sub(last.number.saturating_add(1)).ok_or(JoinError::Overlap)?),
            None => {
                let first_unix_ns = *self.first_unix_ns.get_or_insert(unix_ns);
                let start_us = unix_ns.saturating_sub(first_unix_ns) / 1000;
                if start_us + MAX_OVERLAP_US < self.time_us {
                    return Err(JoinError::Overlap);
                }
                self.series_start_us = start_us.max(self.time_us) as i64 - offset_us;
                self.recording += 1;
                None
            }
        };
        self.ids = Ids::default();
        self.segment_start_us = self.series_start_us.saturating_add(offset_us).max(0) as u64;
        self.is_repeating = skipped == Some(0) && !self.lacks_continues;
        self.lacks_continues = true;
        if self.is_repeating {
            return Ok(());
        }
        if skipped.is_some() {
            out.push(Event::Record(Record::Continues.into()));
        }
        let mut running: Vec<_> = self.processes.drain().map(|(_, process)| process).collect();
        running.sort_unstable();
        let end = |process| Event::Record(Record::ProcessEnd { process, ending: ProcessEnding::Unknown }.into());
        out.extend(running.into_iter().map(end));
        self.time_us = self.time_us.max(self.segment_start_us);
        out.push(Event::Time(self.time_us));
        out.extend(last.is_none().then(|| Event::Record(start.into())));
        out.push(Event::Record(Record::Segment(header).into()));
        Ok(())
    }

    fn take_record(&mut self, mut record: Record, out: &mut Vec<Event>) -> Result<(), JoinError> {
        let references = record.references();
        for process in references.process.into_iter().chain(references.parent) {
            *process = look_up(&self.ids.processes, process.0)?;
        }
        if let Some(module) = references.module {
            *module = look_up(&self.ids.modules, module.0)?;
        }
        if let Some(stack) = references.stack {
            *stack = look_up(&self.ids.stacks, stack.0)?;
        }
        if let Some(thread) = references.thread {
            *thread = look_up(&self.ids.threads, thread.0)?;
        }
        if self.register(&record)? {
            out.push(Event::Record(record.into()));
        }
        Ok(())
    }

    /// Enters the record in the tables of ids. Returns whether the joined trace still lacks it.
    fn register(&mut self, record: &Record) -> Result<bool, JoinError> {
        Ok(match *record {
            Record::Module { ref path, ref id } => {
                let next = ModuleId(self.module_count + 1);
                // A file whose hash is yet to come may be another than the last one at its path.
                let module = match id.is_empty() && path.starts_with(b"/") {
                    true => next,
                    false => *self.modules.entry((self.recording, path.clone(), id.clone())).or_insert(next),
                };
                self.module_count = self.module_count.max(module.0);
                self.ids.modules.push(module);
                module == next
            }
            Record::Process { pid, .. } => {
                let known = self.processes.get(&pid).copied().filter(|_| self.is_repeating);
                self.last_process.0 += u32::from(known.is_none());
                let process = known.unwrap_or(self.last_process);
                self.processes.insert(pid, process);
                self.ids.processes.push(process);
                known.is_none()
            }
            Record::ProcessEnd { process, .. } => {
                self.processes.retain(|_, running| *running != process);
                true
            }
            Record::Thread { process, tid, .. } => {
                let known = self.threads.get(&(process, tid)).copied().filter(|_| self.is_repeating);
                self.last_thread.0 += u32::from(known.is_none());
                let thread = known.unwrap_or(self.last_thread);
                self.threads.insert((process, tid), thread);
                self.ids.threads.push(thread);
                known.is_none()
            }
            Record::Continues => {
                self.lacks_continues = false;
                false
            }
            Record::Carried { .. } | Record::Map { .. } | Record::State { .. } | Record::Fork { .. } => {
                !self.is_repeating
            }
            _ if record.is_declaration() => {
                let is_alike = |known: &&Record| std::mem::discriminant(*known) == std::mem::discriminant(record);
                match self.declarations.iter().find(is_alike) {
                    Some(known) if known != record => return Err(JoinError::DifferentOptions),
                    Some(_) => return Ok(false),
                    None => self.declarations.push(record.clone()),
                }
                true
            }
            _ => true,
        })
    }
}
