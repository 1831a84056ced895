//! What a call of a patched function does, by the function's role.

use core::ffi::{c_char, c_int};
use core::sync::atomic::Ordering::Relaxed;

use memtrace_shm::PatchOutcome;
use memtrace_shm::allocators::ENTRY_POINTS;
use memtrace_shm::effect::{Effect, Size};
use memtrace_shm::plan::{LibcFunction, Patch, Role};

use super::exec::{self, Lookup};
use super::{heap, mappings, named, next, process_calls};
use crate::arch::call_site::CallSite;
use crate::arch::patch::{MAX_STACK_ARGUMENTS, Route, ScratchRegisters};
use crate::arch::route::Continuation;
use crate::arch::stubs::{exit_stub, stub};
use crate::patching::Hook;
use crate::text::{self, CStringList};
use crate::{config, events, plans, sys, tls};

stub!(conventional_stub => on_conventional_call);
stub!(execve_stub => on_execve);
exit_stub!(patched_exit_stub => on_exit);

pub fn route(patch: &Patch, role: Role) -> Route<Hook> {
    match role {
        Role::EntryPoint(_) if patch.has(Patch::IS_CONVENTIONAL) => Route::Conventional(conventional_stub),
        Role::Libc(LibcFunction::Exit) => Route::Conventional(patched_exit_stub),
        Role::Libc(LibcFunction::Execve) => Route::Conventional(execve_stub),
        _ => Route::KeepingRegisters(on_call),
    }
}

/// # Safety
/// `hook` is that of `_exit`.
unsafe extern "C" fn on_exit(status: u64, own_frames_end: u64, hook: &Hook) {
    process_calls::before_exit(own_frames_end);
    // SAFETY: the function takes any status.
    unsafe { next::call(hook.original(), [status]) };
}

/// It saves no registers, since musl's `posix_spawn` may leave it only a kilobyte of stack.
///
/// # Safety
/// The arguments are the program's, for `execve`.
#[allow(clippy::too_many_arguments, reason = "the stub passes six registers, the call site and the hook")]
unsafe extern "C" fn on_execve(
    path: u64,
    arguments: u64,
    given: u64,
    _: u64,
    _: u64,
    _: u64,
    _: &CallSite,
    hook: &Hook,
) -> u64 {
    // SAFETY: passed on to the caller. The environment is as good as the given one.
    unsafe {
        let call = |environment: CStringList| next::call(hook.original(), [path, arguments, environment as u64]);
        exec::replace_program(
            text::c_string_or_empty(path as *const c_char),
            Lookup::AsGiven,
            given as CStringList,
            call,
        )
    }
}

/// # Safety
/// The arguments are the program's, for the function of `hook`.
#[allow(clippy::too_many_arguments, reason = "the stub passes six registers, the call site and the hook")]
unsafe extern "C" fn on_conventional_call(
    first: u64,
    second: u64,
    third: u64,
    fourth: u64,
    fifth: u64,
    sixth: u64,
    site: &CallSite,
    hook: &Hook,
) -> u64 {
    // Nearly all calls have one of two effects. Each gets code of its own, in which the arguments stay in registers.
    macro_rules! record {
        ($name:expr, $effect:expr) => {{
            let call = || next::call(hook.original(), [first, second, third, fourth, fifth, sixth]);
            heap::record($name, $effect, [first, second, third, fourth, fifth, sixth], site, call)
        }};
    }
    let entry = if let Role::EntryPoint(index) = hook.role { ENTRY_POINTS.get(usize::from(index)) } else { None };
    // SAFETY: passed on to the caller. The table describes the function.
    unsafe {
        match entry.map(|entry| (entry.name, entry.effect)) {
            Some((name, Effect::Alloc(Size::At(0)))) => record!(name, Effect::Alloc(Size::At(0))),
            Some((name, Effect::Free)) => record!(name, Effect::Free),
            Some((name, effect)) => record!(name, effect),
            None => next::call(hook.original(), [first, second, third, fourth, fifth, sixth]),
        }
    }
}

/// # Safety
/// The registers are the program's, for the function of `hook`.
unsafe extern "C" fn on_call(registers: &mut ScratchRegisters, site: &CallSite, hook: &Hook) -> Continuation {
    let arguments = registers.arguments;
    // SAFETY: passed on to the caller.
    let mut call = || unsafe { registers.call(hook.original(), stack_arguments(hook.role, site)) };
    match hook.role {
        Role::EntryPoint(index) => match ENTRY_POINTS.get(usize::from(index)) {
            // SAFETY: the table describes the function.
            Some(entry) => _ = unsafe { heap::record(entry.name, entry.effect, arguments, site, call) },
            None => _ = call(),
        },
        Role::Named(_) if heap::is_within_patched_call(site) => _ = call(),
        Role::Named(signature) => named::record(signature, arguments, site, call),
        Role::Housekeeping => {
            let was_inside = tls::get().in_allocator.replace(true);
            call();
            tls::get().in_allocator.set(was_inside);
        }
        Role::Inner => {
            check_for_bypass(site.return_address(), hook);
            return Continuation::jump_to(hook.original());
        }
        Role::Libc(LibcFunction::Mmap) => _ = mappings::mmap(arguments, site, call),
        Role::Libc(LibcFunction::Mremap) => _ = mappings::mremap(arguments, site, call),
        Role::Libc(LibcFunction::Munmap) => _ = mappings::munmap(arguments, site, call),
        Role::Libc(LibcFunction::Prctl) => _ = process_calls::prctl(arguments[0] as c_int, call),
        // These have routes of their own.
        Role::Libc(LibcFunction::Exit | LibcFunction::Execve) => _ = call(),
    }
    Continuation::RETURN
}

/// The words above the return address, for a function that may have arguments there.
fn stack_arguments(role: Role, site: &CallSite) -> &[u64] {
    if !matches!(role, Role::Named(_)) {
        return &[];
    }
    let start = site.sp();
    let last = start + (size_of::<u64>() * (MAX_STACK_ARGUMENTS - 1)) as u64;
    // A coroutine's stack may end right above its first frame.
    let is_whole = sys::page_start(last) < start || sys::is_readable(last);
    let count =
        if is_whole { MAX_STACK_ARGUMENTS } else { (sys::page_start(last) - start) as usize / size_of::<u64>() };
    // SAFETY: the words are on the return address's page, or the kernel has found them readable.
    unsafe { core::slice::from_raw_parts(start as *const u64, count) }
}

fn check_for_bypass(caller: u64, hook: &Hook) {
    let (locals, config) = (tls::get(), config::get());
    let is_inside = locals.in_allocator.get() || locals.in_named_function.get();
    if is_inside || config.own_range.contains(&caller) || plans::is_allocator_call(caller) {
        return;
    }
    // When the recorder attaches, each thread may be past an entry point once.
    if config.is_loaded_late && !locals.was_past_entry.replace(true) {
        return;
    }
    if let Some(slot) = plans::slot_at(hook.function)
        && !slot.was_bypassed.load(Relaxed)
        && let Some(loaded) = slot.plan()
    {
        slot.was_bypassed.store(true, Relaxed);
        events::patched(loaded.key, PatchOutcome::Bypassed, core::iter::empty());
    }
}
