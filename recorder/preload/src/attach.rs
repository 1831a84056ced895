//! Joins and leaves a recording in a process that was running already.
//!
//! The recorder stops one thread with ptrace and makes it load this library, whose constructor finds that it is late
//! and joins nothing. The same thread then calls [`attach`] with a memory file that holds the pool, while all others go
//! on running. A library that is loaded late comes last in every lookup, so the hooks take effect only once the
//! bindings of the loaded modules are rewritten. [`detach`] puts those back. The library and the emptied pool stay
//! mapped after that, since another thread may be inside a hook or keep a pointer to one, and a later attach uses the
//! library again and maps its pool in place of the old one.
//!
//! Patches need all other threads to stand still. The recorder sees to that after the attach, and then calls
//! [`begin_recording`].

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use memtrace_shm::Pool;

use crate::hooks::module_lock::ModuleLock;
use crate::hooks::new_modules;
use crate::hooks::python_objects;
use crate::hooks::{late_binding, loader_events};
use crate::loader::LibraryList;
use crate::patching::OtherThreads;
use crate::python::{self, Python};
use crate::sys::{self, Mapping};
use crate::{config, events, imports, init, process, session, thread_states};

/// A thread that waits for room in a closed pool wakes well within this many polls.
const MAX_IDLE_POLLS: usize = 50;
const IDLE_POLL_US: i64 = 1000;

/// Where the last attach has mapped its pool, or 0.
static POOL_ADDRESS: AtomicU64 = AtomicU64::new(0);
static HAS_ALL_BINDINGS: AtomicBool = AtomicBool::new(true);

/// Success shows in `Control::attached_at`.
///
/// # Safety
/// `descriptor` is a file that has the size of a pool, and cannot shrink.
pub unsafe fn attach(descriptor: c_int) {
    // No constructor has run in a library that the recorder has mapped itself.
    init::start(true);
    if !config::get().is_loaded_late {
        return;
    }
    // A recorder that was killed has left its hooks behind.
    detach();
    ModuleLock::release_in_children();
    let place = take_place_of_old_pool();
    thread_states::TABLE.remove_living();
    // SAFETY: no thread uses the old pool any more.
    let Some(mapping) = (unsafe { Mapping::shared(descriptor, size_of::<Pool>(), place) }) else { return };
    POOL_ADDRESS.store(mapping.as_ptr() as u64, Relaxed);
    // SAFETY: the mapping has the size of a pool, for which any content is valid, and it is never unmapped.
    let pool = unsafe { &*mapping.as_ptr().cast::<Pool>() };
    // All hooks come before the first record, or a block could be seen and its free missed.
    let mut all_installed = false;
    with_loader_lock(&mut |libraries, lock| {
        all_installed = late_binding::install(libraries);
        loader_events::watch(libraries, pool.control.allows_patches.load(Relaxed), OtherThreads::Running, lock);
        new_modules::load_all(pool, libraries, lock);
    });
    HAS_ALL_BINDINGS.store(all_installed, Relaxed);
    // SAFETY: start-up resolves the next functions before it sets `is_loaded_late`.
    if unsafe { process::join(pool, core::iter::empty()) } {
        pool.control.attached_at.store(mapping.as_ptr() as u64, Relaxed);
        // SAFETY: the loader has finished with the modules that it lists.
        with_loader_lock(&mut |_, _| _ = Python::get().map(|python| unsafe { python_objects::wrap(python) }));
    }
    report_missing_bindings();
}

fn report_missing_bindings() {
    if !HAS_ALL_BINDINGS.load(Relaxed) {
        events::unredirected();
    }
}

/// Success shows in `Control::awaits_patches`. It fails if a stopped thread is in the middle of loading a library.
///
/// # Safety
/// If `with_patches` is set, no other thread is running or stands within a prologue.
pub unsafe fn begin_recording(with_patches: bool) {
    let Some(pool) = session::open_pool() else { return };
    let lock = ModuleLock::try_take().filter(|_| with_patches);
    if with_patches && lock.is_none() {
        return;
    }
    session::start_recording();
    if let Some(lock) = lock {
        // SAFETY: passed on to the caller.
        unsafe { new_modules::switch_all_on(&lock) };
    }
    report_missing_bindings();
    pool.control.awaits_patches.store(false, Relaxed);
}

/// `None` if there is no old pool, or if a thread is held up in the middle of an event and may yet write to it.
fn take_place_of_old_pool() -> Option<u64> {
    let address = Some(POOL_ADDRESS.swap(0, Relaxed)).filter(|&address| address != 0)?;
    for _ in 0..MAX_IDLE_POLLS {
        if thread_states::TABLE.is_idle() {
            return Some(address);
        }
        sys::sleep_us(IDLE_POLL_US);
    }
    None
}

pub fn detach() {
    process::leave();
    with_loader_lock(&mut |libraries, lock| {
        new_modules::switch_all_off(lock);
        python::unwatch();
        // SAFETY: the loader has finished with the modules that it lists.
        Python::get().into_iter().for_each(|python| unsafe { python_objects::unwrap(python) });
        loader_events::unwatch(libraries, lock);
        late_binding::uninstall(libraries);
    });
}

type Callback<'a> = &'a mut dyn FnMut(&LibraryList, &ModuleLock);

/// Other threads may load and unload libraries meanwhile. `dl_iterate_phdr` is the one way to hold the lock that keeps
/// them from changing the list. musl only ever adds to it.
fn with_loader_lock(mut callback: Callback) {
    unsafe extern "C" fn call_once(_: *mut libc::dl_phdr_info, _: usize, callback: *mut c_void) -> c_int {
        const STOP_ITERATING: c_int = 1;
        // SAFETY: the loader's lock is held, and `callback` is the argument from below.
        unsafe {
            if let Some(libraries) = LibraryList::new() {
                let lock = ModuleLock::take();
                new_modules::refresh(&libraries, &lock);
                (*callback.cast::<Callback>())(&libraries, &lock);
            }
        }
        STOP_ITERATING
    }
    let callback = (&raw mut callback).cast();
    // SAFETY: `callback` outlives the call.
    unsafe {
        match imports::dl_iterate_phdr() {
            Some(iterate) => iterate(call_once, callback),
            None => call_once(core::ptr::null_mut(), 0, callback),
        }
    };
}
