//! CPU samples, context switches and Intel PT from the kernel's perf events.
//!
//! Each CPU has a buffer for each stream, so that a flood of samples cannot push out the mappings and switches that
//! give them meaning.

mod buffer;
mod channel;
mod event;
mod hardware;
mod intel_pt;
mod packets;
mod plan;
mod record;
pub mod self_test;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use memtrace_model::units::bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::procfs;
use channel::{Channel, MIN_BUFFER};
use event::Event;

pub use hardware::{Abilities, DEVICES, KERNEL_REMEDY};
pub use intel_pt::IntelPt;
pub use plan::{Plan, Stream};
pub use record::{Record, Snapshot, What};

const MAX_BUFFER: usize = 4 << 20;

const ALL_BUFFERS: usize = 256 << 20;
const STACK_BYTES: usize = 32 << 10;
pub const MEMORY_REMEDY: &str = "raise `ulimit -l`, or run `sudo sysctl kernel.perf_event_mlock_kb=10240`";

pub struct Session {
    pub plan: Plan,
    buffer_bytes: usize,
    is_flow_cut: bool,
    channels: Vec<Channel>,
    /// In order of time.
    pub queue: VecDeque<Record>,
    /// By thread and channel, when attached: the event that speaks for it. A thread that started meanwhile has two.
    speakers: Option<FxHashMap<(u32, usize), u64>>,
    pub was_throttled: bool,
}

