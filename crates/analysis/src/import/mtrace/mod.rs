//! memtrace's own format.

mod batches;

use std::time::{Duration, SystemTime};

use memtrace_format::{Event, FlowSetup, KERNEL_MODULE, MAGIC, Malformed, ReadError, Record};
use memtrace_model::diagnostic;
use memtrace_model::metric::Metric;
use memtrace_model::names::shell_word;
use memtrace_model::summary::Exit;
use memtrace_model::timeline::Rss;
use memtrace_model::units::{Unit, duration};
use memtrace_pt::Config;
use rustc_hash::FxHashMap;

use crate::build::{AddressReuse, Builder, EventId, RssBreakdown, UpcomingBlock};
use crate::error::{Error, Result};
use crate::flow;
use crate::import::importer::Importer;
use crate::import::input::Source;
use crate::profile::{HeapDetail, LocationId, Module, ModuleId, NamedFrame, ProcessId, StackId, TRUNCATED, ThreadId};
use crate::store::capture::{Capture, Mapping};
use crate::symbolize::SymbolSource;

pub const IMPORTER: Importer = Importer {
    name: "mtrace",
    recognises: |head| head.iter().zip(MAGIC).all(|(found, wanted)| *found == wanted),
    read,
};

fn read(source: &mut Source, builder: &mut Builder, files: &mut dyn SymbolSource) -> Result<()> {
    builder.metadata.contents.records_exit = true;
    builder.metadata.contents.has_block_lifetimes = true;
    let (modules, locations) = (vec![ModuleId(0)], vec![TRUNCATED]);
    let mut state = State {
        builder,
        thread: ThreadId(0),
        modules,
        locations,
        names: FxHashMap::default(),
        cpu: None,
        capture: None,
    };
    let end = batches::for_each_run(source, |events, far| state.take_run(events, far));
    let capture = state.capture;
    builder.check_limits()?;
    match end {
        Ok(()) => {}
        Err(ReadError::Io(error)) => return Err(error.into()),
        Err(cut @ ReadError::Truncated(_)) => {
            builder.metadata.diagnose(
                diagnostic::TRUNCATED,
                format!("{cut}: the recorder is still writing it, was killed, or ran out of disk"),
            );
        }
        Err(damage @ ReadError::Damaged { .. }) if builder.metadata.contents.has_threads => {
            builder.metadata.diagnose(
                diagnostic::DAMAGED,
                format!("{damage}; only what precedes it is shown, so copy the file again if you can"),
            );
        }
        Err(other) => return Err(Error::Input(other.to_string())),
    }
    capture.map_or(Ok(()), |capture| flow::decode(capture, builder, files))
}

/// Processes, threads and stacks have the same ids in the file as in the builder.
struct State<'a> {
    builder: &'a mut Builder,
    thread: ThreadId,
    modules: Vec<ModuleId>,
    locations: Vec<LocationId>,
    /// Of locations that are yet to be defined.
    names: FxHashMap<(ModuleId, u64), String>,
    cpu: Option<EventId>,
    capture: Option<Capture>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Arguments that are separated by NUL, as a shell would take them. A single one is a path or a title, and stays bare.
fn command_line(arguments: &[u8]) -> String {
    let text = String::from_utf8_lossy(arguments);
    if text.contains('\0') { text.split('\0').map(shell_word).collect::<Vec<_>>().join(" ") } else { text.into_owned() }
}

