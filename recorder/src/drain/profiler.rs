//! Turns perf's records into the file's samples, thread states and control flow.

use memtrace_binaries::arch::HostRegisters;
use memtrace_format::{self as file, StackId, ThreadState};
use memtrace_model::units::counted;

use super::roster::{Image, Task};
use super::snapshots::Snapshots;
use super::transcript::Transcript;
use crate::perf::{MEMORY_REMEDY, Record, RecordBody, Session, StackSample, Stream, TraceData};
use crate::procfs;

const SLEEPER_STACK_BYTES: usize = 64 << 10;
/// The clock is steered against the TSC, so the two are compared now and then.
const ANCHOR_INTERVAL_NS: u64 = 250_000_000;

pub struct Profiler {
    pub session: Session,
    snapshots: Snapshots,
    /// It stays so after the snapshot, since the records from before that may still be waiting.
    has_flow: bool,
    next_anchor_ns: u64,
}

fn anchor(transcript: &mut Transcript) {
    let (tsc, time) = transcript.clock.read_tsc();
    transcript.record(file::Record::FlowTime { tsc, time });
}

impl Profiler {
    /// Comes before the program starts, since reading the kernel's symbols takes a while.
    pub fn new(session: Session) -> Self {
        let snapshots = Snapshots::new(session.plan.capabilities.sees_kernel && session.plan.cpu_hz.is_some());
        Self { has_flow: session.plan.flow.is_some(), session, snapshots, next_anchor_ns: 0 }
    }

    pub fn begin(&self, transcript: &mut Transcript) {
        let plan = self.session.plan;
        if let Some(period_ns) = plan.period_ns() {
            transcript.record(file::Record::Cpu { period_ns, event: plan.capabilities.event_name().into() });
            transcript.totals.cpu_samples = Some(0);
        }
        if plan.waits {
            transcript.record(file::Record::Waits);
            transcript.totals.waits = Some(0);
        }
        plan.flow.into_iter().for_each(|flow| transcript.record(file::Record::Flow(flow.setup)));
        self.session.limitations().into_iter().for_each(|(kind, message)| transcript.note_said(kind.code, message));
    }

    /// Learns from `/proc` what perf would have told of a process, had it been there from its start.
    fn adopt(&mut self, pid: u32, transcript: &mut Transcript) {
        let image = transcript.roster.entry(pid).or_default();
        image.command = procfs::command_line(pid).unwrap_or_default();
        image.space = self.snapshots.atlas.space_of(&procfs::mappings(pid).unwrap_or_default());
        procfs::threads(pid).into_iter().for_each(|tid| _ = transcript.task(pid, tid));
    }

    /// Also finds the threads that are blocked already. They may stay so throughout, and never cause a record.
    pub fn attach(&mut self, pid: u32, transcript: &mut Transcript) {
        self.adopt(pid, transcript);
        for tid in procfs::threads(pid).into_iter().filter(|_| self.session.plan.waits) {
            match procfs::status_field(tid, "State").and_then(|state| state.chars().next()) {
                Some('R') => transcript.set_state(pid, tid, ThreadState::Running, StackId(0)),
                None | Some('Z' | 'X') => transcript.end_task(pid, tid),
                Some(_) => {
                    let stack = procfs::sleep(pid, tid).map(|procfs::Sleep { sp, ip, .. }| {
                        let (registers, stack) =
                            (Some(HostRegisters { ip, sp, bp: 0 }), procfs::memory(pid, sp, SLEEPER_STACK_BYTES));
                        self.snapshots.stack(
                            pid,
                            &StackSample { kernel_frames: Vec::new(), registers, stack },
                            transcript,
                        )
                    });
                    transcript.totals.waits.iter_mut().for_each(|count| *count += 1);
                    transcript.set_state(pid, tid, ThreadState::Blocked, stack.unwrap_or_default());
                }
            }
        }
    }

