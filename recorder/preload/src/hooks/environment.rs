//! The environment of a program that is about to start.
//!
//! It gets this library first in `LD_PRELOAD` and the session variable, whatever the parent made of its own
//! environment. Where the loader would complain about the library, or the recording is over, it goes without.

use core::ffi::{CStr, c_char};
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memtrace_shm::{DESCRIPTORS_VARIABLE, SESSION_VARIABLE};

use crate::sys::Mapping;
use crate::text::{self, CStringList, last_value, variable_value};
use crate::{imports, tls};

const PRELOAD_VARIABLE: &str = "LD_PRELOAD";
const PRELOAD_PREFIX: &[u8] = b"LD_PRELOAD=";

/// The process's own environment, or null.
pub fn current() -> CStringList {
    imports::environ().map_or(core::ptr::null(), |environ| environ.load(Relaxed))
}

/// `None` if the environment needs no change. It is valid until [`release`], or the thread's next call of this function.
pub fn prepare<'a>(entries: impl Iterator<Item = &'a CStr> + Clone, wanted: &Wanted) -> Option<CStringList> {
    release();
    let mapping = rewrite(entries, wanted)?;
    let list = mapping.as_ptr().cast();
    tls::get().exec_environment.set(mapping);
    Some(list)
}

/// Frees the memory of the thread's last [`prepare`]. The call that used it has returned, or its vfork child has left.
pub fn release() {
    tls::get().exec_environment.take().unmap();
}

/// Returns a copy of `list` that is never unmapped, so that other threads may see it. `list` is the result of the last
/// [`prepare`], or the environment that needed no change. A program that runs many commands gets the same one each time.
///
/// # Safety
/// `list` is as described.
pub unsafe fn make_permanent(list: CStringList) -> CStringList {
    static LAST: AtomicPtr<*const c_char> = AtomicPtr::new(null_mut());
    let mapping = tls::get().exec_environment.take();
    if mapping.range().is_empty() {
        return list;
    }
    // Pairs with the release store below.
    let last = LAST.load(Acquire).cast_const();
    // SAFETY: the one is never unmapped, and the other has just been built.
    if !last.is_null() && unsafe { has_same_entries(last, &mapping) } {
        mapping.unmap();
        return last;
    }
    LAST.store(list.cast_mut(), Release);
    list
}

/// The program's own entries are compared by address, since those of the old list may have been freed.
///
/// # Safety
/// Both are results of [`rewrite`].
unsafe fn has_same_entries(old: CStringList, new: &Mapping) -> bool {
    let list: CStringList = new.as_ptr().cast();
    for index in 0.. {
        // SAFETY: neither list has ended before this entry.
        let (old_entry, entry) = unsafe { (*old.add(index), *list.add(index)) };
        if old_entry.is_null() || entry.is_null() {
            return old_entry == entry;
        }
        let are_own_texts = new.range().contains(&(entry as u64))
            && old_entry.addr().wrapping_sub(old.addr()) == entry.addr() - list.addr();
        // SAFETY: each is then the text that follows its list.
        if old_entry != entry && !(are_own_texts && unsafe { CStr::from_ptr(old_entry) == CStr::from_ptr(entry) }) {
            break;
        }
    }
    false
}

/// What an environment should have.
pub struct Wanted<'a> {
    /// The path by which this library was loaded. It is not to stay in `LD_PRELOAD`, unless it is `preloaded`.
    pub own_library: &'a [u8],
    /// The path that is to be first there.
    pub preloaded: Option<&'a [u8]>,
    /// To be added if there is no session variable.
    pub session_entry: Option<&'a CStr>,
    /// To take the place of any other such entry.
    pub descriptors_entry: Option<&'a CStr>,
}

pub fn preloaded_paths<'a>(entries: impl Iterator<Item = &'a CStr>) -> impl Iterator<Item = &'a [u8]> + Clone {
    let value = last_value(entries, PRELOAD_VARIABLE).unwrap_or(&[]);
    value.split(|byte| b": ".contains(byte)).filter(|path| !path.is_empty())
}

