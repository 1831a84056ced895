//! The environment of a program that is about to start: with this library first in `LD_PRELOAD` and the session variable
//! present, whatever the parent made of its own; or without the library, where the loader would complain about it.

use core::ffi::{CStr, c_char};

use memtrace_shm::SESSION_VARIABLE;

use crate::startup::{self, value_of};
use crate::{process, sys, thread};

pub type List = *const *const c_char;

const PRELOAD: &str = "LD_PRELOAD";

/// The environment for `program`, which is `given` if that needs no change. It is valid until [`release`].
///
/// # Safety
/// `given` is null or an environment.
pub unsafe fn prepare(given: List, program: &CStr) -> List {
    release();
    let startup = startup::get();
    let library = startup.library_path.to_bytes();
    // SAFETY: passed on to the caller.
    let entries = unsafe { startup::strings(given) };
    let lookup = |name: &str| entries.clone().filter_map(|entry| value_of(entry, name)).last();

    let is_recording = process::open_pool().is_some();
    // ldd would list this library.
    let wants_library = is_recording
        && lookup("LD_TRACE_LOADED_OBJECTS").is_none()
        && sys::may_read(startup.library_path)
        && !is_foreign(program);
    let preloads = lookup(PRELOAD).unwrap_or(&[]).split(|byte| b": ".contains(byte)).filter(|path| !path.is_empty());
    let is_preload_right = preloads.clone().position(|path| path == library) == wants_library.then_some(0);
    let lacks_session = is_recording && lookup(SESSION_VARIABLE).is_none();
    if is_preload_right && !lacks_session {
        return given;
    }

    let pointers = entries.clone().count() + 3;
    let text_bytes = PRELOAD.len() + library.len() + lookup(PRELOAD).map_or(0, <[u8]>::len) + 4;
    let length = pointers * 8 + text_bytes;
    let Some(memory) = sys::map(length) else { return given };
    thread::local().exec_memory.set((memory.as_ptr() as u64, length));
    // SAFETY: two separate parts of new, zeroed memory, so both end in a terminator.
    let (list, text) = unsafe {
        let list = core::slice::from_raw_parts_mut(memory.as_ptr().cast::<*const c_char>(), pointers);
        (list, core::slice::from_raw_parts_mut(memory.as_ptr().add(pointers * 8), text_bytes))
    };

    let paths = wants_library.then_some(library).into_iter().chain(preloads.filter(|&path| path != library));
    let pieces =
        paths.enumerate().flat_map(|(index, path)| [if index == 0 { &b"LD_PRELOAD="[..] } else { b":" }, path]);
    let has_preload = pieces.flatten().zip(text.iter_mut()).map(|(byte, place)| *place = *byte).count() > 0;

    let kept = entries.filter(|entry| value_of(entry, PRELOAD).is_none()).map(CStr::as_ptr);
    let added = [has_preload.then_some(text.as_ptr().cast()), lacks_session.then(|| startup.session_entry().as_ptr())];
    kept.chain(added.into_iter().flatten()).zip(&mut list[..pointers - 1]).for_each(|(entry, place)| *place = entry);
    list.as_ptr()
}

pub fn release() {
    let (address, length) = thread::local().exec_memory.take();
    if length > 0 {
        // SAFETY: the call that used it has returned, or its vfork child has left.
        unsafe { sys::unmap(address, length) };
    }
}

/// Lets the memory of the last [`prepare`] live on, for an environment that other threads may have seen.
pub fn keep() {
    thread::local().exec_memory.take();
}

/// A 32-bit program's loader would print an error about this library, and musl's would refuse to start.
#[inline(never)]
fn is_foreign(program: &CStr) -> bool {
    let mut start = [0; 1024];
    let length = if program.to_bytes().contains(&b'/') { sys::read_start(program, &mut start) } else { None };
    memtrace_shm::is_foreign_program(start.get(..length.unwrap_or(0)).unwrap_or(&[]))
}
