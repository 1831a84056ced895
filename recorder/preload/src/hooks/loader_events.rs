//! Learns of each library that is loaded or unloaded later, before its constructors run.
//!
//! The loader calls an empty function around each change, for debuggers to break at. That function is patched. A
//! wrapper around `dlopen` would come too late, and would make glibc search with this library's paths.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr};

use memtrace_shm::plan::Role;

use super::module_lock::ModuleLock;
use super::new_modules;
use super::next::{self, DLOPEN};
use super::{allocators, late_binding};
use crate::arch::call_site::CallSite;
use crate::arch::patch::{self, Route, ScratchRegisters};
use crate::arch::route::Continuation;
use crate::loader::{self, LibraryList};
use crate::patching::{Hook, NearMemory, OtherThreads};
use crate::{config, events, session, unwind};

/// It is made once, and switched on by each attach.
static HOOK: AtomicPtr<Hook> = AtomicPtr::new(null_mut());
/// The last event began a change in a namespace that the loader shows.
static IS_CHANGING: AtomicBool = AtomicBool::new(false);

/// `may_patch` is false where the program's code must stay as it is.
pub fn watch(libraries: &LibraryList, may_patch: bool, others: OtherThreads, _: &ModuleLock) {
    IS_CHANGING.store(config::get().is_loaded_late, Relaxed);
    // SAFETY: the prologue is a single instruction.
    let is_patched = may_patch && hook().or_else(make_hook).is_some_and(|hook| unsafe { hook.switch_on(others) });
    // musl may be built without padding. It does not look at who calls `dlopen`.
    if !is_patched && config::get().glibc_range.is_empty() {
        // SAFETY: the hook forwards to it.
        unsafe { late_binding::redirect_function(libraries, &DLOPEN, on_dlopen as *const () as u64) };
    }
}

pub fn unwatch(libraries: &LibraryList, _: &ModuleLock) {
    hook().into_iter().for_each(Hook::switch_off);
    late_binding::restore_function(libraries, &DLOPEN, on_dlopen as *const () as u64);
}

fn hook() -> Option<&'static Hook> {
    // SAFETY: the pointer is null, or to a hook that is never unmapped.
    unsafe { HOOK.load(Relaxed).as_ref() }
}

fn make_hook() -> Option<&'static Hook> {
    let start =
        loader::event_function().filter(|&start| start != 0 && start.is_multiple_of(patch::FUNCTION_ALIGNMENT))?;
    // SAFETY: these bytes lie on the page of the function's start, or in the code that follows it.
    let (offset, prologue) = patch::empty_function(unsafe { &*(start as *const [u8; 16]) })?;
    let function = start + offset;
    let memory = NearMemory::map(&(function..function), size_of::<Hook>())?;
    let address = memory.range().start;
    let made = Hook::new(address, function, prologue, Role::Housekeeping, Route::KeepingRegisters(on_event))?;
    // SAFETY: the memory is new, and has room for it.
    unsafe { (address as *mut Hook).write(made) };
    HOOK.store(memory.seal(true).then_some(address as *mut Hook)?, Relaxed);
    hook()
}

/// # Safety
/// The loader calls it, with its lock held.
unsafe extern "C" fn on_event(_: &mut ScratchRegisters, _: &CallSite, hook: &Hook) -> Continuation {
    // SAFETY: passed on to the caller.
    if let Some(libraries) = unsafe { LibraryList::new() } {
        take_event(&libraries);
    }
    // In a program that was launched by an earlier recorder, that leads to the hook of the preloaded copy.
    Continuation::jump_to(hook.original())
}

fn take_event(libraries: &LibraryList) {
    let lock = ModuleLock::take();
    if !config::get().is_loaded_late && session::is_recording() {
        allocators::redirect_deep_bindings(libraries);
    }
    let is_consistent = loader::is_consistent();
    let was_changing = IS_CHANGING.swap(!is_consistent, Relaxed);
    if !is_consistent {
        return;
    }
    if !was_changing && loader::hides_namespaces() {
        events::unseen("dlmopen under a glibc before 2.35");
    }
    // SAFETY: the constructors of the new modules have yet to run.
    unsafe { update(libraries, OtherThreads::Absent, &lock) };
}

/// # Safety
/// The arguments are those of musl's `dlopen`.
unsafe extern "C" fn on_dlopen(path: u64, flags: u64) -> u64 {
    // SAFETY: passed on to the caller. musl never unloads a library, and the program has no handle to a new one yet.
    unsafe {
        let handle = DLOPEN.call([path, flags]);
        if let Some(libraries) = LibraryList::new() {
            update(&libraries, OtherThreads::Running, &ModuleLock::take());
        }
        handle
    }
}

/// # Safety
/// As for [`new_modules::patch_added`].
unsafe fn update(libraries: &LibraryList, others: OtherThreads, lock: &ModuleLock) {
    new_modules::refresh(libraries, lock);
    // Before glibc 2.34, some of the functions are in libraries that a program may load late.
    next::resolve(libraries.all().filter(|&library| libraries.added().any(|added| added == library)));
    if session::is_recording() {
        unwind::forget_unloaded_modules();
    }
    // SAFETY: passed on to the caller.
    unsafe { new_modules::patch_added(libraries, others, lock) };
}
