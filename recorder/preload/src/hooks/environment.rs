//! The environment of a program that is about to start.
//!
//! It gets this library first in `LD_PRELOAD` and the session variable, whatever the parent made of its own
//! environment. Where the loader would complain about the library, or the recording is over, it goes without.

use core::ffi::{CStr, c_char};

use memtrace_shm::SESSION_VARIABLE;

use crate::sys::{self, Mapping};
use crate::text::{self, CStringList, variable_value};
use crate::{config, session, tls};

const PRELOAD_VARIABLE: &str = "LD_PRELOAD";
const PRELOAD_PREFIX: &[u8] = b"LD_PRELOAD=";

/// The environment for `program`, which is `given` if that needs no change. It is valid until [`release`], or the
/// thread's next call of this function.
///
/// # Safety
/// `given` is null or an environment.
pub unsafe fn prepare(given: CStringList, program: &CStr) -> CStringList {
    release();
    // SAFETY: passed on to the caller.
    let entries = unsafe { text::c_strings(given) };
    let config = config::get();
    let is_recording = session::open_pool().is_some();
    // ldd sets this variable, and would list this library.
    let is_ldd = last_value(entries.clone(), "LD_TRACE_LOADED_OBJECTS").is_some();
    let wanted = Wanted {
        library: config.library_path.to_bytes(),
        preloads_library: is_recording && !is_ldd && sys::can_read_file(config.library_path) && !is_foreign(program),
        session_entry: is_recording.then(|| config.session_entry()),
    };
    let Some(mapping) = rewrite(entries, &wanted) else { return given };
    let list = mapping.as_ptr().cast();
    tls::get().exec_environment.set(mapping);
    list
}

/// Frees the memory of the thread's last [`prepare`]. The call that used it has returned, or its vfork child has left.
pub fn release() {
    tls::get().exec_environment.take().unmap();
}

/// Lets the memory of the last [`prepare`] live on, for an environment that other threads may have seen.
pub fn leak() {
    tls::get().exec_environment.take();
}

/// What an environment should have.
struct Wanted<'a> {
    library: &'a [u8],
    /// The library is to be first in `LD_PRELOAD`. Otherwise it is not to be there at all.
    preloads_library: bool,
    /// To be added if there is no session variable.
    session_entry: Option<&'a CStr>,
}

/// Builds the changed environment at the start of a new mapping. `None` if it needs no change, or there is no memory.
fn rewrite<'a>(entries: impl Iterator<Item = &'a CStr> + Clone, wanted: &Wanted) -> Option<Mapping> {
    let old_value = last_value(entries.clone(), PRELOAD_VARIABLE).unwrap_or(&[]);
    let old_paths = old_value.split(|byte| b": ".contains(byte)).filter(|path| !path.is_empty());
    let library_position = old_paths.clone().position(|path| path == wanted.library);
    let missing_session = wanted.session_entry.filter(|_| last_value(entries.clone(), SESSION_VARIABLE).is_none());
    if library_position == wanted.preloads_library.then_some(0) && missing_session.is_none() {
        return None;
    }

    // The list may gain two entries and needs a terminator. The text may gain the library and a colon, and needs a NUL.
    let list_length = entries.clone().count() + 3;
    let list_bytes = list_length * size_of::<*const c_char>();
    let text_bytes = PRELOAD_PREFIX.len() + wanted.library.len() + old_value.len() + 2;
    let mapping = Mapping::anonymous(list_bytes + text_bytes)?;
    // SAFETY: these are two separate parts of new memory. It is zeroed, so both end in a terminator.
    let (list, text) = unsafe {
        let list = core::slice::from_raw_parts_mut(mapping.as_ptr().cast::<*const c_char>(), list_length);
        (list, core::slice::from_raw_parts_mut(mapping.as_ptr().add(list_bytes), text_bytes))
    };

    let other_paths = old_paths.filter(|&path| path != wanted.library);
    let paths = wanted.preloads_library.then_some(wanted.library).into_iter().chain(other_paths);
    let preload_entry = (write_preload_entry(paths, text) > 0).then_some(text.as_ptr().cast());
    let kept = entries.filter(|entry| variable_value(entry, PRELOAD_VARIABLE).is_none()).map(CStr::as_ptr);
    let new_entries = kept.chain(preload_entry).chain(missing_session.map(CStr::as_ptr));
    for (entry, destination) in new_entries.zip(&mut list[..list_length - 1]) {
        *destination = entry;
    }
    Some(mapping)
}

