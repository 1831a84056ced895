//! Follows a process tree with ptrace: to single-step it, or to take Intel PT's snapshot when a call has ended.

mod functions;
mod image;
mod stepping;
mod tally;

use std::collections::hash_map::Entry;
use std::io;

use libc::user_regs_struct;
use memtrace_format::{FlowSetup, Record};
use memtrace_model::units::count;
use memtrace_pt::Encoder;
use rustc_hash::FxHashMap;

use crate::cli::{FlowMode, Options};
use crate::code::Atlas;
use crate::drain::Transcript;
use crate::procfs;
use crate::tracee::{Resume, Stop, Tracee};
use functions::Finder;
use image::Image;
use stepping::{Call, Trap};
use tally::Tally;

const DEFAULT_LIMIT: u64 = 5_000_000;
/// The CPU has four breakpoints, and the loader's hook takes one.
const MAX_ENTRIES: usize = 3;
const STEPS_PER_RECORD: u64 = 8192;

struct Task {
    tracee: Tracee,
    pid: u32,
    breakpoints: Vec<u64>,
    call: Option<Call>,
    /// Its number in the file.
    stream: Option<(u32, Encoder)>,
}

pub struct Tracer {
    /// `None` if it only waits for a call to end.
    tally: Option<Tally>,
    finder: Option<Finder>,
    tasks: FxHashMap<u32, Task>,
    images: FxHashMap<u32, Image>,
    atlas: Atlas,
    streams: u32,
    most_entries: usize,
    was_called: bool,
    /// The call that the snapshot waits for has ended.
    pub has_fired: bool,
    is_leaving: bool,
    failure: Option<io::Error>,
}

impl Task {
    fn new(tracee: Tracee, tid: u32) -> Self {
        let pid = procfs::status_field(tid, "Tgid").and_then(|pid| pid.parse().ok()).unwrap_or(tid);
        Self { tracee, pid, breakpoints: Vec::new(), call: None, stream: None }
    }

    fn flush(&mut self, transcript: &mut Transcript) {
        if let Some((stream, encoder)) = &mut self.stream {
            transcript.add_packets(*stream, false, &encoder.take_bytes());
        }
    }
}

impl Tracer {
    /// `None` if the options need none.
    pub fn new(options: &Options) -> Option<Self> {
        let tally = (options.flow? == FlowMode::Step).then(|| Tally::new(options.flow_limit.unwrap_or(DEFAULT_LIMIT)));
        let finder = options.flow_function.clone().map(Finder::new);
        let (tasks, images, atlas, streams, most_entries, was_called, has_fired, is_leaving, failure) =
            Default::default();
        let tracer = Self {
            tally,
            finder,
            tasks,
            images,
            atlas,
            streams,
            most_entries,
            was_called,
            has_fired,
            is_leaving,
            failure,
        };
        (tracer.tally.is_some() || tracer.finder.is_some()).then_some(tracer)
    }

    /// A child that is about to exec.
    pub fn seize_child(&mut self, pid: u32) -> io::Result<()> {
        Tracee::seize_tree(pid).map(|tracee| _ = self.tasks.insert(pid, Task::new(tracee, pid)))
    }

    pub fn seize_process(&mut self, pid: u32) -> io::Result<()> {
        let mut failure = None;
        // A thread that starts meanwhile may have a parent that is not traced yet. Later ones come by themselves.
        for tid in (0..4).flat_map(|_| procfs::threads(pid)) {
            if let Entry::Vacant(place) = self.tasks.entry(tid) {
                match Tracee::seize_tree(tid) {
                    Ok(tracee) => _ = place.insert(Task::new(tracee, tid)).tracee.ask_to_stop(),
                    Err(error) => failure = Some(error),
                }
            }
        }
        failure.filter(|_| self.tasks.is_empty()).map_or(Ok(()), Err)
    }

    pub fn begin(&self, transcript: &mut Transcript) {
        if self.tally.is_some() {
            transcript.record(Record::Flow(FlowSetup { is_stepped: true, ..FlowSetup::default() }));
        }
    }

    /// Whether stepping has ended by itself, so that nothing more will be recorded.
    pub fn has_given_up(&self) -> bool {
        self.tally.is_some() && self.is_leaving
    }

    /// Lets every thread go at its next stop.
    pub fn leave(&mut self) {
        if !std::mem::replace(&mut self.is_leaving, true) {
            self.tasks.values().for_each(|task| _ = task.tracee.ask_to_stop());
        }
    }

