//! Checks the decoded events of an `.mtrace` file, and passes them to the builder.

use memtrace_format::{Area, AreaKind, Event, FlowSetup, KERNEL_MODULE, Malformed, ProcessEnding, Record};
use memtrace_model::diagnostic;
use memtrace_model::metric::Metric;
use memtrace_model::names::shell_word;
use memtrace_model::summary::{Ending, Exit};
use memtrace_model::timeline::Rss;
use memtrace_model::units::duration;
use memtrace_pt::Config;
use rustc_hash::FxHashMap;

use super::endings::EndingInference;
use super::segments::SegmentTracker;
use crate::build::{AddressReuse, Builder, EventId, RssBreakdown, UpcomingBlock};
use crate::profile::{
    Definition, HeapDetail, LocationId, Module, ModuleId, NamedFrame, ProcessId, StackId, TRUNCATED, ThreadId, scripts,
};
use crate::raw_snapshots::RawArea;
use crate::store::capture::{Capture, Mapping};

/// The one name of all generated code that no map lists.
const UNNAMED_CODE: &str = "[generated code]";

/// Processes, threads and stacks have the same ids in the file as in the builder. An event that names anything
/// undefined is malformed.
pub struct EventReader<'a> {
    builder: &'a mut Builder,
    /// The thread that events are about, or 0 before the first.
    thread: ThreadId,
    /// The builder's ids by the file's. The builder merges equal ones, so they can differ.
    modules: Vec<ModuleId>,
    locations: Vec<LocationId>,
    /// The names of locations that are yet to be defined, by the file's module id and the address.
    pending_names: FxHashMap<(ModuleId, u64), String>,
    /// The locations of scripts and of generated code, by the same key. Their names may come later.
    script_locations: FxHashMap<(ModuleId, u64), LocationId>,
    cpu_event: Option<EventId>,
    page_fault_event: Option<EventId>,
    capture: Option<Capture>,
    endings: EndingInference,
    exit: Option<Exit>,
    segments: SegmentTracker,
    /// This many of the next allocations are blocks from before the segment.
    carried_blocks: u64,
}

impl<'a> EventReader<'a> {
    pub fn new(builder: &'a mut Builder) -> Self {
        Self {
            builder,
            thread: ThreadId(0),
            modules: vec![ModuleId(0)],
            locations: vec![TRUNCATED],
            pending_names: FxHashMap::default(),
            script_locations: FxHashMap::default(),
            cpu_event: None,
            page_fault_event: None,
            capture: None,
            endings: EndingInference::default(),
            exit: None,
            segments: SegmentTracker::default(),
            carried_blocks: 0,
        }
    }

    /// Returns the file's control flow, which is yet to be decoded.
    pub fn finish(self) -> Option<Capture> {
        if let Some(exit) = self.exit {
            self.builder.metadata.set_exit(exit);
            self.endings.apply_exit(exit, self.builder);
        }
        self.segments.finish(self.builder);
        self.capture
    }

    /// Returns whether the builder has room for more.
    #[inline(never)]
    pub fn apply_run(&mut self, mut events: &[Event], far_blocks: &[UpcomingBlock]) -> Result<bool, Malformed> {
        self.builder.prefetch_blocks(self.thread, far_blocks);
        while let [event, later @ ..] = events {
            let may_be_plain = matches!(event, Event::Alloc { .. } | Event::Free { .. }) && self.carried_blocks == 0;
            let taken = if may_be_plain { self.builder.take_plain_events(&mut self.thread, events) } else { 0 };
            if taken == 0 {
                self.apply(event)?;
            }
            events = if taken == 0 { later } else { &events[taken..] };
        }
        Ok(self.builder.check_limits().is_ok())
    }

