//! Gets the plan of each module that is loaded, and patches the module before its code runs.
//!
//! The pool has the plans of all binaries that any process has had so far. For another one, the process asks the
//! recorder and waits. An attached process finds those of its modules there before it joins.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use memtrace_shm::plan::{Patch, Role};
use memtrace_shm::{PatchOutcome, PlanKey, Pool};

use super::module_lock::ModuleLock;
use super::patched;
use crate::loader::{self, Library, LibraryList, initial_stack};
use crate::patching::{self, Hook, OtherThreads, slow_switch};
use crate::plans::{self, LoadedPlan};
use crate::{backpressure, config, events, python, sampling, session, sys, unwind};

pub fn refresh(libraries: &LibraryList, _: &ModuleLock) {
    libraries.refresh(patching::unload);
}

/// Applies the plans of the modules that the last [`refresh`] has added.
///
/// # Safety
/// `others` is true of those modules.
pub unsafe fn patch_added(libraries: &LibraryList, others: OtherThreads, _: &ModuleLock) {
    let Some(pool) = session::open_pool().filter(|_| session::is_recording()) else { return };
    let apply = |library: Library, key: PlanKey, words: &[AtomicU64]| match load(pool, library, key, words) {
        // SAFETY: passed on to the caller.
        Some(loaded) => unsafe { switch_on(loaded, others) },
        None if words.is_empty() => {}
        None => events::patched(key, PatchOutcome::Failed, core::iter::empty()),
    };
    let with_keys = || libraries.added().filter_map(|library| Some((library, key_of(library)?)));
    let mut has_asked = false;
    for (library, key) in with_keys() {
        match pool.plans.find(key) {
            Some(words) => apply(library, key, words),
            None => has_asked |= events::plan_wanted(key, library).is_some(),
        }
    }
    if has_asked {
        backpressure::wake_recorder();
        for (library, key) in with_keys().filter(|(library, _)| plans::of_module(library.link_map()).is_none()) {
            if let Some(words) = backpressure::wait_for(pool, || pool.plans.find(key)) {
                apply(library, key, words);
            }
        }
    }
}

/// Loads the plans that `pool` has for the modules of a process that is running, and leaves their hooks off.
pub fn load_all(pool: &Pool, libraries: &LibraryList, _: &ModuleLock) {
    for library in libraries.of_all_namespaces() {
        let loaded = key_of(library).and_then(|key| load(pool, library, key, pool.plans.find(key)?));
        if loaded.is_none() {
            // It may be an earlier attach's, and stays mapped for a thread that is still in its hooks.
            plans::remove(library.link_map());
        }
    }
    // SAFETY: the recorder has stopped this thread outside the allocator.
    plans::all().for_each(|loaded| unsafe { slow_switch::set_in_all_threads(loaded, true) });
}

/// # Safety
/// No other thread is running, or stands within a prologue.
pub unsafe fn switch_all_on(_: &ModuleLock) {
    // SAFETY: passed on to the caller.
    plans::all().for_each(|loaded| unsafe { switch_on(loaded, OtherThreads::Absent) });
}

pub fn switch_all_off(_: &ModuleLock) {
    plans::all().flat_map(patching::hooks_of).for_each(Hook::switch_off);
    // SAFETY: the recorder has stopped this thread outside the allocator.
    plans::all().for_each(|loaded| unsafe { slow_switch::set_in_all_threads(loaded, false) });
}

/// `None` for a module that needs no plan: this library, the vDSO, and glibc and its loader.
fn key_of(library: Library) -> Option<PlanKey> {
    let (config, start) = (config::get(), library.address_range().start);
    let is_known = [&config.own_range, &config.glibc_range].iter().any(|range| range.contains(&start));
    if is_known || library.has_code_at(config.loader_code.start) || library.is_vdso() {
        return None;
    }
    if let id @ [_, ..] = library.build_id() {
        return Some(PlanKey::of_build_id(id));
    }
    let is_executable = library.is_program() && !initial_stack::is_loader_run_as_program();
    let path = if library.is_program() { initial_stack::program_path() } else { library.name() };
    let status =
        is_executable.then(|| sys::file_status(c"/proc/self/exe")).flatten().or_else(|| sys::file_status(path))?;
    Some(PlanKey::of_file(status.st_ino, status.st_size as u64, status.st_mtime, status.st_mtime_nsec))
}

fn load(pool: &Pool, library: Library, key: PlanKey, words: &[AtomicU64]) -> Option<&'static LoadedPlan> {
    let config = config::get();
    let has_redirected_exports = config.is_in_allocator(library.address_range().start);
    let router = |patch: &Patch, role: Role| {
        let is_redundant = has_redirected_exports && patch.has(Patch::IS_ONLY_EXPORTED);
        // The recorder attaches to an attached process's children itself, and never keeps it waiting at its exit.
        let is_for_launch = config.is_loaded_late && role.is_for_launched_program();
        let is_wanted = pool.control.allows_patches.load(Relaxed) && !is_redundant && !is_for_launch;
        is_wanted.then(|| patched::route(patch, role))
    };
    let is_new_module = plans::of_module(library.link_map()).is_none();
    let loaded = patching::load(library, key, words, &router)?;
    python::adopt(loaded, library.address_range().start, is_new_module);
    let eh_frame = loaded.plan.eh_frame;
    if eh_frame.start < eh_frame.end && library.eh_frame_header() == 0 {
        let section = loaded.bias.wrapping_add(eh_frame.start)..loaded.bias.wrapping_add(eh_frame.end);
        if let Some(header) = unwind::build_index(library, section) {
            loader::set_eh_frame_header(library.link_map(), header);
        }
    }
    Some(loaded)
}

/// A block whose free is not seen would be a false leak, so a module gets all of its hooks or none.
///
/// # Safety
/// As for [`Hook::switch_on`].
unsafe fn switch_on(loaded: &LoadedPlan, others: OtherThreads) {
    let hooks = patching::hooks_of(loaded);
    if hooks.is_empty() {
        return;
    }
    // The fast path ignores its caller, so it would count an allocator's own calls of malloc too.
    sampling::disable_fast_path();
    // SAFETY: passed on to the caller.
    let are_all_on = hooks.iter().all(|hook| unsafe { hook.switch_on(others) });
    if !are_all_on {
        hooks.iter().for_each(Hook::switch_off);
    }
    slow_switch::set(loaded, are_all_on);
    events::own_memory(&loaded.mapping);
    let outcome = if are_all_on { PatchOutcome::Applied } else { PatchOutcome::Failed };
    events::patched(loaded.key, outcome, hooks.iter().map(|hook| hook.role));
}
