//! Cuts a stream of events into segments.

use super::alive::{Alive, Block, Site};
use super::code::{Code, Module, Stack};
use super::open_segment::{OpenSegment, UsedModule};
use crate::chunk::Chunk;
use crate::decoder::{Decoder, Event};
use crate::error::Malformed;
use crate::ids::ThreadId;
use crate::record::{Record, SegmentHeader, ThreadState};

/// What the stream's writer knows at the end of a segment.
#[derive(Default)]
pub struct Boundary {
    /// The wall clock, which drifts against the stream's time over weeks.
    pub unix_ns: u64,
    /// The threads that may have further events.
    pub running_threads: Vec<ThreadId>,
    /// The stream numbers its stacks from 1 again.
    pub forgets_stacks: bool,
}

/// It trusts the stream, which comes from the recorder itself, and panics on an undefined module, location or stack.
pub struct Cutter {
    header: SegmentHeader,
    decoder: Decoder,
    code: Code,
    alive: Alive,
    segment: OpenSegment,
    /// The stream's `Start`, its declarations, and the diagnostics that hold for good.
    preamble: Vec<Record>,
    is_lasting: fn(&[u8]) -> bool,
    time_us: u64,
    thread: ThreadId,
}

impl Cutter {
    /// `is_lasting` tells from a diagnostic's code whether all later segments have it too.
    pub fn new(header: SegmentHeader, is_lasting: fn(&[u8]) -> bool) -> Self {
        Self {
            header,
            decoder: Decoder::default(),
            code: Code::default(),
            alive: Alive::default(),
            segment: OpenSegment::default(),
            preamble: Vec::new(),
            is_lasting,
            time_us: 0,
            thread: ThreadId(0),
        }
    }

    /// Puts the events of the stream's next chunk into the open segment.
    pub fn feed(&mut self, chunk: &Chunk) -> Result<(), Malformed> {
        let mut decoder = std::mem::take(&mut self.decoder);
        let result = decoder.decode(chunk, |event| {
            self.apply(event);
            self.segment.end_chunk_if_full();
            Ok(())
        });
        self.decoder = decoder;
        result
    }

    /// What has been put into the open segment since the last call.
    pub fn take_chunks(&mut self) -> Vec<Chunk> {
        self.segment.take_chunks()
    }

    pub fn used_modules(&self) -> Vec<UsedModule> {
        self.segment.used_modules(&self.code)
    }

    /// Adds a record that has the segment's own ids.
    pub fn add_record(&mut self, record: &Record) {
        self.segment.encoder.record(record);
        self.segment.end_chunk_if_full();
    }

    /// Begins the next segment, and returns the last chunks of the one that ends.
    pub fn cut(&mut self, boundary: &Boundary) -> Vec<Chunk> {
        self.add_record(&Record::Continues);
        let last_chunks = std::mem::take(&mut self.segment).take_chunks();
        self.alive.forget_ended(&boundary.running_threads);
        if boundary.forgets_stacks {
            self.alive.renumber_stacks(|used| self.code.forget_stacks(used));
            self.decoder = Decoder::default();
        }
        self.header.number += 1;
        self.header.offset_ns = self.time_us * 1000;
        for mut record in self.preamble.clone() {
            if let Record::Start { unix_ns, .. } = &mut record {
                *unix_ns = boundary.unix_ns;
            }
            self.write_preamble(&record);
        }
        self.carry_over();
        // What is carried over has the time 0 to itself.
        self.segment.encoder.advance_to(1);
        last_chunks
    }

    fn write_preamble(&mut self, record: &Record) {
        self.add_record(record);
        if matches!(record, Record::Start { .. }) {
            self.add_record(&Record::Segment(self.header.clone()));
        }
    }