    #[inline(always)]
    fn apply(&mut self, event: &Event) -> Result<(), Malformed> {
        match *event {
            Event::Alloc { address, size, stack } if self.carried_blocks > 0 => {
                self.carried_blocks -= 1;
                self.builder.carry(self.current_thread()?, self.checked_stack(stack)?, address, size);
            }
            Event::Alloc { address, size, stack } => {
                self.builder.alloc(
                    self.current_thread()?,
                    self.checked_stack(stack)?,
                    address,
                    size,
                    AddressReuse::FreesOldBlock,
                );
            }
            Event::Free { address } => self.builder.free(self.current_thread()?, address),
            // The time that stepping takes says nothing about the program.
            Event::Time(_) if self.capture.as_ref().is_some_and(|capture| capture.is_stepped) => {}
            Event::Time(microseconds) => self.builder.advance_to(microseconds.saturating_mul(1000)),
            Event::Thread(thread) => {
                self.builder.processes.thread_mut(thread).ok_or(Malformed)?;
                self.thread = thread;
            }
            Event::Location { module, address }
                if scripts::is_script_module(self.builder.tables.module(self.module(module)?)) =>
            {
                let location = self.script_location(module, address)?;
                self.locations.push(location);
            }
            Event::Location { module, address } => {
                let name = self.pending_names.remove(&(module, address));
                let module = self.module(module)?;
                self.locations.push(self.builder.tables.intern_location(
                    module,
                    address,
                    name.as_deref().map(NamedFrame::bare),
                ));
            }
            Event::Stack { parent, location } => {
                let location = *self.locations.get(location.0 as usize).ok_or(Malformed)?;
                self.builder.tables.push_stack(parent, location);
            }
            Event::Record(ref record) => self.apply_record(Record::clone(record))?,
        }
        Ok(())
    }

    #[inline(always)]
    fn current_thread(&self) -> Result<ThreadId, Malformed> {
        if self.thread.0 == 0 { Err(Malformed) } else { Ok(self.thread) }
    }

    #[inline(always)]
    fn checked_stack(&self, stack: StackId) -> Result<StackId, Malformed> {
        if (stack.0 as usize) < self.builder.tables.stack_count() { Ok(stack) } else { Err(Malformed) }
    }

    fn check_process(&mut self, process: ProcessId) -> Result<(), Malformed> {
        self.builder.processes.process_mut(process).map(drop).ok_or(Malformed)
    }

    fn module(&self, id_in_file: ModuleId) -> Result<ModuleId, Malformed> {
        self.modules.get(id_in_file.0 as usize).copied().ok_or(Malformed)
    }

    fn script_location(&mut self, module_in_file: ModuleId, address: u64) -> Result<LocationId, Malformed> {
        let module = self.module(module_in_file)?;
        let unnamed = || self.builder.tables.intern_location(module, address, [NamedFrame::bare(UNNAMED_CODE)]);
        Ok(*self.script_locations.entry((module_in_file, address)).or_insert_with(unnamed))
    }