impl State<'_> {
    /// Returns whether the builder has room for more.
    #[inline(never)]
    fn take_run(&mut self, events: &[Event], far: &[UpcomingBlock]) -> Result<bool, Malformed> {
        self.builder.prefetch_blocks(self.thread, far);
        events.iter().try_for_each(|event| self.take(event))?;
        Ok(self.builder.check_limits().is_ok())
    }

    #[inline(always)]
    fn take(&mut self, event: &Event) -> Result<(), Malformed> {
        match *event {
            Event::Alloc { address, size, stack } => {
                self.builder.alloc(
                    self.current_thread()?,
                    self.stack(stack)?,
                    address,
                    size,
                    AddressReuse::FreesOldBlock,
                );
            }
            Event::Free { address } => self.builder.free(self.current_thread()?, address),
            // Stepping takes its time, which says nothing about the program.
            Event::Time(_) if self.capture.as_ref().is_some_and(|capture| capture.is_stepped) => {}
            Event::Time(microseconds) => self.builder.advance_to(microseconds.saturating_mul(1000)),
            Event::Thread(thread) => {
                self.thread = self.builder.processes.thread_mut(thread).map(|_| thread).ok_or(Malformed)?
            }
            Event::Location { module, address } => {
                let name = self.names.remove(&(module, address));
                let module = *self.modules.get(module.0 as usize).ok_or(Malformed)?;
                let frames = name.as_deref().map(NamedFrame::bare);
                self.locations.push(self.builder.tables.intern_location(module, address, frames));
            }
            Event::Stack { parent, location } => {
                self.builder.tables.push_stack(parent, *self.locations.get(location.0 as usize).ok_or(Malformed)?);
            }
            Event::Record(ref record) => self.take_record(Record::clone(record))?,
        }
        Ok(())
    }

    #[inline(always)]
    fn current_thread(&self) -> Result<ThreadId, Malformed> {
        if self.thread.0 == 0 { Err(Malformed) } else { Ok(self.thread) }
    }

    #[inline(always)]
    fn stack(&self, stack: StackId) -> Result<StackId, Malformed> {
        if (stack.0 as usize) < self.builder.tables.stack_count() { Ok(stack) } else { Err(Malformed) }
    }

    fn process(&mut self, process: ProcessId) -> Result<ProcessId, Malformed> {
        self.builder.processes.process_mut(process).map(|_| process).ok_or(Malformed)
    }

    #[inline(never)]
    fn take_record(&mut self, record: Record) -> Result<(), Malformed> {
        match record {
            Record::Start { command, host, unix_ns } => {
                self.builder.metadata.contents.has_threads = true;
                self.builder.metadata.set_command(command_line(&command));
                self.builder.metadata.add_fact("host", text(&host));
                let started = SystemTime::UNIX_EPOCH + Duration::from_nanos(unix_ns);
                self.builder.metadata.add_fact("started", humantime::format_rfc3339_seconds(started).to_string());
            }
            Record::Module { path, id } => {
                let module =
                    Module { id: Some(text(&id)), is_kernel: path == KERNEL_MODULE.as_bytes(), ..Module::at(&path) };
                self.modules.push(self.builder.tables.intern_module(module));
            }
            Record::Process { pid, parent, command } => {
                let inherited = self
                    .builder
                    .processes
                    .process_mut(parent)
                    .filter(|_| command.is_empty())
                    .map(|it| it.command.clone());
                self.builder.add_process(pid, inherited.unwrap_or_else(|| command_line(&command)));
            }
            Record::ProcessTitle { process, command } => {
                self.builder.processes.process_mut(process).ok_or(Malformed)?.command = command_line(&command);
            }
            Record::ProcessEnd { process } => self.process(process).map(|process| self.builder.end_process(process))?,
            Record::Thread { process, tid, name } => {
                self.process(process).map(|process| self.builder.add_thread(process, tid, text(&name)))?;
            }
            Record::ThreadName { thread, name } => {
                self.builder.processes.thread_mut(thread).ok_or(Malformed)?.name = text(&name)
            }
            Record::Map { address, length, stack } => {
                self.builder.map(self.current_thread()?, self.stack(stack)?, address..address.saturating_add(length));
            }
            Record::Unmap { address, length } => {
                self.builder.unmap(self.current_thread()?, address..address.saturating_add(length));
            }
            Record::Rss { process, anonymous, file, recorder } => {
                self.process(process)
                    .map(|it| self.builder.set_rss(it, Rss { anonymous, file, recorder, unsplit: 0 }))?;
            }
            Record::RssBreakdown { process, allocator, mappings, other } => {
                self.process(process).map(|it| {
                    self.builder.set_rss_breakdown(it, RssBreakdown { allocator, direct_mappings: mappings, other })
                })?;
            }
            Record::Diagnostic { code, message, data_missing } => {
                self.builder.metadata.add_diagnostic(&text(&code), text(&message), data_missing)
            }
            Record::Exited { code } => self.builder.metadata.set_exit(Exit::Code(code)),
            Record::Killed { signal } => self.builder.metadata.set_exit(Exit::Signal(signal)),
            Record::Heap { sample_bytes } => {
                let contents = &mut self.builder.metadata.contents;
                (contents.heap, contents.has_mappings) = (HeapDetail::Blocks, true);
                if sample_bytes > 0 {
                    self.builder.declare_heap_sampling(sample_bytes);
                }
            }
            Record::Cpu { .. } if self.cpu.is_some() => return Err(Malformed),
            Record::Cpu { period_ns, event } => {
                self.builder
                    .metadata
                    .add_fact("CPU samples", format!("{}, every {}", text(&event), duration(period_ns)));
                self.cpu = Some(self.builder.declare_event(&text(&event), Metric::CpuTime.name(), Unit::Nanoseconds));
            }
            Record::Waits => self.builder.declare_thread_states(),
            Record::Sample { stack, weight_ns } => {
                let site = self.builder.site(self.current_thread()?, self.stack(stack)?);
                self.builder.add_sample(self.cpu.ok_or(Malformed)?, site, weight_ns.into());
            }
            Record::State { state, stack } => {
                self.builder.set_thread_state(self.current_thread()?, state, self.stack(stack)?)
            }
            Record::Symbol { module, address, name } => _ = self.names.insert((module, address), text(&name)),
            Record::Function { module, start, length, name } => {
                let module = *self.modules.get(module.0 as usize).ok_or(Malformed)?;
                let range = start..start.checked_add(length).filter(|&end| end > start).ok_or(Malformed)?;
                self.builder.tables.embedded_symbols.entry(module).or_default().insert(range, name);
            }
            Record::Flow(setup) => self.begin_flow(setup),
            flow @ (Record::FlowTime { .. }
            | Record::FlowMapping { .. }
            | Record::FlowContext { .. }
            | Record::FlowData { .. }) => {
                self.take_flow(flow).ok_or(Malformed)?;
            }
        }
        Ok(())
    }

    fn begin_flow(&mut self, setup: FlowSetup) {
        let FlowSetup { is_stepped, cpu: [family, model, stepping], tsc_ratio: [tsc, crystal], .. } = setup;
        let (mtc_period, nominal_ratio) = (setup.mtc_period as u8, setup.nominal_ratio as u8);
        let config = Config {
            family,
            model,
            stepping,
            mtc_period,
            tsc_ratio: (tsc, crystal),
            nominal_ratio,
            ..Config::default()
        };
        let source = format!("Intel PT, config {:#x}, on CPU {family}/{model}/{stepping}", setup.control);
        self.builder.metadata.add_fact("control flow", if is_stepped { "single-stepped".into() } else { source });
        self.capture = Some(Capture { config, is_stepped, is_per_cpu: !is_stepped, ..Capture::default() });
    }

    fn take_flow(&mut self, record: Record) -> Option<()> {
        let (capture, thread) = (self.capture.as_mut()?, Some(self.thread.0).filter(|&thread| thread != 0));
        match record {
            Record::FlowTime { tsc, time } => capture.tsc_times.push((tsc, time)),
            Record::FlowMapping { time, start, length, offset, module, content } => {
                let (module, process) =
                    (self.modules.get(module.0 as usize)?.0, self.builder.processes.thread_mut(self.thread)?.process);
                capture.embedded_files.extend((!content.is_empty()).then_some((module, content)));
                let mapping = Mapping { time, range: start..start.saturating_add(length), offset, module };
                capture.mappings.entry(process.0).or_default().push(mapping);
            }
            Record::FlowContext { time, stream, is_running } => {
                capture.streams.entry(stream).or_default().switches.push((time, thread.filter(|_| is_running)));
            }
            Record::FlowData { stream, follows_loss, packets } => {
                capture.streams.entry(stream).or_default().append(&packets, follows_loss)
            }
            _ => {}
        }
        Some(())
    }
}
