//! Joins this process to a recording, again after each fork, and leaves it.
//!
//! A forked child inherits the pool's mapping, and pointers to rings that its parent is still writing. So the epoch and
//! all tables that name rings or announced modules are in memory that the kernel zeroes in the child. The fork handler
//! then joins afresh: it takes a new process number, which makes every inherited thread state stale, and tells the
//! recorder the parent's. After a raw `clone`, which runs no handler, the first event finds the epoch zero and does the
//! same. A vfork child shares its parent's memory, and writes to the ring of the suspended thread.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

use memtrace_shm::{Kind, Pool};

use crate::epoch::{self, Epoch};
use crate::loader::{LibraryList, initial_stack};
use crate::wiped_on_fork::Wipe;
use crate::{
    config, identity, imports, modules, python, sampling, session, sys, thread, thread_states, tls_table, unwind,
};

/// What holds for one recording only.
static TABLES: [&dyn Wipe; 5] =
    [&epoch::CURRENT, &python::ANNOUNCED, &modules::TABLE, &unwind::RULE_CACHE, &sampling::TRACKED_ADDRESSES];

fn wiped_on_fork() -> impl Iterator<Item = &'static dyn Wipe> {
    TABLES.into_iter().chain([&thread_states::TABLE as &dyn Wipe, &python::READERS])
}

/// Starts to record into `pool`, and returns whether that worked.
///
/// # Safety
/// `next::MALLOC` and `next::FREE` are resolved, unless this library is injected.
pub unsafe fn join<'a>(pool: &'static Pool, arguments: impl Iterator<Item = &'a CStr>) -> bool {
    // Threads tell their old state from a current one by the number, so after an earlier recording it must be new.
    let earlier_number = identity::replace_number(0);
    pool.control.last_process.fetch_max(earlier_number, Relaxed);
    // The fast path ignores its caller, so it would count an allocator's own calls of malloc too.
    let allows_fast_path = !config::get().has_allocators() && !config::get().is_injected;
    let mean = pool.control.sample_bytes.load(Relaxed);
    // SAFETY: passed on to the caller.
    unsafe { sampling::configure(mean, sampling::is_only_mean_so_far(mean) && allows_fast_path) };
    // SAFETY: the pool fills whole pages, and this only keeps it out of core dumps.
    unsafe { sys::advise(pool, libc::MADV_DONTDUMP) };
    for table in wiped_on_fork() {
        table.wipe_in_children();
    }
    if earlier_number == 0 {
        register_fork_handler();
    }
    session::set_pool(pool);
    identity::refresh_pid_namespace();
    let is_announced = announce(arguments.map(CStr::to_bytes_with_nul)).is_some();
    // A recorder that has died meanwhile gives no number, and the next must not repeat an old one.
    identity::replace_number(identity::number().max(earlier_number));
    if is_announced {
        announce_program();
        // This comes last, since nobody reads the pool during an attach: other threads could take all of its pages.
        if !pool.control.awaits_patches.load(Relaxed) {
            session::start_recording();
        }
    }
    is_announced
}

/// Without a handler, a child joins at its first event.
fn register_fork_handler() {
    // SAFETY: this library is never unloaded, so the handler stays valid.
    unsafe {
        if let Some(register) = imports::glibc_register_atfork() {
            register(None, None, Some(fork_handler), 0);
        } else if let Some(register) = imports::musl_atfork() {
            register(None, None, Some(fork_handler));
        }
    }
}

/// Stops recording, and gives back the memory of the tables.
pub fn leave() {
    session::end();
    // SAFETY: it does not allow the fast path.
    unsafe { sampling::configure(0, false) };
    for table in TABLES {
        table.discard();
    }
}

/// Joins if this is a forked child in which no fork handler has run.
pub fn join_if_forked() {
    if epoch::current() == Epoch::NOT_JOINED {
        join_as_child();
    }
}

/// # Safety
/// The process has just been forked, and so has one thread.
unsafe extern "C" fn fork_handler() {
    if epoch::current() != Epoch::NOT_JOINED {
        if identity::pid() == sys::pid() {
            // An earlier handler has allocated, and so made the child join.
            return;
        }
        // An emulator has ignored MADV_WIPEONFORK.
        for table in wiped_on_fork() {
            // SAFETY: passed on to the caller.
            unsafe { table.overwrite_with_zeros() };
        }
    }
    join_as_child();
}

fn join_as_child() {
    // A parent that is not visible is in another PID namespace.
    if sys::parent_pid() == 0 {
        identity::refresh_pid_namespace();
    }
    if announce(core::iter::empty()).is_some() {
        session::start_recording();
    } else if let Some(pool) = session::open_pool().filter(|pool| pool.control.allows_gaps.load(Relaxed)) {
        // Nothing that the process wrote after the gap could be understood.
        pool.gap.dropped_processes.fetch_add(1, Relaxed);
        session::end();
    }
}

/// Takes a process number, and tells the recorder of the process and of the memory that this library has added to it.
fn announce<'a>(command_line: impl Iterator<Item = &'a [u8]>) -> Option<()> {
    let pool = session::open_pool()?;
    let number = pool.control.last_process.fetch_add(1, Relaxed).wrapping_add(1);
    let parent_number = identity::replace_number(number);
    identity::refresh_pid();
    epoch::start(number);
    sampling::reseed(pool.control.token.load(Relaxed) ^ u64::from(number));

    let mut thread = thread::acquire()?;
    let ring = thread.ring();
    ring.write_text(Kind::Process, &[parent_number.into(), initial_stack::is_static_program().into()], command_line)?;
    let own_range = &config::get().own_range;
    ring.write(Kind::OwnMemory, &[own_range.start, own_range.end - own_range.start]);
    ring.write(Kind::OwnMemory, &[core::ptr::from_ref(pool) as u64, size_of::<Pool>() as u64]);
    if config::get().is_injected {
        ring.write(Kind::OwnMemory, &[tls_table::address(), tls_table::TABLE_BYTES as u64]);
    }
    Some(())
}

/// The recorder inspects the main program for allocators that we cannot see, even if no stack ever holds it.
fn announce_program() {
    if let Some(mut thread) = thread::acquire()
        && let Some(program) = LibraryList::program()
    {
        modules::slot_of(program, thread.ring());
    }
}
