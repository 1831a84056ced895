//! One function for each event that hooks record. All do nothing unless the process is being recorded.
//!
//! [`Kind`] says what each record holds, and whether it is written before or after the call that it describes.

use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use memtrace_shm::plan::Role;
use memtrace_shm::{Kind, PatchOutcome, PlanKey, Request};

use crate::arch::call_site::CallSite;
use crate::loader::Library;
use crate::thread::{self, ThreadGuard};
use crate::tls::{self, ThreadLocals};
use crate::{backpressure, config, exit_snapshot, identity, modules, process, sandbox, session, sys, thread_states};

/// `/proc/thread-self/status` has the figures of memory within this many bytes, unless the process has some 200 groups.
const STATUS_BYTES: usize = 2048;

/// The calling thread's state, if the process is being recorded.
#[inline(always)]
fn recording_thread() -> Option<ThreadGuard> {
    if session::is_recording() { acquire(tls::get()) } else { None }
}

/// The same for a caller that has the thread's variables at hand.
#[inline(always)]
fn recording_thread_of(locals: &ThreadLocals) -> Option<ThreadGuard> {
    if session::is_recording() { acquire(locals) } else { None }
}

#[inline(always)]
fn acquire(locals: &ThreadLocals) -> Option<ThreadGuard> {
    thread::try_acquire_first(locals).or_else(acquire_slowly)
}

#[cold]
fn acquire_slowly() -> Option<ThreadGuard> {
    thread_states::TABLE.while_acquiring(|| {
        process::join_if_forked();
        let gap = &session::open_pool()?.gap;
        if gap.is_open() {
            gap.count_dropped_event();
            return None;
        }
        thread::acquire()
    })
}

#[inline(always)]
pub fn alloc(address: u64, size: u64, site: &CallSite, locals: &ThreadLocals) {
    if let Some(mut thread) = recording_thread_of(locals) {
        thread.write_with_stack(Kind::Alloc, [address, size], site);
    }
}

#[inline(always)]
pub fn free(address: u64, locals: &ThreadLocals) {
    if let Some(mut thread) = recording_thread_of(locals) {
        thread.ring().write(Kind::Free, &[address]);
    }
}

/// The call that follows may free the block. An [`alloc`] or a [`release_outcome`] of this thread must follow.
pub fn may_free(address: u64) {
    if let Some(mut thread) = recording_thread() {
        thread.ring().write(Kind::MayFree, &[address]);
    }
}

/// The call that follows may unmap the pages. A [`remap`] or a [`release_outcome`] of this thread must follow.
pub fn may_unmap(address: u64, length: u64) {
    if let Some(mut thread) = recording_thread() {
        thread.ring().write(Kind::MayUnmap, &[address, length]);
    }
}

/// Says whether the memory of the last [`may_free`] or [`may_unmap`] is gone.
pub fn release_outcome(was_released: bool) {
    if let Some(mut thread) = recording_thread() {
        thread.ring().write(if was_released { Kind::Commit } else { Kind::Cancel }, &[]);
    }
}

pub fn map(address: u64, length: u64, site: &CallSite) {
    if let Some(mut thread) = recording_thread() {
        thread.write_with_stack(Kind::Map, [address, length], site);
    }
}

pub fn remap(address: u64, length: u64, site: &CallSite) {
    if let Some(mut thread) = recording_thread() {
        thread.write_with_stack(Kind::Remap, [address, length], site);
    }
}

/// A file mapping has replaced these pages.
pub fn unmap(address: u64, length: u64) {
    if let Some(mut thread) = recording_thread() {
        thread.ring().write(Kind::Unmap, &[address, length]);
    }
}

/// An allocator has mapped these pages, or is about to unmap them.
pub fn allocator_pages(address: u64, length: u64, is_mapped: bool) {
    if let Some(mut thread) = recording_thread() {
        thread.ring().write(Kind::AllocatorPages, &[address, length, is_mapped.into()]);
    }
}

