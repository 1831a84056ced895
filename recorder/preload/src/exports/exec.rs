//! Every way to start a program. glibc's forms call one another directly, so each needs its own hook.
//!
//! The exec forms also run in vfork children, on the parent's memory and ring, while the parent is suspended.

use core::ffi::{c_char, c_int};
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::stubs::variadic_stub;
use crate::hooks::environment;
use crate::hooks::exec::{Lookup, replace_program, start_program};
use crate::hooks::next::{EXECVE, EXECVEAT, EXECVPE, FEXECVE, Next, POPEN, POSIX_SPAWN, POSIX_SPAWNP, SYSTEM};
use crate::text::{self, CStringList};
use crate::{events, imports, init};

fn lookup_of(next: &Next) -> Lookup {
    let searches = [&EXECVPE, &POSIX_SPAWNP].into_iter().any(|searching| core::ptr::eq(searching, next));
    if searches { Lookup::InPath } else { Lookup::AsGiven }
}

/// Records an exec, and calls `next` with the arguments that `with_environment` makes from the prepared environment.
///
/// # Safety
/// `path` is null or a C string, `given` is null or an environment, and the arguments suit `next`.
unsafe fn exec<const N: usize>(
    next: &'static Next,
    path: *const c_char,
    given: CStringList,
    with_environment: impl FnOnce(u64) -> [u64; N],
) -> c_int {
    let next = init::ensure_initialized(next);
    // SAFETY: passed on to the caller.
    unsafe {
        let program = text::c_string_or_empty(path);
        replace_program(program, lookup_of(next), given, |prepared| next.call(with_environment(prepared as u64)))
            as c_int
    }
}

/// For the forms that come down to `execve` or `execvpe`. They do not call those by name, since the program may define
/// its own.
///
/// # Safety
/// The arguments are those of `execve`.
unsafe fn exec_path(next: &'static Next, path: *const c_char, arguments: CStringList, given: CStringList) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe { exec(next, path, given, |prepared| [path as u64, arguments as u64, prepared]) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execve(path: *const c_char, arguments: CStringList, given: CStringList) -> c_int {
    // SAFETY: this is the program's own call.
    unsafe { exec_path(&EXECVE, path, arguments, given) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(name: *const c_char, arguments: CStringList, given: CStringList) -> c_int {
    // SAFETY: this is the program's own call.
    unsafe { exec_path(&EXECVPE, name, arguments, given) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fexecve(descriptor: u64, arguments: CStringList, given: CStringList) -> c_int {
    // SAFETY: this is the program's own call. The first of its arguments stands in for the path.
    unsafe {
        let name = arguments.as_ref().copied().unwrap_or_default();
        exec(&FEXECVE, name, given, |prepared| [descriptor, arguments as u64, prepared])
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execveat(
    directory: u64,
    path: *const c_char,
    arguments: CStringList,
    given: CStringList,
    flags: u64,
) -> c_int {
    // SAFETY: this is the program's own call.
    unsafe { exec(&EXECVEAT, path, given, |prepared| [directory, path as u64, arguments as u64, prepared, flags]) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: *const c_char, arguments: CStringList) -> c_int {
    // SAFETY: this is the program's own call.
    unsafe { exec_path(&EXECVE, path, arguments, environment::current()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(name: *const c_char, arguments: CStringList) -> c_int {
    // SAFETY: this is the program's own call.
    unsafe { exec_path(&EXECVPE, name, arguments, environment::current()) }
}

variadic_stub!(#[unsafe(no_mangle)] execl => on_execl);
variadic_stub!(#[unsafe(no_mangle)] execlp => on_execlp);
variadic_stub!(#[unsafe(no_mangle)] execle => on_execle);

unsafe extern "C" fn on_execl(path: *const c_char, arguments: CStringList) -> c_int {
    // SAFETY: this is the program's own call.
    unsafe { exec_path(&EXECVE, path, arguments, environment::current()) }
}

unsafe extern "C" fn on_execlp(name: *const c_char, arguments: CStringList) -> c_int {
    // SAFETY: this is the program's own call.
    unsafe { exec_path(&EXECVPE, name, arguments, environment::current()) }
}

unsafe extern "C" fn on_execle(path: *const c_char, arguments: CStringList) -> c_int {
    // SAFETY: this is the program's own call, in which the environment follows the arguments' terminator.
    unsafe {
        let given = *arguments.add(text::c_strings(arguments).count() + 1).cast::<CStringList>();
        exec_path(&EXECVE, path, arguments, given)
    }
}

/// # Safety
/// The arguments are those of `posix_spawn`.
unsafe fn spawn(
    next: &'static Next,
    pid: *mut libc::pid_t,
    path: *const c_char,
    file_actions: u64,
    attributes: u64,
    arguments: u64,
    given: CStringList,
) -> c_int {
    let next = init::ensure_initialized(next);
    // The recorder needs the child's pid even if the program does not.
    let mut unwanted_pid: libc::pid_t = 0;
    let pid = if pid.is_null() { &raw mut unwanted_pid } else { pid };
    // SAFETY: passed on to the caller.
    unsafe {
        let program = text::c_string_or_empty(path);
        let status = start_program(program, lookup_of(next), given, |prepared| {
            next.call([pid as u64, path as u64, file_actions, attributes, arguments, prepared as u64]) as c_int
        });
        if status == 0 {
            events::exec(*pid as u32, program);
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_spawn(
    pid: *mut libc::pid_t,
    path: *const c_char,
    file_actions: u64,
    attributes: u64,
    arguments: u64,
    given: CStringList,
) -> c_int {
    // SAFETY: this is the program's own call.
    unsafe { spawn(&POSIX_SPAWN, pid, path, file_actions, attributes, arguments, given) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_spawnp(
    pid: *mut libc::pid_t,
    name: *const c_char,
    file_actions: u64,
    attributes: u64,
    arguments: u64,
    given: CStringList,
) -> c_int {
    // SAFETY: this is the program's own call.
    unsafe { spawn(&POSIX_SPAWNP, pid, name, file_actions, attributes, arguments, given) }
}

/// `system` and `popen` take no environment, so `environ` itself changes during the call, if the program has removed
/// our variables from it.
///
/// # Safety
/// The arguments suit `next`.
unsafe fn run_shell(next: &'static Next, arguments: [u64; 2]) -> u64 {
    let next = init::ensure_initialized(next);
    let given = environment::current();
    let replace_environment = |old: CStringList, new: CStringList| {
        imports::environ().map(|environ| environ.compare_exchange(old.cast_mut(), new.cast_mut(), Relaxed, Relaxed))
    };
    let run = |prepared| {
        // Another thread may still be reading the prepared list after the call.
        // SAFETY: `start_program` passes the list that it has prepared, or else the given one.
        let prepared = unsafe { environment::make_permanent(prepared) };
        replace_environment(given, prepared);
        // SAFETY: passed on to the caller.
        let result = unsafe { next.call(arguments) };
        replace_environment(prepared, given);
        result
    };
    // SAFETY: `environ` is null or an environment.
    unsafe { start_program(c"/bin/sh", Lookup::AsGiven, given, run) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn system(command: u64) -> c_int {
    // SAFETY: this is the program's own call.
    unsafe { run_shell(&SYSTEM, [command, 0]) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: u64, mode: u64) -> u64 {
    // SAFETY: this is the program's own call.
    unsafe { run_shell(&POPEN, [command, mode]) }
}
