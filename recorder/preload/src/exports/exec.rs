//! Every way to start a program. glibc's forms call one another directly, so each needs its own hook.
//!
//! The exec forms also run in vfork children, on the parent's memory and ring, while the parent is suspended.

use core::arch::naked_asm;
use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::{AtomicPtr, Ordering};

use memtrace_shm::Kind;

use super::environment::{self, List};
use super::{Next, next_definitions};
use crate::{process, startup, sys, thread};

next_definitions! {
    EXECVE = "execve", EXECVPE = "execvpe", FEXECVE = "fexecve", EXECVEAT = "execveat",
    POSIX_SPAWN = "posix_spawn", POSIX_SPAWNP = "posix_spawnp", SYSTEM = "system", POPEN = "popen",
}

unsafe extern "C" {
    static environ: AtomicPtr<*const c_char>;
}

fn current_environment() -> List {
    // SAFETY: libc defines it as a pointer.
    unsafe { environ.load(Ordering::Relaxed) }
}

/// # Safety
/// `path` is null or a C string.
unsafe fn program<'a>(path: *const c_char) -> &'a CStr {
    // SAFETY: passed on to the caller.
    unsafe { path.as_ref().map_or(c"", |first| CStr::from_ptr(first)) }
}

/// Tells the recorder to expect a program, so that it can name one that never joins.
fn expect(pid: u32, program: &CStr) {
    let replaces_caller = pid == process::identity().pid;
    thread::record(|thread| {
        thread.ring.write_text(Kind::Exec, &[pid.into(), replaces_caller.into()], [program.to_bytes()].into_iter())
    });
}

/// # Safety
/// `path` and `given` are arguments of an exec call, which `call` makes with another environment.
unsafe fn replace_image(path: *const c_char, given: List, call: impl FnOnce(u64) -> u64) -> c_int {
    startup::initialize();
    // SAFETY: passed on to the caller.
    let (program, prepared) = unsafe { (program(path), environment::prepare(given, program(path))) };
    let pid = sys::pid();
    expect(pid, program);
    let status = call(prepared as u64);
    thread::record(|thread| thread.ring.write(Kind::ExecFailed, &[pid.into()]));
    environment::release();
    status as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execve(path: *const c_char, arguments: u64, given: List) -> c_int {
    // SAFETY: the program's own call.
    unsafe { replace_image(path, given, |prepared| EXECVE.call([path as u64, arguments, prepared, 0, 0, 0])) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(name: *const c_char, arguments: u64, given: List) -> c_int {
    // SAFETY: the program's own call.
    unsafe { replace_image(name, given, |prepared| EXECVPE.call([name as u64, arguments, prepared, 0, 0, 0])) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fexecve(file: u64, arguments: List, given: List) -> c_int {
    // SAFETY: the program's own call. The first argument stands in for the path.
    unsafe {
        let name = arguments.as_ref().copied().unwrap_or_default();
        replace_image(name, given, |prepared| FEXECVE.call([file, arguments as u64, prepared, 0, 0, 0]))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execveat(folder: u64, path: *const c_char, arguments: u64, given: List, flags: u64) -> c_int {
    // SAFETY: the program's own call.
    unsafe {
        replace_image(path, given, |prepared| EXECVEAT.call([folder, path as u64, arguments, prepared, flags, 0]))
    }
}

/// The forms that take the current environment, or find it after the arguments.
///
/// They do not call `execve` by name: the program may define its own.
unsafe extern "C" fn exec_with<const SEARCHES: bool, const LISTS_ENVIRONMENT: bool>(
    path: *const c_char,
    arguments: List,
) -> c_int {
    let next = if SEARCHES { &EXECVPE } else { &EXECVE };
    // SAFETY: the program's own call. For `execle`, the environment follows the arguments' terminator.
    unsafe {
        let listed = || *arguments.add(startup::strings(arguments).count() + 1).cast::<List>();
        let given = if LISTS_ENVIRONMENT { listed() } else { current_environment() };
        replace_image(path, given, |prepared| next.call([path as u64, arguments as u64, prepared, 0, 0, 0]))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: *const c_char, arguments: List) -> c_int {
    // SAFETY: the program's own call.
    unsafe { exec_with::<false, false>(path, arguments) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(name: *const c_char, arguments: List) -> c_int {
    // SAFETY: the program's own call.
    unsafe { exec_with::<true, false>(name, arguments) }
}

/// A variadic form: moves the return address aside and pushes the register arguments, so that they and the stack
/// arguments form one array.
macro_rules! listed_exec {
    ($name:ident => $handler:expr) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                "pop rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi",
                "mov rsi, rsp", "push rax",
                "call {handler}",
                "pop rcx", "add rsp, 40", "push rcx", "ret",
                handler = sym $handler,
            )
        }
    };
}

listed_exec!(execl => exec_with::<false, false>);
listed_exec!(execlp => exec_with::<true, false>);
listed_exec!(execle => exec_with::<false, true>);

/// # Safety
/// The arguments are those of `posix_spawn`.
unsafe fn spawn(next: &Next, pid: *mut libc::pid_t, path: *const c_char, middle: [u64; 3], given: List) -> c_int {
    startup::initialize();
    let mut child: libc::pid_t = 0;
    // SAFETY: passed on to the caller.
    unsafe {
        let prepared = environment::prepare(given, program(path)) as u64;
        let pid = if pid.is_null() { &raw mut child } else { pid };
        let status = next.call([pid as u64, path as u64, middle[0], middle[1], middle[2], prepared]) as c_int;
        environment::release();
        if status == 0 {
            expect(*pid as u32, program(path));
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_spawn(pid: *mut c_int, path: *const c_char, a: u64, b: u64, c: u64, given: List) -> c_int {
    // SAFETY: the program's own call.
    unsafe { spawn(&POSIX_SPAWN, pid, path, [a, b, c], given) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_spawnp(pid: *mut c_int, name: *const c_char, a: u64, b: u64, c: u64, given: List) -> c_int {
    // SAFETY: the program's own call.
    unsafe { spawn(&POSIX_SPAWNP, pid, name, [a, b, c], given) }
}

/// `system` and `popen` take no environment, so `environ` itself changes during the call, if the program has removed
/// our variables from it.
///
/// # Safety
/// The arguments suit `next`.
unsafe fn run_shell(next: &Next, command: u64, mode: u64) -> u64 {
    startup::initialize();
    let given = current_environment();
    // SAFETY: passed on to the caller. The prepared list is never unmapped, since another thread may be reading it.
    unsafe {
        let prepared = environment::prepare(given, c"/bin/sh");
        environment::keep();
        let _ = environ.compare_exchange(given.cast_mut(), prepared.cast_mut(), Ordering::Relaxed, Ordering::Relaxed);
        let result = next.call([command, mode, 0, 0, 0, 0]);
        let _ = environ.compare_exchange(prepared.cast_mut(), given.cast_mut(), Ordering::Relaxed, Ordering::Relaxed);
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn system(command: u64) -> c_int {
    // SAFETY: the program's own call.
    unsafe { run_shell(&SYSTEM, command, 0) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: u64, mode: u64) -> u64 {
    // SAFETY: the program's own call.
    unsafe { run_shell(&POPEN, command, mode) }
}
