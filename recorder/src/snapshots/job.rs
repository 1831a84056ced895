//! One snapshot, from the stop of its process to its last record.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use memtrace_format::{ProcessId, Record, SnapshotList};
use memtrace_model::diagnostic;
use memtrace_shm::{ExitSnapshots, Ring};
use memtrace_snapshot::{Image, KnownBlocks, Snapshot, Thread};

use super::copy::ProcessCopy;
use super::room::RoomWatch;
use super::scan::{ScanRequest, scan};
use crate::injection::{Libc, StopError, StoppedProcess, StoppedThread};
use crate::module_cache::ModuleCache;
use crate::procfs::{self, Mapping, files};
use crate::trace::{ModuleFile, Trace, build_id_of};
use crate::tracee::permission;

const MAX_QUEUED_PARTS: usize = 16;
const ROOM_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// The ring of an exiting thread that waits. Dropping this lets it go on.
pub struct WaitingExit(pub &'static Ring);

impl Drop for WaitingExit {
    fn drop(&mut self) {
        self.0.exit_state.store(ExitSnapshots::NOT_WAITING, Relaxed);
    }
}

/// A process that stands still for a snapshot.
pub struct Frozen {
    pid: u32,
    stopped: StoppedProcess,
    mappings: Vec<Mapping>,
    epoll_descriptors: Vec<u32>,
    /// There is none if no copy is needed.
    libc: Option<Libc>,
    room: RoomWatch,
}

impl Frozen {
    /// All that takes time is done before the stop.
    pub fn stop(pid: u32, is_exiting: bool) -> Result<Self, StopError> {
        let tid = procfs::living_thread(pid).ok_or(StopError::Ended)?;
        let mappings = procfs::mappings(tid).map_err(|error| StopError::Transient(permission::explain(pid, &error)))?;
        let room = RoomWatch::new(pid);
        let prepare_copy = || {
            room.check(true)?;
            let mut modules = ModuleCache::default();
            let code_map = modules.code_map(&mappings);
            Libc::find(tid, &modules, &code_map)
        };
        let libc = (!is_exiting).then(prepare_copy).transpose().map_err(StopError::Transient)?;
        let epoll_descriptors = procfs::epoll_descriptors(tid);
        let program = procfs::auxiliary_vector(tid);
        let stopped = StoppedProcess::stop(pid, &mappings, is_exiting)?;
        // After an exec, a call to the addresses that were found would run anything.
        let is_same_code = |now: Vec<Mapping>| {
            libc.as_ref().is_none_or(|libc| {
                let code_in = |mappings: &[Mapping]| {
                    mappings.iter().find(|found| found.range.contains(&libc.system_call)).cloned()
                };
                code_in(&now) == code_in(&mappings)
            })
        };
        let stopped_tid = stopped.threads[0].tracee.tid();
        if procfs::auxiliary_vector(stopped_tid) != program || !procfs::mappings(stopped_tid).is_ok_and(is_same_code) {
            return Err(StopError::Transient(anyhow!("it has just called exec")));
        }
        Ok(Self { pid, libc: libc.filter(|_| !stopped.is_suspended), stopped, mappings, epoll_descriptors, room })
    }
}

enum Progress {
    Part(SnapshotList, Vec<u8>),
    Done(Result<Snapshot>),
}

pub struct Job {
    pub process: ProcessId,
    pub pid: u32,
    /// It is dropped when the scan is over, or to end that.
    progress: Option<Receiver<Progress>>,
    outcome: Result<()>,
    // These two are dropped in this order, so that an exiting thread is on its way before the others run again.
    exit: Option<WaitingExit>,
    stopped: Option<StoppedProcess>,
    /// How long the process stood still, unless it still does.
    pause: Duration,
    copy: Option<ProcessCopy>,
    room: RoomWatch,
    last_room_check: Instant,
}

fn describe_thread(pid: u32, StoppedThread { tracee, registers }: &StoppedThread) -> Result<Thread> {
    Ok(Thread {
        name: procfs::thread_name(pid, tracee.tid()).unwrap_or_default(),
        stack_pointer: registers.sp(),
        thread_pointer: registers.thread_pointer(),
        registers: registers.words().into_iter().chain(tracee.vector_registers()?.words()).collect(),
        frames: Vec::new(),
    })
}

impl Job {
    /// `image` has what the trace knows of the process. Its events up to the stop must be in the trace.
    pub fn begin(
        frozen: Frozen,
        process: ProcessId,
        mut image: Image,
        exit: Option<WaitingExit>,
        trace: &mut Trace,
    ) -> Result<Self> {
        let Frozen { pid, mut stopped, mappings, epoll_descriptors, libc, room } = frozen;
        image.threads = stopped.threads.iter().map(|thread| describe_thread(pid, thread)).collect::<Result<_>>()?;
        if let Some(WaitingExit(ring)) = exit.as_ref() {
            image.leave_out_exit_frames(ring.own_frames_end.load(Relaxed));
        }
        let registers = stopped.threads.iter().map(|thread| thread.registers.for_unwinding()).collect();
        let (original_tid, since) = (stopped.threads[0].tracee.tid(), stopped.since);
        image.kernel_words =
            epoll_descriptors.into_iter().flat_map(|found| procfs::epoll_data(original_tid, found)).collect();
        let copy = libc.map(|libc| ProcessCopy::make(pid, &mut stopped, &mappings, libc)).transpose()?;
        let stopped = Some(stopped).filter(|_| copy.is_none());

        let is_partly_recorded = image.known_blocks == KnownBlocks::Partial;
        let pause = since.elapsed();
        trace.writer.write(Record::Snapshot { process, is_partly_recorded, is_mid_run: exit.is_none() });
        let frozen_tid = copy.as_ref().map_or(original_tid, ProcessCopy::pid);
        let request = ScanRequest { original_tid, frozen_tid, image, registers };
        let (sender, receiver) = sync_channel(MAX_QUEUED_PARTS);
        // If no thread can be had, the closed channel says so.
        let _ = std::thread::Builder::new().spawn(move || {
            let cancelled = |_| memtrace_snapshot::Error::Cancelled;
            let result = scan(request, &mut |list, pairs| sender.send(Progress::Part(list, pairs)).map_err(cancelled));
            let _ = sender.send(Progress::Done(result));
        });
        let (progress, last_room_check) = (Some(receiver), Instant::now());
        Ok(Self { process, pid, progress, outcome: Ok(()), exit, stopped, pause, copy, room, last_room_check })
    }

    pub fn copy_pid(&self) -> Option<u32> {
        self.copy.as_ref().map(ProcessCopy::pid)
    }

    /// Writes what has been found meanwhile. Returns the outcome once all is over.
    pub fn advance(&mut self, trace: &mut Trace) -> Option<Result<()>> {
        if self.progress.is_some() {
            self.outcome = self.take_progress(trace)?;
            self.end_scan();
        }
        let is_over = self.copy.as_ref().is_none_or(ProcessCopy::reap_if_dead);
        is_over.then(|| std::mem::replace(&mut self.outcome, Ok(())))
    }

    /// [`Self::advance`] must still be called until all is over.
    pub fn give_up(&mut self, cause: Error) {
        if self.progress.is_some() {
            self.outcome = Err(cause);
            self.end_scan();
        }
    }

    fn end_scan(&mut self) {
        (self.progress, self.exit, self.stopped) = (None, None, None);
        self.copy.iter().for_each(ProcessCopy::kill);
    }

    fn take_progress(&mut self, trace: &mut Trace) -> Option<Result<()>> {
        if self.last_room_check.elapsed() > ROOM_CHECK_INTERVAL {
            self.last_room_check = Instant::now();
            if let Err(error) = self.room.check(self.copy.is_some()) {
                return Some(Err(error));
            }
        }
        for _ in 0..MAX_QUEUED_PARTS {
            match self.progress.as_ref()?.try_recv() {
                Ok(Progress::Part(list, pairs)) => {
                    trace.writer.write(Record::SnapshotPart { process: self.process, list, pairs });
                    trace.writer.flush_if_full();
                }
                Ok(Progress::Done(result)) => return Some(result.map(|snapshot| self.write_end(snapshot, trace))),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Some(Err(anyhow!("the recorder could not search it"))),
            }
        }
        None
    }

    fn write_end(&self, mut snapshot: Snapshot, trace: &mut Trace) {
        if let Some(note) = snapshot.note.take() {
            trace.report(diagnostic::OUTSIDE_HEAP, format!("process {}: {note}", self.pid));
        }
        let pid = Some(self.copy_pid().unwrap_or(self.pid));
        let pause = self.stopped.as_ref().map_or(self.pause, |stopped| stopped.since.elapsed());
        let records = snapshot.last_records(self.process, Some(pause.as_nanos() as u64), |module| {
            let (path, build_id) = (files::without_deleted_suffix(&module.path), module.build_id.clone());
            build_id.as_deref().and_then(|id| trace.modules.find(id)).unwrap_or_else(|| {
                let file = files::candidates(pid, &path).find(|file| build_id_of(file) == build_id);
                trace.modules.intern(ModuleFile { path, build_id, file, pid }, &mut trace.writer)
            })
        });
        for record in records {
            trace.writer.write(record);
            trace.writer.flush_if_full();
        }
        trace.writer.totals.snapshots += 1;
    }
}