/// `tid` may be [`thread::OWN_TID`].
pub fn thread_name(tid: u32, name: &[u8]) {
    if let Some(mut thread) = recording_thread() {
        thread.write_name(tid, name);
    }
}

/// Tells the recorder to expect `program` in the process `pid`, so that it can name one that never joins.
pub fn exec(pid: u32, program: &CStr) {
    let replaces_writer = pid == identity::pid();
    if let Some(mut thread) = recording_thread() {
        thread.ring().write_text(Kind::Exec, &[pid.into(), replaces_writer.into()], [program.to_bytes()]);
    }
    if replaces_writer {
        memory_status();
    }
}

pub fn exec_failed(pid: u32) {
    if let Some(mut thread) = recording_thread() {
        thread.ring().write(Kind::ExecFailed, &[pid.into()]);
    }
}

pub fn exiting(own_frames_end: u64) {
    memory_status();
    if let Some(mut thread) = recording_thread() {
        thread.ring().write(Kind::Exiting, &[]);
        exit_snapshot::wait(thread.ring().shared_ring(), own_frames_end);
    }
}

/// Sends the kernel's figures of the process's memory. They go with its address space, so the recorder would come too
/// late for a short program, and for the last moments of any other. What an attached process may do is not known.
#[inline(never)]
fn memory_status() {
    if session::is_recording() && !config::get().is_loaded_late && sandbox::is_unchanged() {
        let mut status = [0; STATUS_BYTES];
        if let Some(length) = sys::read_file_start(c"/proc/thread-self/status", &mut status)
            && let Some(mut thread) = recording_thread()
        {
            thread.ring().write_text(Kind::Status, &[], [status.get(..length).unwrap_or(&[])]);
        }
    }
}

/// This library has added this memory to the process.
pub fn own_memory(range: &Range<u64>) {
    if let Some(mut thread) = recording_thread() {
        thread.ring().write(Kind::OwnMemory, &[range.start, range.end - range.start]);
    }
}

/// Asks the recorder to put the module's plan into the pool.
pub fn plan_wanted(key: PlanKey, library: Library) -> Option<()> {
    let path = |buffer: &mut [u8]| modules::path::write(library, buffer);
    recording_thread()?.ring().write_text_in_place(Kind::PlanWanted, &[key.0], path)
}

/// `roles` are those of the module's hooks.
pub fn patched(key: PlanKey, outcome: PatchOutcome, roles: impl Iterator<Item = Role> + Clone) {
    let has_entry_points = roles.clone().any(|role| matches!(role, Role::EntryPoint(_)));
    let records_blocks = has_entry_points || roles.clone().any(|role| matches!(role, Role::Named(_)));
    if let Some(mut thread) = recording_thread() {
        thread.ring().write(Kind::Patched, &[key.0, outcome as u64, records_blocks.into(), has_entry_points.into()]);
    }
}

/// Returns once the recorder has done what it can. `None` if it is gone.
#[inline(never)]
pub fn request(request: Request, argument: u64) -> Option<()> {
    let mut thread = recording_thread()?;
    let (pool, ring) = (thread.ring().pool(), thread.ring().shared_ring());
    ring.awaits_reply.store(true, Relaxed);
    let fields = [request as u64, argument, sys::pid().into(), sys::tid().into(), identity::pid_namespace()];
    thread.ring().write(Kind::Request, &fields)?;
    backpressure::wake_recorder();
    // Pairs with the recorder's release store.
    backpressure::wait_for(pool, || (!ring.awaits_reply.load(Acquire)).then_some(()))
}

/// The program has used an allocator function whose effect is not recorded.
pub fn unseen(function: &str) {
    if let Some(mut thread) = recording_thread() {
        thread.ring().write_text(Kind::Unseen, &[], [function.as_bytes()]);
    }
}

/// Some calls of an allocator pass the hooks by.
pub fn unredirected() {
    unseen("an entry point that could not be redirected");
}