impl Session {
    /// Takes the largest buffers that the limit on locked memory allows.
    pub fn new(cpu_hz: Option<u32>, waits: bool, flow: Option<IntelPt>) -> Result<Self> {
        let (mut plan, cpus) = (Plan { cpu_hz, waits, flow, abilities: Abilities::probe()? }, hardware::online_cpus());
        if let Some((hz, most)) = cpu_hz.zip(procfs::setting("kernel/perf_event_max_sample_rate")) {
            let remedy = format!("ask for less, or run `sudo sysctl kernel.perf_event_max_sample_rate={hz}`");
            ensure!(i64::from(hz) <= most, "the kernel allows {most} samples a second; {remedy}");
        }
        let mut size = MAX_BUFFER.min(1 << (ALL_BUFFERS / (2 * cpus.len())).ilog2());
        loop {
            let places = cpus.iter().flat_map(|&cpu| plan.streams().map(move |stream| (stream, cpu)));
            match places.map(|(stream, cpu)| Channel::open(stream, cpu, size, plan.flow)).collect() {
                Ok(channels) => {
                    let (queue, speakers, was_throttled) = Default::default();
                    let is_flow_cut =
                        flow.zip(plan.flow).is_some_and(|(wanted, got)| got.buffer_bytes < wanted.buffer_bytes);
                    return Ok(Self {
                        plan,
                        is_flow_cut,
                        buffer_bytes: size,
                        channels,
                        queue,
                        speakers,
                        was_throttled,
                    });
                }
                Err(error) if !matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                    return Err(error).context("cannot set up perf's buffers");
                }
                Err(_) if plan.flow.is_some_and(|flow| flow.buffer_bytes > size) => {
                    plan.flow.iter_mut().for_each(|it| it.buffer_bytes /= 2)
                }
                Err(_) if size > MIN_BUFFER => size /= 2,
                Err(_) => bail!("there is no locked memory left for perf's buffers; {MEMORY_REMEDY}"),
            }
        }
    }

    pub fn buffer_bytes(&self) -> usize {
        self.buffer_bytes
    }

    fn stack_bytes(&self) -> usize {
        STACK_BYTES.min(self.buffer_bytes / 8)
    }

    /// What the recording will lack, each with a code and its remedy.
    pub fn shortfalls(&self) -> Vec<(&'static str, String)> {
        let (plan, mut all) = (self.plan, Vec::new());
        if !plan.abilities.sees_kernel {
            let user_only = format!("CPU time leaves out the time in the kernel; for that, {KERNEL_REMEDY}");
            all.extend(plan.cpu_hz.map(|_| ("user_time_only", user_only)));
            let no_stacks = format!("waits have durations but no stacks; for those, {KERNEL_REMEDY}");
            all.extend(plan.waits.then_some(("no_wait_stacks", no_stacks)));
        }
        if self.stack_bytes() < STACK_BYTES
            && plan.streams().any(|it| matches!(it, Stream::Samples | Stream::WaitStacks))
        {
            let size = bytes(self.stack_bytes() as u64);
            all.push((
                "small_buffers",
                format!("locked memory is short, so stacks are cut at {size}; {MEMORY_REMEDY}"),
            ));
        }
        if let Some(size) = plan.flow.filter(|_| self.is_flow_cut).map(|flow| bytes(flow.buffer_bytes as u64)) {
            all.push((
                "small_flow_buffer",
                format!("locked memory is short, so each CPU keeps {size} of flow; {MEMORY_REMEDY}"),
            ));
        }
        all
    }

    /// The buffers last four times as long as this.
    pub fn longest_pause(&self) -> Duration {
        if self.plan.flow.is_some_and(|flow| flow.is_streaming) {
            return Duration::from_micros(500);
        }
        let period_ns = if self.plan.waits { 50_000 } else { self.plan.period_ns().unwrap_or(u64::MAX) };
        Duration::from_nanos(period_ns.saturating_mul((self.buffer_bytes / self.stack_bytes() / 4) as u64))
    }

    /// Follows a thread and all that it starts.
    fn follow(&mut self, tid: u32, from_exec: bool) -> io::Result<()> {
        let stack_bytes = self.stack_bytes();
        for channel in &mut self.channels {
            let mut attribute = self.plan.attribute(channel.stream, channel.cpu, stack_bytes);
            attribute.set_inherit(1);
            attribute.set_disabled(from_exec.into());
            attribute.set_enable_on_exec(from_exec.into());
            let event = Event::open(attribute, tid, Some(channel.cpu))?;
            event.redirect(&channel.buffer.holder)?;
            channel.events.push(event);
        }
        Ok(())
    }

    /// A child that is about to exec.
    pub fn follow_child(&mut self, pid: u32) -> Result<()> {
        self.follow(pid, true).context("cannot open perf events")
    }

    pub fn follow_process(&mut self, pid: u32) -> Result<()> {
        self.speakers = Some(FxHashMap::default());
        let mut followed = FxHashSet::default();
        // A thread that starts meanwhile may have a parent that is not followed yet. Later ones inherit.
        for _ in 0..4 {
            for tid in procfs::threads(pid).into_iter().filter(|&tid| followed.insert(tid)) {
                match self.follow(tid, false).map_err(|error| (error.raw_os_error(), error)) {
                    Ok(()) | Err((Some(libc::ESRCH), _)) => {}
                    Err((Some(libc::EMFILE), _)) => {
                        bail!("each thread takes {} descriptors; raise `ulimit -n`", self.channels.len());
                    }
                    Err((_, error)) => bail!("cannot sample process {pid} ({error}); run as its user, or with sudo"),
                }
            }
        }
        Ok(())
    }

    /// Moves new records to the queue. Returns how full the fullest buffer was, from 0 to 1.
    pub fn gather(&mut self) -> f64 {
        let mut fullest = 0f64;
        for (index, channel) in self.channels.iter_mut().enumerate() {
            let sample = if channel.stream == Stream::Samples { What::Sample } else { What::Leaving };
            fullest = fullest.max(channel.buffer.read(|kind, flags, body| {
                let Some(record) = record::parse(kind, flags, body, sample) else { return };
                let record = Record { cpu: channel.cpu, ..record };
                match (&record.what, &mut self.speakers) {
                    (What::Lost(count), _) => channel.lost += count,
                    (What::TraceLoss(position), _) => channel.trace_losses.push(*position),
                    (What::Throttled, _) => self.was_throttled = true,
                    (What::Fork { .. } | What::Exit | What::Name(_), _) | (_, None) => self.queue.push_back(record),
                    (_, Some(speakers)) => {
                        let speaker = *speakers.entry((record.tid, index)).or_insert(record.event);
                        self.queue.extend((speaker == record.event).then_some(record));
                    }
                }
            }));
        }
        self.queue.make_contiguous().sort_by_key(|record| record.time_ns);
        fullest
    }

    /// New packets by CPU, if they are streamed.
    pub fn drain_flow(&mut self) -> Vec<(u32, packets::Run)> {
        let (mut runs, is_streaming) = (Vec::new(), self.plan.flow.is_some_and(|flow| flow.is_streaming));
        for channel in self.channels.iter_mut().filter(|_| is_streaming) {
            let Some(ring) = channel.buffer.packets() else { continue };
            let losses = std::mem::take(&mut channel.trace_losses);
            runs.extend(ring.drain(&losses).into_iter().map(|run| (channel.cpu, run)));
            channel.events.iter().filter(|_| !losses.is_empty()).for_each(|event| event.set_enabled(true));
        }
        runs
    }

    /// Ends Intel PT, and returns the rest of its packets by CPU.
    pub fn end_flow(&mut self) -> Vec<(u32, packets::Run)> {
        let is_flow = |channel: &Channel| channel.stream == Stream::Flow;
        self.channels
            .iter()
            .filter(|it| is_flow(it))
            .flat_map(|it| &it.events)
            .for_each(|event| event.set_enabled(false));
        self.gather();
        let mut runs = self.drain_flow();
        if self.plan.flow.take().is_some_and(|flow| !flow.is_streaming) {
            runs.extend(self.channels.iter().filter_map(|it| Some((it.cpu, (false, it.buffer.packets()?.snapshot())))));
        }
        self.channels.retain(|channel| !is_flow(channel));
        self.speakers.iter_mut().for_each(FxHashMap::clear);
        runs
    }

    /// The id may go to another thread.
    pub fn forget_thread(&mut self, tid: u32) {
        if let Some(speakers) = &mut self.speakers {
            (0..self.channels.len()).for_each(|index| _ = speakers.remove(&(tid, index)));
        }
    }

    /// The kernel announces a loss only with the next record, and older ones do not count it otherwise.
    pub fn lost(&self, stream: Stream) -> u64 {
        let channels = self.channels.iter().filter(|channel| channel.stream == stream);
        channels.map(|channel| channel.lost.max(channel.events.iter().map(Event::lost).sum())).sum()
    }
}