    /// Reads perf's buffers, and returns how full the fullest was, from 0 to 1.
    pub fn gather(&mut self, transcript: &mut Transcript) -> f64 {
        let share = self.session.read_buffers();
        if self.session.plan.flow.is_some() && transcript.clock.now_ns() >= self.next_anchor_ns {
            self.next_anchor_ns = transcript.clock.now_ns() + ANCHOR_INTERVAL_NS;
            anchor(transcript);
        }
        self.session
            .drain_flow()
            .into_iter()
            .for_each(|data: TraceData| transcript.add_packets(data.cpu, data.follows_loss, &data.bytes));
        share
    }

    /// Takes the snapshot, unless that is done.
    pub fn end_flow(&mut self, transcript: &mut Transcript) {
        if self.session.plan.flow.is_some() {
            self.session
                .end_flow()
                .into_iter()
                .for_each(|data: TraceData| transcript.add_packets(data.cpu, data.follows_loss, &data.bytes));
            anchor(transcript);
        }
    }

    /// Of the next record, unless that is after the clock's last tick.
    pub fn next_stamp(&self, transcript: &Transcript) -> Option<u64> {
        transcript.clock.stamp_of_monotonic(self.session.queue.front()?.time_ns)
    }

    pub fn take_next(&mut self, transcript: &mut Transcript) {
        let Some(Record { time_ns, pid, tid, cpu, body: what }) = self.session.queue.pop_front() else { return };
        transcript.advance_to_monotonic(time_ns);
        if !transcript.roster.contains_key(&pid)
            && !matches!(what, RecordBody::Fork { .. } | RecordBody::Exec(_) | RecordBody::Exit)
        {
            self.adopt(pid, transcript);
        }
        let (has_flow, time) = (self.has_flow, transcript.clock.ns_of_monotonic(time_ns));
        let arrives =
            matches!(what, RecordBody::Switch(ThreadState::Running) | RecordBody::Exec(_) | RecordBody::TraceStart);
        if has_flow && !arrives && matches!(what, RecordBody::Switch(_)) {
            transcript.record(file::Record::FlowContext { time, stream: cpu, is_running: false });
        }
        match what {
            RecordBody::Switch(_) if !self.session.plan.waits => {}
            RecordBody::Sample(snapshot) => {
                let weight_ns = self.weigh(transcript.task(pid, tid), time_ns);
                let (stack, thread) =
                    (self.snapshots.stack(pid, &snapshot, transcript), transcript.thread_in_roster(pid, tid));
                transcript.record_by(thread, file::Record::Sample { stack, weight_ns });
                transcript.totals.cpu_samples.iter_mut().for_each(|count| *count += 1);
            }
            RecordBody::WaitStack(snapshot) => {
                // Most of the switches of a busy thread are preemptions, whose stacks nobody needs.
                let next = self.session.queue.iter().find(|record| record.tid == tid);
                if !matches!(next, Some(Record { body: RecordBody::Switch(ThreadState::Preempted), .. })) {
                    transcript.task(pid, tid).leaving = self.snapshots.stack(pid, &snapshot, transcript);
                }
            }
            RecordBody::Switch(state) => {
                let (stack, is_wait) =
                    (std::mem::take(&mut transcript.task(pid, tid).leaving), state == ThreadState::Blocked);
                transcript.totals.waits.iter_mut().for_each(|count| *count += u64::from(is_wait));
                transcript.set_state(pid, tid, state, if is_wait { stack } else { StackId(0) });
            }
            RecordBody::Map(mapping) => {
                let (image, atlas) = (transcript.roster.entry(pid).or_default(), &mut self.snapshots.atlas);
                atlas.map(&mut image.space, &mapping);
                if let Some(region) = image.space.get(&mapping.range.start).copied().filter(|_| image.is_told) {
                    transcript.tell_mapping((pid, tid), time, &mapping.range, region, atlas);
                }
            }
            RecordBody::Name(name) => transcript.rename_task(pid, tid, name),
            RecordBody::Exec(name) => self.exec(pid, name, time_ns, transcript),
            RecordBody::Fork { parent_pid, parent_tid } => {
                self.fork((pid, tid), (parent_pid, parent_tid), time_ns, transcript)
            }
            RecordBody::Exit => {
                self.session.forget_thread(tid);
                transcript.end_task(pid, tid);
                if transcript.roster.get(&pid).is_some_and(|image| image.tasks.is_empty()) {
                    transcript.end_image(pid);
                }
            }
            RecordBody::TraceStart => {}
        }
        if has_flow && arrives {
            transcript.switch_stream((pid, tid), cpu, time, &self.snapshots.atlas);
        }
    }