    /// Records are rare, so this stays out of the loop over heap events.
    #[inline(never)]
    fn apply_record(&mut self, record: Record) -> Result<(), Malformed> {
        match record {
            // The recording as a whole.
            Record::Start { command, host, unix_ns } => {
                let metadata = &mut self.builder.metadata;
                metadata.contents.has_threads = true;
                metadata.set_command(command_line(&command));
                metadata.add_fact("host", text(&host));
                if unix_ns != 0 {
                    metadata.add_start_time(unix_ns);
                }
            }
            Record::Machine { architecture, page_bytes } => {
                self.builder.metadata.add_fact("architecture", text(&architecture));
                self.builder.set_page_size(page_bytes);
            }
            Record::Diagnostic { code, message, data_missing } => {
                self.endings.note_diagnostic(&text(&code));
                self.builder.metadata.add_diagnostic(&text(&code), text(&message), data_missing);
            }
            Record::Exited { code } => self.exit = Some(Exit::Code(code)),
            Record::Killed { signal } => self.exit = Some(Exit::Signal(signal)),
            Record::Segment(header) => {
                if self.segments.begin(header, self.builder) {
                    let endings = std::mem::take(&mut self.endings);
                    if let Some(exit) = self.exit.take() {
                        endings.apply_exit(exit, self.builder);
                    }
                }
            }
            Record::Carried { count } => self.carried_blocks = count,
            Record::Continues => self.builder.metadata.origin.continues = true,

            // Code and its names.
            Record::Module { path, id } => {
                let module =
                    Module { id: Some(text(&id)), is_kernel: path == KERNEL_MODULE.as_bytes(), ..Module::at(&path) };
                let tables = &mut self.builder.tables;
                self.modules.push(if id.is_empty() {
                    tables.push_module(module)
                } else {
                    tables.intern_module(module)
                });
            }
            Record::ModuleHash { module, id } => {
                let defined = self.module(module)?;
                let lacks_id = self.builder.tables.module(defined).id.as_deref() == Some("");
                if !lacks_id || id.is_empty() {
                    return Err(Malformed);
                }
                self.modules[module.0 as usize] = self.builder.tables.identify_module(defined, text(&id));
            }
            Record::Symbol { module, address, name } => {
                self.pending_names.insert((module, address), text(&name));
            }
            Record::ScriptFrame { module, address, line, name, file } => {
                let (location, module) = (self.script_location(module, address)?, self.module(module)?);
                let (name, file) = (text(&name), text(&file));
                let file = Some(file.as_str()).filter(|file| !file.is_empty());
                let definition = file.map(|file| Definition { file, line: 0 });
                let tables = &mut self.builder.tables;
                let frame = tables.intern_defined_frame(module, NamedFrame { function: &name, file, line }, definition);
                tables.locations[location.0 as usize].frames = vec![frame];
            }
            Record::Function { module, start, length, name } => {
                let module = self.module(module)?;
                let end = start.checked_add(length).filter(|&end| end > start).ok_or(Malformed)?;
                self.builder.tables.embedded_symbols.entry(module).or_default().insert(start..end, name);
            }

            // Processes and threads.
            Record::Process { pid, parent, command } => {
                let is_fork = parent.0 != 0 || command.is_empty();
                let command = match self.builder.processes.process_mut(parent) {
                    Some(parent) if command.is_empty() => parent.command.clone(),
                    _ => command_line(&command),
                };
                let process = self.builder.add_process(pid, command);
                self.endings.begin_program(process, is_fork, self.builder);
            }
            Record::ProcessTitle { process, command } => {
                self.builder.processes.process_mut(process).ok_or(Malformed)?.command = command_line(&command);
            }
            Record::ProcessEnd { process, ending } => {
                self.builder.processes.process_mut(process).ok_or(Malformed)?.ending = known_ending(ending);
                if self.builder.metadata.origin.continues {
                    self.builder.mark_interrupted(process);
                }
                self.builder.end_process(process);
            }
            Record::Thread { process, tid, name } => {
                self.check_process(process)?;
                self.builder.add_thread(process, tid, text(&name));
            }
            Record::ThreadName { thread, name } => {
                self.builder.processes.thread_mut(thread).ok_or(Malformed)?.name = text(&name);
            }

            // Memory.
            Record::Heap { sample_bytes } => {
                self.builder.metadata.contents.heap = HeapDetail::Blocks;
                self.builder.metadata.contents.has_mappings = true;
                if sample_bytes > 0 {
                    self.builder.declare_heap_sampling(sample_bytes);
                }
            }
            Record::Patched { process } => {
                self.check_process(process)?;
                self.builder.expect_all_allocations(process);
            }
            Record::PageFaults { .. } if self.page_fault_event.is_some() => return Err(Malformed),
            Record::PageFaults { period } => {
                let metric = Metric::TouchedBytes.spec();
                self.builder.metadata.add_fact("page faults", format!("one in {period} is sampled"));
                self.page_fault_event = Some(self.builder.declare_event("page-faults", metric.name, metric.unit));
            }
            Record::Touch { stack, bytes } => {
                let site = self.builder.site(self.current_thread()?, self.checked_stack(stack)?);
                self.builder.add_sample(self.page_fault_event.ok_or(Malformed)?, site, bytes.into());
            }
            Record::Map { address, length, stack } => {
                self.builder.map(
                    self.current_thread()?,
                    self.checked_stack(stack)?,
                    address..address.saturating_add(length),
                );
            }
            Record::Unmap { address, length } => {
                self.builder.unmap(self.current_thread()?, address..address.saturating_add(length));
            }
            Record::Rss { process, anonymous, file, recorder } => {
                self.check_process(process)?;
                self.builder.set_rss(process, Rss { anonymous, file, recorder, unsplit: 0 });
            }
            Record::ResidentMappings { process, address, bytes } => {
                self.check_process(process)?;
                self.builder.add_resident_mappings(process, address, bytes);
            }
            Record::Pss { process, bytes } => {
                self.check_process(process)?;
                self.builder.set_pss(process, bytes);
            }
            Record::Fork { process, parent } => {
                self.check_process(process)?;
                self.check_process(parent)?;
                self.builder.fork(process, parent);
            }
            Record::RssBreakdown { process, allocator, mappings, other } => {
                self.check_process(process)?;
                self.builder.set_rss_breakdown(process, RssBreakdown { allocator, direct_mappings: mappings, other });
            }

            // Snapshots.
            Record::Snapshot { process, is_partly_recorded, is_mid_run } => {
                self.check_process(process)?;
                self.builder.begin_snapshot(process, is_partly_recorded, is_mid_run);
            }
            Record::SnapshotPart { process, list, pairs } => {
                self.builder.snapshots.add_part(process, list, &pairs).ok_or(Malformed)?;
            }
            Record::SnapshotArea { process, area } => {
                let area = Area { module: self.module(area.module)?, ..area };
                let is_frame = area.kind == AreaKind::Stack && area.module != ModuleId(0);
                let location = is_frame.then(|| self.builder.tables.intern_address(area.module, area.base));
                self.builder.snapshots.add_area(process, RawArea { area, location }).ok_or(Malformed)?;
            }
            Record::SnapshotType { process, address, name } => {
                self.builder.snapshots.add_python_type(process, address, text(&name)).ok_or(Malformed)?;
            }
            Record::SnapshotEnd { process, pause_ns, free_bytes } => {
                self.builder.snapshots.end(process, pause_ns, free_bytes).ok_or(Malformed)?;
            }

            // CPU samples and waits.
            Record::Cpu { .. } if self.cpu_event.is_some() => return Err(Malformed),
            Record::Cpu { period_ns, event } => {
                let event = text(&event);
                let metric = Metric::CpuTime.spec();
                self.builder.metadata.add_fact("CPU samples", format!("{event}, every {}", duration(period_ns)));
                if event == "cycles" {
                    let message = "an older recorder sampled cycles by frequency, which overstates the CPU time of \
                                   threads that often sleep; record again";
                    self.builder.metadata.diagnose(diagnostic::UNKNOWN_PERIODS, message);
                }
                self.cpu_event = Some(self.builder.declare_event(&event, metric.name, metric.unit));
            }
            Record::Sample { stack, weight_ns } => {
                let site = self.builder.site(self.current_thread()?, self.checked_stack(stack)?);
                self.builder.add_sample(self.cpu_event.ok_or(Malformed)?, site, weight_ns.into());
            }
            Record::Waits => self.builder.declare_thread_states(),
            Record::State { state, stack } => {
                self.builder.set_thread_state(self.current_thread()?, state, self.checked_stack(stack)?);
            }

            // Control flow.
            Record::Flow(setup) => self.begin_capture(setup),
            Record::FlowTime { tsc, time } => self.capture_mut()?.tsc_times.push((tsc, time)),
            Record::FlowMapping { time, start, length, offset, module, content } => {
                let module = self.module(module)?.0;
                let process = self.builder.processes.process_of(self.current_thread()?);
                let capture = self.capture_mut()?;
                if !content.is_empty() {
                    capture.embedded_files.insert(module, content);
                }
                let mapping = Mapping { time, range: start..start.saturating_add(length), offset, module };
                capture.mappings.entry(process.0).or_default().push(mapping);
            }
            Record::FlowContext { time, stream, is_running } => {
                let thread = self.current_thread().ok().filter(|_| is_running).map(|thread| thread.0);
                self.capture_mut()?.streams.entry(stream).or_default().switches.push((time, thread));
            }
            Record::FlowData { stream, follows_loss, packets } => {
                self.capture_mut()?.streams.entry(stream).or_default().append(&packets, follows_loss);
            }
        }
        Ok(())
    }

