//! Gets this library into a program that is about to start.
//!
//! Usually the environment does that. A static program is given the library by the recorder, which traces this thread
//! until the exec. In a sandbox from which the pool or the library cannot be reached, the recorder sends both as
//! descriptors, which the program inherits and closes at its start.

use core::ffi::CStr;

use memtrace_shm::{PROGRAM_START_BYTES, ProgramKind, Request};

use super::environment::{self, Wanted};
use crate::descriptors::Descriptors;
use crate::sys::Mapping;
use crate::text::{self, CStringList};
use crate::{config, events, segment, session, sys};

/// A longer path in `PATH`, or of a script's interpreter, is not looked at.
const MAX_PATH_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Lookup {
    AsGiven,
    /// A name without a slash is searched for in `PATH`.
    InPath,
}

#[derive(Clone, Copy, PartialEq)]
enum InjectionMethod {
    Preloading,
    Tracing,
    /// The program is for another architecture, or would lose its privileges if it were traced.
    None,
}

/// Records an exec, which `call` makes with the environment that it is given.
///
/// # Safety
/// `given` is null or an environment.
pub unsafe fn replace_program(
    program: &CStr,
    lookup: Lookup,
    given: CStringList,
    call: impl FnOnce(CStringList) -> u64,
) -> u64 {
    let exec = |environment| {
        let pid = sys::pid();
        events::exec(pid, program);
        let status = call(environment);
        events::exec_failed(pid);
        status
    };
    // SAFETY: passed on to the caller.
    unsafe { start_program(program, lookup, given, exec) }
}

/// Prepares for `call`, which starts `program` with the environment that it is given, and cleans up if it returns.
///
/// # Safety
/// `given` is null or an environment.
pub unsafe fn start_program<T>(
    program: &CStr,
    lookup: Lookup,
    given: CStringList,
    call: impl FnOnce(CStringList) -> T,
) -> T {
    let config = config::get();
    let is_recording = session::open_pool().is_some();
    // SAFETY: passed on to the caller.
    let entries = unsafe { text::c_strings(given) };
    // ldd sets this variable, and would list this library.
    let is_ldd = text::last_value(entries.clone(), "LD_TRACE_LOADED_OBJECTS").is_some();
    let method = if is_recording && !is_ldd { choose_injection_method(program, lookup) } else { InjectionMethod::None };
    let has_path = method != InjectionMethod::None
        && !Descriptors::is_library_path(config.library_path())
        && sys::can_read_file(config.library_path());
    let descriptors =
        (method != InjectionMethod::None && !(has_path && segment::is_reachable())).then(receive_descriptors).flatten();

    let descriptor_path = descriptors.as_ref().map(Descriptors::library_path);
    let descriptor_path = descriptor_path.as_ref().map(|path| path.as_c_str()).filter(|path| sys::can_read_file(path));
    let descriptors_entry = descriptors.as_ref().map(Descriptors::entry);
    let wanted = Wanted {
        own_library: config.library_path().to_bytes(),
        preloaded: if has_path { Some(config.library_path()) } else { descriptor_path }.map(CStr::to_bytes),
        session_entry: is_recording.then(|| config.session_entry()),
        descriptors_entry: descriptors_entry.as_ref().map(|entry| entry.as_c_str()),
    };
    let prepared = environment::prepare(entries, &wanted).unwrap_or(given);
    let is_followed = method == InjectionMethod::Tracing && events::request(Request::FollowExec, 0).is_some();
    let result = call(prepared);
    if is_followed {
        events::request(Request::Unfollow, 0);
    }
    environment::release();
    descriptors.into_iter().for_each(Descriptors::close);
    result
}

#[inline(never)]
fn receive_descriptors() -> Option<Descriptors> {
    Descriptors::receive(|socket| events::request(Request::Descriptors, socket))
}

/// All zeros are valid.
struct Buffers {
    path: text::Buffer<MAX_PATH_BYTES>,
    start: [u8; PROGRAM_START_BYTES],
}

/// The buffers are mapped, since musl's `posix_spawn` runs its child on a few kilobytes of the parent's stack.
#[inline(never)]
fn choose_injection_method(program: &CStr, lookup: Lookup) -> InjectionMethod {
    let Some(memory) = Mapping::anonymous(size_of::<Buffers>()) else { return InjectionMethod::Preloading };
    // SAFETY: the memory is new, zeroed and of that size.
    let method = inspect_program(program, lookup, unsafe { &mut *memory.as_ptr().cast() });
    memory.unmap();
    method
}

fn inspect_program(program: &CStr, lookup: Lookup, Buffers { path, start }: &mut Buffers) -> InjectionMethod {
    let is_searched = lookup == Lookup::InPath && !program.to_bytes().contains(&b'/');
    if is_searched && !find_in_path(program, path) {
        return InjectionMethod::Preloading;
    }
    let mut file = if is_searched { path.as_c_str() } else { program };
    let mut length = sys::read_file_start(file, start).unwrap_or(0);
    if let ProgramKind::Script { interpreter } = ProgramKind::of(&start[..length]) {
        path.set([interpreter]);
        file = path.as_c_str();
        length = sys::read_file_start(file, start).unwrap_or(0);
    }
    match ProgramKind::of(&start[..length]) {
        ProgramKind::Foreign => InjectionMethod::None,
        ProgramKind::Static if sys::gains_privileges(file) => InjectionMethod::None,
        ProgramKind::Static => InjectionMethod::Tracing,
        ProgramKind::Dynamic | ProgramKind::Script { .. } => InjectionMethod::Preloading,
    }
}

fn find_in_path(name: &CStr, path: &mut text::Buffer<MAX_PATH_BYTES>) -> bool {
    // SAFETY: `environ` is null or an environment.
    let folders =
        text::last_value(unsafe { text::c_strings(environment::current()) }, "PATH").unwrap_or(b"/bin:/usr/bin");
    folders.split(|&byte| byte == b':').any(|folder| {
        path.set([if folder.is_empty() { b"." } else { folder }, b"/", name.to_bytes()]);
        sys::can_execute_file(path.as_c_str())
    })
}