    fn carry_over(&mut self) {
        let Self { alive, segment, code, .. } = self;
        for (&process, info) in &alive.processes {
            segment.add_process(process);
            let record = Record::Process { pid: info.pid, parent: info.parent, command: info.command.clone() };
            segment.record(record, ThreadId(0), code);
        }
        for (&thread, info) in &alive.threads {
            segment.add_thread(thread);
            segment.record(
                Record::Thread { process: info.process, tid: info.tid, name: info.name.clone() },
                thread,
                code,
            );
            if info.state != ThreadState::Ended {
                segment.record(Record::State { state: info.state, stack: info.wait_stack }, thread, code);
            }
        }
        // A parent comes before its forks, which are thus known to have inherited its blocks.
        for (&process, info) in &alive.processes {
            if info.is_fork {
                segment.record(Record::Fork { process, parent: info.parent }, ThreadId(0), code);
            }
            let mut blocks: Vec<_> = info.blocks.iter().collect();
            blocks.sort_unstable_by_key(|&(address, block)| (block.site.thread, *address));
            segment.encoder.record(&Record::Carried { count: blocks.len() as u64 });
            for (&address, block) in blocks {
                write_block(segment, address, block, code);
                segment.end_chunk_if_full();
            }
            for (pages, site) in info.mappings.iter() {
                let record = Record::Map { address: pages.start, length: pages.end - pages.start, stack: site.stack };
                segment.record(record, site.thread, code);
            }
            for level in [&info.rss, &info.pss, &info.rss_breakdown].into_iter().flatten() {
                segment.record(level.clone(), ThreadId(0), code);
            }
        }
    }

    /// Drops the events of threads that have been forgotten.
    fn apply(&mut self, event: Event) {
        match event {
            Event::Time(time_us) => {
                self.time_us = self.time_us.max(time_us);
                self.segment.encoder.advance_to(self.time_us - self.header.offset_ns / 1000);
            }
            Event::Thread(thread) => self.thread = thread,
            Event::Location { module, address } => self.code.locations.push((module, address)),
            Event::Stack { parent, location } => {
                let parent = self.code.stack(parent);
                self.code.stacks.push(Stack { parent, location });
            }
            Event::Alloc { address, size, stack } => {
                let block = Block { size, site: Site { thread: self.thread, stack: self.code.stack(stack) } };
                write_block(&mut self.segment, address, &block, &self.code);
                if let Some(process) = self.alive.process_of(self.thread) {
                    process.blocks.insert(address, block);
                }
            }
            Event::Free { address } => {
                let Some(process) = self.alive.process_of(self.thread) else { return };
                process.blocks.remove(&address);
                if self.segment.switch_to(self.thread).is_some() {
                    self.segment.encoder.free(address);
                }
            }
            Event::Record(record) => self.apply_record(*record),
        }
    }

    fn apply_record(&mut self, mut record: Record) {
        if let Some(stack) = record.references().stack {
            *stack = self.code.stack(*stack);
        }
        if self.alive.apply(&record, self.thread).is_none() {
            return;
        }
        match &mut record {
            Record::Module { path, id } => {
                self.code.modules.push(Module { path: path.clone(), id: id.clone() });
                return;
            }
            Record::ModuleHash { module, id } => {
                self.code.modules[module.0 as usize].id.clone_from(id);
                if !self.segment.has_module(*module) {
                    return;
                }
            }
            &mut Record::Symbol { module, address, .. } => {
                self.code.names.insert((module, address), record);
                return;
            }
            &mut Record::ScriptFrame { module, address, .. } => {
                self.code.names.insert((module, address), record.clone());
                if !self.segment.has_module(module) {
                    return;
                }
            }
            Record::Process { command, .. } => {
                let process = self.alive.last_process;
                command.clone_from(&self.alive.processes[&process].command);
                self.segment.add_process(process);
            }
            Record::Thread { .. } => self.segment.add_thread(self.alive.last_thread),
            // Each segment gets the names of its own functions.
            Record::Function { .. } => return,
            Record::Diagnostic { code, .. } if !(self.is_lasting)(code) => {}
            Record::Start { .. } | Record::Diagnostic { .. } => return self.add_to_preamble(record),
            other if other.is_declaration() => return self.add_to_preamble(record),
            _ => {}
        }
        self.segment.record(record, self.thread, &self.code);
    }

    fn add_to_preamble(&mut self, record: Record) {
        self.write_preamble(&record);
        if !self.preamble.contains(&record) {
            self.preamble.push(record);
        }
    }
}

fn write_block(segment: &mut OpenSegment, address: u64, block: &Block, code: &Code) {
    if segment.switch_to(block.site.thread).is_some() {
        let stack = segment.stack(block.site.stack, code);
        segment.encoder.alloc(address, block.size, stack);
    }
}