    fn capture_mut(&mut self) -> Result<&mut Capture, Malformed> {
        self.capture.as_mut().ok_or(Malformed)
    }

    fn begin_capture(&mut self, setup: FlowSetup) {
        let FlowSetup { is_stepped, cpu: [family, model, stepping], tsc_ratio: [tsc_ticks, crystal_ticks], .. } = setup;
        let config = Config {
            family,
            model,
            stepping,
            mtc_period: setup.mtc_period as u8,
            tsc_ratio: (tsc_ticks, crystal_ticks),
            nominal_ratio: setup.nominal_ratio as u8,
            ..Config::default()
        };
        let method = if is_stepped {
            "single-stepped".into()
        } else {
            format!("Intel PT, config {:#x}, on CPU {family}/{model}/{stepping}", setup.control)
        };
        self.builder.metadata.add_fact("control flow", method);
        self.capture = Some(Capture { config, is_stepped, is_per_cpu: !is_stepped, ..Capture::default() });
    }
}

fn known_ending(ending: ProcessEnding) -> Option<Ending> {
    match ending {
        ProcessEnding::Unknown => None,
        ProcessEnding::Exited => Some(Ending::Exited),
        ProcessEnding::Replaced => Some(Ending::Replaced),
        ProcessEnding::Killed { signal } => Some(Ending::Killed { signal: Some(signal) }),
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Arguments that are separated by NUL, as a shell would take them. A single one is a path or a title, and stays bare.
fn command_line(arguments: &[u8]) -> String {
    let line = text(arguments);
    if line.contains('\0') { line.split('\0').map(shell_word).collect::<Vec<_>>().join(" ") } else { line }
}