/// Builds the changed environment at the start of a new mapping. `None` if it needs no change, or there is no memory.
fn rewrite<'a>(entries: impl Iterator<Item = &'a CStr> + Clone, wanted: &Wanted) -> Option<Mapping> {
    let old_paths = preloaded_paths(entries.clone());
    let other_paths = old_paths.clone().filter(|&path| path != wanted.own_library);
    let paths = wanted.preloaded.into_iter().chain(other_paths.map(|path| -> &[u8] { path }));
    let missing_session = wanted.session_entry.filter(|_| last_value(entries.clone(), SESSION_VARIABLE).is_none());
    let has_descriptors =
        wanted.descriptors_entry.is_some() || last_value(entries.clone(), DESCRIPTORS_VARIABLE).is_some();
    if paths.clone().eq(old_paths) && missing_session.is_none() && !has_descriptors {
        return None;
    }

    // The list may gain three entries and needs a terminator. Each path is followed by a colon or a NUL.
    let list_length = entries.clone().count() + 4;
    let list_bytes = list_length * size_of::<*const c_char>();
    let text_bytes = PRELOAD_PREFIX.len() + paths.clone().map(|path| path.len() + 1).sum::<usize>();
    let mapping = Mapping::anonymous(list_bytes + text_bytes)?;
    // SAFETY: these are two separate parts of new memory. It is zeroed, so both end in a terminator.
    let (list, text) = unsafe {
        let list = core::slice::from_raw_parts_mut(mapping.as_ptr().cast::<*const c_char>(), list_length);
        (list, core::slice::from_raw_parts_mut(mapping.as_ptr().add(list_bytes), text_bytes))
    };

    let preload_entry = (write_preload_entry(paths, text) > 0).then_some(text.as_ptr().cast());
    let is_kept = |entry: &&CStr| {
        [PRELOAD_VARIABLE, DESCRIPTORS_VARIABLE].iter().all(|name| variable_value(entry, name).is_none())
    };
    let added = missing_session.into_iter().chain(wanted.descriptors_entry).map(CStr::as_ptr);
    let new_entries = entries.filter(is_kept).map(CStr::as_ptr).chain(preload_entry).chain(added);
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

#[cfg(test)]
mod tests {
    use super::*;

    const RECORDING: Wanted = Wanted {
        own_library: b"/own.so",
        preloaded: Some(b"/own.so"),
        session_entry: Some(c"MEMTRACE_RECORDING=1:2"),
        descriptors_entry: None,
    };
    const NOT_RECORDING: Wanted = Wanted { preloaded: None, session_entry: None, ..RECORDING };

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
    fn descriptors_are_named_only_for_the_program_that_inherits_them() {
        let inherited = [c"LD_PRELOAD=/own.so", c"MEMTRACE_DESCRIPTORS=3:4", c"MEMTRACE_RECORDING=1:2"];
        let handed_over =
            Wanted { preloaded: Some(b"/fd/6"), descriptors_entry: Some(c"MEMTRACE_DESCRIPTORS=5:6"), ..RECORDING };
        assert_eq!(rewritten(&inherited, &RECORDING).unwrap(), "MEMTRACE_RECORDING=1:2;LD_PRELOAD=/own.so");
        assert_eq!(
            rewritten(&inherited, &handed_over).unwrap(),
            "MEMTRACE_RECORDING=1:2;LD_PRELOAD=/fd/6;MEMTRACE_DESCRIPTORS=5:6"
        );
    }

    #[test]
    fn a_lasting_environment_is_used_again_until_it_changes() {
        let lasting = |entries: [&CStr; 2]| {
            // SAFETY: it has just been prepared.
            unsafe { make_permanent(prepare(entries.into_iter(), &NOT_RECORDING).unwrap()) }
        };
        let entries = [c"LD_PRELOAD=/own.so:/a.so", c"A=1"];
        let first = lasting(entries);
        assert_eq!(lasting(entries), first);
        assert_ne!(lasting([c"LD_PRELOAD=/own.so:/b.so", entries[1]]), first);
        assert_ne!(lasting(entries), lasting([entries[0], c"A=2"]));
    }

    #[test]
    fn the_library_is_taken_out_where_it_is_not_wanted() {
        assert_eq!(rewritten(&[c"LD_PRELOAD=/own.so:/a.so"], &NOT_RECORDING).unwrap(), "LD_PRELOAD=/a.so");
        assert_eq!(rewritten(&[c"LD_PRELOAD=/own.so", c"A=1"], &NOT_RECORDING).unwrap(), "A=1");
    }
}