    /// While the kernel tunes a cycle event to its rate, samples come faster; none stands for time that has not passed.
    fn weigh(&self, task: &mut Task, time_ns: u64) -> u64 {
        let period_ns = self.session.plan.period_ns().unwrap_or(0);
        if !self.session.plan.capabilities.has_cycles {
            return period_ns;
        }
        let unclaimed_ns = (task.sampled.1 + time_ns.saturating_sub(task.sampled.0)).min(2 * period_ns);
        task.sampled = (time_ns, unclaimed_ns.saturating_sub(period_ns));
        unclaimed_ns.min(period_ns)
    }

    fn exec(&mut self, pid: u32, name: Vec<u8>, time_ns: u64, transcript: &mut Transcript) {
        transcript.end_image(pid);
        // By now the process may have ended, or gone on to yet another program.
        let is_current = procfs::thread_name(pid, pid).as_ref() == Some(&name);
        let command = procfs::command_line(pid).filter(|_| is_current).unwrap_or_else(|| name.clone());
        let image = transcript.roster.entry(pid).or_default();
        image.command = command;
        let task = image.tasks.entry(pid).or_default();
        (task.name, task.sampled) = (name, (time_ns, 0));
        if self.session.plan.waits {
            transcript.set_state(pid, pid, ThreadState::Running, StackId(0));
        }
    }

    fn fork(
        &mut self,
        (pid, tid): (u32, u32),
        (parent_pid, parent_tid): (u32, u32),
        time_ns: u64,
        transcript: &mut Transcript,
    ) {
        if !transcript.roster.contains_key(&parent_pid) {
            self.adopt(parent_pid, transcript);
        }
        let name = transcript.task(parent_pid, parent_tid).name.clone();
        if pid != parent_pid {
            transcript.end_image(pid);
            let mut child = Image::default();
            let parent = &transcript.roster[&parent_pid];
            (child.parent, child.command, child.space) = (parent.id(), parent.command.clone(), parent.space.clone());
            transcript.roster.insert(pid, child);
        }
        let task = transcript.roster.entry(pid).or_default().tasks.entry(tid).or_default();
        (task.name, task.sampled) = (name, (time_ns, 0));
    }

    pub fn finish(self, transcript: &mut Transcript) {
        for (stream, code, noun, effect) in [
            (Stream::Samples, "lost_samples", "CPU sample", "lower the rate of --cpu"),
            (Stream::WaitStacks, "lost_wait_stacks", "stack", "their waits are under [no stack]"),
            (Stream::Sideband, "lost_switches", "record", "waits may be too long or short, and frames unnamed"),
        ] {
            if let lost @ 1.. = self.session.lost_records(stream) {
                let lost = counted(lost, noun);
                let message = format!(
                    "perf lost {lost} as the recorder fell behind: {effect}. For larger buffers, {MEMORY_REMEDY}"
                );
                transcript.diagnose(code, message, true);
            }
        }
        if self.session.was_throttled {
            let message = "the kernel paused sampling because it took too long; lower the rate of --cpu";
            transcript.diagnose("throttled", message.into(), true);
        }
    }
}