/// Writes `LD_PRELOAD=first:second`, or nothing if there are no paths, and returns its length.
fn write_preload_entry<'a>(paths: impl Iterator<Item = &'a [u8]>, buffer: &mut [u8]) -> usize {
    let mut length = 0;
    for path in paths {
        let separator = if length == 0 { PRELOAD_PREFIX } else { b":" };
        length += text::copy(separator.iter().chain(path), &mut buffer[length..]);
    }
    length
}

/// Of several entries with one name, the loader goes by the last.
fn last_value<'a>(entries: impl Iterator<Item = &'a CStr>, name: &str) -> Option<&'a [u8]> {
    entries.filter_map(|entry| variable_value(entry, name)).last()
}

/// A 32-bit program's loader would print an error about this library, and musl's would refuse to start. A name that
/// is still to be looked up in `PATH` is not checked.
#[inline(never)]
fn is_foreign(program: &CStr) -> bool {
    if !program.to_bytes().contains(&b'/') {
        return false;
    }
    let mut start = [0; 1024];
    let length = sys::read_file_start(program, &mut start).unwrap_or(0);
    memtrace_shm::is_foreign_program(start.get(..length).unwrap_or(&[]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORDING: Wanted =
        Wanted { library: b"/own.so", preloads_library: true, session_entry: Some(c"MEMTRACE_RECORDING=1:2") };
    const NOT_RECORDING: Wanted = Wanted { preloads_library: false, session_entry: None, ..RECORDING };

    /// The new environment, with a semicolon between its entries.
    fn rewritten(entries: &[&CStr], wanted: &Wanted) -> Option<String> {
        let mapping = rewrite(entries.iter().copied(), wanted)?;
        // SAFETY: the mapping starts with the new environment, and is never unmapped.
        let entries = unsafe { text::c_strings(mapping.as_ptr().cast()) };
        Some(entries.map(|entry| entry.to_str().unwrap()).collect::<Vec<_>>().join(";"))
    }

    #[test]
    fn an_environment_that_is_right_is_left_alone() {
        assert_eq!(rewritten(&[c"LD_PRELOAD=/own.so:/a.so", c"MEMTRACE_RECORDING=3:4"], &RECORDING), None);
        assert_eq!(rewritten(&[c"LD_PRELOAD=/a.so", c"LD_PRELOADED=/own.so"], &NOT_RECORDING), None);
    }

    #[test]
    fn the_library_is_put_first_and_the_session_is_added() {
        assert_eq!(rewritten(&[], &RECORDING).unwrap(), "LD_PRELOAD=/own.so;MEMTRACE_RECORDING=1:2");
        assert_eq!(
            rewritten(&[c"LD_PRELOAD=/ignored.so", c"A=1", c"LD_PRELOAD=/a.so /own.so::/b.so"], &RECORDING).unwrap(),
            "A=1;LD_PRELOAD=/own.so:/a.so:/b.so;MEMTRACE_RECORDING=1:2"
        );
        assert_eq!(
            rewritten(&[c"LD_PRELOAD=/a.so", c"MEMTRACE_RECORDING=3:4"], &RECORDING).unwrap(),
            "MEMTRACE_RECORDING=3:4;LD_PRELOAD=/own.so:/a.so"
        );
    }

    #[test]
    fn the_library_is_taken_out_where_it_is_not_wanted() {
        assert_eq!(rewritten(&[c"LD_PRELOAD=/own.so:/a.so"], &NOT_RECORDING).unwrap(), "LD_PRELOAD=/a.so");
        assert_eq!(rewritten(&[c"LD_PRELOAD=/own.so", c"A=1"], &NOT_RECORDING).unwrap(), "A=1");
    }
}