    pub fn has_left(&self) -> bool {
        !self.tasks.keys().any(|&tid| procfs::is_traced(tid))
    }

    /// `status` is from `waitpid`.
    pub fn take(&mut self, tid: u32, status: i32, transcript: &mut Transcript) {
        let Some(stop) = Stop::of(status) else {
            if let Some(mut task) = self.tasks.remove(&tid) {
                self.end_call(tid, &mut task, libc::WIFEXITED(status), transcript);
                self.end_image(tid, transcript);
            }
            return;
        };
        let mut task = self.tasks.remove(&tid).unwrap_or_else(|| Task::new(Tracee::inherited(tid), tid));
        match self.take_stop(tid, &mut task, stop, transcript) {
            Ok(Resume::Untraced) => {}
            // It was killed meanwhile, which will be reported.
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) => {
                self.end_call(tid, &mut task, false, transcript);
                let _ = task.tracee.set_breakpoints(&[]);
                self.failure.get_or_insert(error);
                self.leave();
            }
            Ok(_) | Err(_) => _ = self.tasks.insert(tid, task),
        }
    }

    fn end_call(&mut self, tid: u32, task: &mut Task, has_exited: bool, transcript: &mut Transcript) {
        if let (Some(call), Some((_, encoder)), Some(tally)) = (task.call.take(), &mut task.stream, &mut self.tally) {
            call.abandon(has_exited, tally.steps, encoder).into_iter().for_each(|address| tally.add(tid, address));
        }
        task.flush(transcript);
    }

    fn end_image(&mut self, pid: u32, transcript: &mut Transcript) {
        // With Intel PT, perf keeps the roster.
        if self.images.remove(&pid).is_some() && self.tally.is_some() {
            transcript.end_image(pid);
        }
    }

    /// Returns how the thread goes on.
    fn take_stop(&mut self, tid: u32, task: &mut Task, stop: Stop, transcript: &mut Transcript) -> io::Result<Resume> {
        let trap = if stop == Stop::Signal(libc::SIGTRAP) { Trap::of(task.tracee.signal_code()?) } else { None };
        let signal = if let (Stop::Signal(signal), None) = (stop, trap) { signal } else { 0 };
        let mut registers = task.tracee.registers()?;
        match stop {
            Stop::Exec => {
                let former = task.tracee.other_id()?;
                self.tasks
                    .remove(&former)
                    .into_iter()
                    .for_each(|mut old| self.end_call(former, &mut old, true, transcript));
                self.end_call(tid, task, true, transcript);
                self.end_image(task.pid, transcript);
                (task.stream, task.breakpoints) = (None, Vec::new());
            }
            Stop::Spawned => {
                let child = task.tracee.other_id()?;
                if procfs::is_traced(child) {
                    self.tasks.entry(child).or_insert_with(|| Task::new(Tracee::inherited(child), child));
                }
            }
            Stop::Interrupted => task.tracee.hide_interruption(&mut registers)?,
            // Under ptrace even an ignored signal interrupts a wait.
            Stop::Signal(_) if signal != 0 && !procfs::handles(tid, signal) => {
                task.tracee.hide_interruption(&mut registers)?
            }
            _ => {}
        }
        if let Entry::Vacant(place) = self.images.entry(task.pid) {
            place.insert(Image::open(task.pid, tid)?);
            self.search(task.pid, tid);
        } else if trap.is_some() && self.images[&task.pid].found.loader_hook == Some(registers.rip) {
            self.search(task.pid, tid);
        }
        if stop != Stop::Spawned {
            self.follow(tid, task, trap, &registers, transcript);
        }

        // A trap that is still to be delivered would kill a thread that is no longer traced.
        let is_released = self.is_leaving && stop != Stop::Spawned && !procfs::is_pending(tid, libc::SIGTRAP);
        let shortcut = task.call.as_ref().and_then(|call| call.shortcut(&registers)).filter(|_| signal == 0);
        let found = &self.images[&task.pid].found;
        let (how, breakpoints): (_, Vec<u64>) = match &task.call {
            _ if is_released => (Resume::Untraced, Vec::new()),
            _ if stop == Stop::Suspended && !self.is_leaving => (Resume::Later, task.breakpoints.clone()),
            None => {
                (Resume::Freely, found.entries.iter().copied().take(MAX_ENTRIES).chain(found.loader_hook).collect())
            }
            Some(call) if self.tally.is_none() => (Resume::Freely, vec![call.returns_to]),
            Some(_) if shortcut.is_some() => (Resume::Freely, shortcut.into_iter().collect()),
            Some(_) => (Resume::OneStep, Vec::new()),
        };
        if is_released {
            self.end_call(tid, task, false, transcript);
        } else if self.is_leaving && stop == Stop::Spawned {
            task.tracee.ask_to_stop()?;
        }
        if breakpoints != task.breakpoints {
            task.tracee.set_breakpoints(&breakpoints)?;
            task.breakpoints = breakpoints;
        }
        task.tracee.resume(how, signal).map(|()| how)
    }

    /// Looks for the function in what the process has mapped now.
    fn search(&mut self, pid: u32, tid: u32) {
        let Some(image) = self.images.get_mut(&pid) else { return };
        image.read_mappings(tid, &mut self.atlas);
        let Some(found) = self.finder.as_mut().map(|finder| finder.find(tid, &self.atlas, &image.space)) else {
            return;
        };
        self.most_entries = self.most_entries.max(found.entries.len());
        if std::mem::replace(&mut image.found, found).entries != image.found.entries {
            self.tasks.values().filter(|task| task.pid == pid).for_each(|task| _ = task.tracee.ask_to_stop());
        }
    }

    /// Starts, advances or ends the thread's call.
    fn follow(
        &mut self,
        tid: u32,
        task: &mut Task,
        trap: Option<Trap>,
        registers: &user_regs_struct,
        transcript: &mut Transcript,
    ) {
        let Some(image) = self.images.get_mut(&task.pid) else { return };
        let is_entry = trap == Some(Trap::Breakpoint) && image.found.entries.contains(&registers.rip);
        if task.call.is_none() && !self.is_leaving && (self.finder.is_none() || is_entry) {
            task.call = Some(if is_entry {
                Call::new(registers.rsp, image.word(registers.rsp))
            } else {
                Call::new(u64::MAX, 0)
            });
            self.was_called = true;
        }
        let Some(call) = &mut task.call else { return };
        let Some(tally) = &mut self.tally else {
            if registers.rip == call.returns_to && registers.rsp > call.entry_sp {
                self.has_fired = true;
                self.leave();
            }
            return;
        };
        let (_, encoder) = task.stream.get_or_insert_with(|| {
            self.streams += 1;
            transcript.begin_stream((task.pid, tid), self.streams);
            (self.streams, Encoder::default())
        });
        let progress = call.observe(trap, registers, tally.steps, encoder);
        progress.ran.into_iter().for_each(|address| tally.add(tid, address));
        if progress.may_have_mapped {
            image.read_mappings(tid, &mut self.atlas);
        }
        if progress.has_ended {
            task.call = None;
        } else if progress.has_moved {
            call.expect(image.instruction(tid, registers.rip, tally.steps, &mut self.atlas, transcript), registers);
        }
        if progress.has_ended || tally.steps.is_multiple_of(STEPS_PER_RECORD) {
            task.flush(transcript);
        }
        if tally.steps >= tally.limit {
            self.leave();
        }
    }

    pub fn finish(mut self, transcript: &mut Transcript) {
        for (tid, mut task) in std::mem::take(&mut self.tasks) {
            self.end_call(tid, &mut task, true, transcript);
        }
        transcript.totals.steps = self.tally.as_ref().map(|tally| tally.steps);
        if let Some(tally) = self.tally.filter(|tally| tally.steps >= tally.limit) {
            let message = format!(
                "stepping ended after {} instructions, and the program ran on; raise --flow-limit",
                count(tally.limit)
            );
            transcript.diagnose("step_limit", message, true);
        }
        if let Some(error) = self.failure {
            transcript.diagnose(
                "trace_failed",
                format!("ptrace failed ({error}), so the program was left to run on"),
                true,
            );
        }
        let Some(name) = self.finder.as_ref().map(Finder::name) else { return };
        let problem = match self.most_entries {
            0 => format!(
                "no function is named {name}; give its whole name as `nm -C` prints it, and keep it from being inlined"
            ),
            count if count > MAX_ENTRIES => {
                format!("{count} functions are named {name}, and only {MAX_ENTRIES} were watched; add its parameters")
            }
            _ if !self.was_called => format!("{name} was never called; it may have been inlined into its callers"),
            _ => return,
        };
        transcript.diagnose("flow_function", problem, true);
    }
}
