//! Searches a large stretch of memory for certain words, on several threads.
//!
//! A garbage collector's heap is one such root. Copying it and ruling out its words takes most of a snapshot's time, and
//! neither depends on what was found before.

use std::ops::Range;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use crate::error::{Error, Result};
use crate::memory::Window;

/// Starting a thread for less costs more than it saves.
const MIN_BYTES_PER_THREAD: u64 = if cfg!(test) { 64 } else { 1 << 20 };
const MAX_PARTS_AHEAD: usize = 2;

/// Addresses, each with the word there.
type Words = Vec<(u64, u64)>;

/// Calls `visit` for each of the parts in turn, with its words that `matches`. The parts are dealt out to the caller's
/// thread and up to `max_helpers` others.
pub fn find_words(
    parts: &[Range<u64>],
    window: &mut Window,
    max_helpers: usize,
    matches: impl Fn(u64) -> bool + Sync,
    mut visit: impl FnMut(Words) -> Result<()>,
) -> Result<()> {
    let bytes: u64 = parts.iter().map(|part| part.end - part.start).sum();
    let thread_count = ((bytes / MIN_BYTES_PER_THREAD) as usize).clamp(1, max_helpers + 1);
    let (memory, matches) = (window.memory, &matches);
    thread::scope(|scope| {
        let start_helper = |first: usize| {
            let (sender, results) = sync_channel(MAX_PARTS_AHEAD);
            let search = move || {
                let window = &mut Window::new(memory);
                let mut own_parts = parts.iter().skip(first).step_by(thread_count);
                let _ = own_parts.try_for_each(|part| sender.send(window.find_words(part.clone(), matches)));
            };
            thread::Builder::new().spawn_scoped(scope, search).ok().map(|_| results)
        };
        // The caller also takes the share of a thread that cannot be started.
        let helpers: Vec<Option<Receiver<_>>> = [None].into_iter().chain((1..thread_count).map(start_helper)).collect();
        parts.iter().zip(helpers.iter().cycle()).try_for_each(|(part, helper)| match helper {
            Some(results) => visit(results.recv().map_err(|_| Error::Cancelled)??),
            None => visit(window.find_words(part.clone(), matches)?),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Memory;

    const END: u64 = 1 << 20;

    /// Each word below [`END`] holds its own address.
    struct Counting;

    impl Memory for Counting {
        fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
            let words = (address..END).step_by(8).zip(buffer.as_chunks_mut().0);
            words.map(|(place, bytes)| *bytes = place.to_le_bytes()).count() * 8
        }

        fn touched(&self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
            Ok(vec![range])
        }
    }

    fn search(parts: &[Range<u64>], max_helpers: usize) -> (Words, Result<()>) {
        let mut found = Vec::new();
        let keep = |words| {
            found.extend::<Words>(words);
            Ok(())
        };
        let result = find_words(parts, &mut Window::new(&Counting), max_helpers, |word| word % 24 == 0, keep);
        (found, result)
    }

    #[test]
    fn any_number_of_threads_finds_the_same_words_in_order_up_to_an_error() {
        let parts: Vec<_> = (0..50).map(|number| number * 20_000 + 8..number * 20_200 + 16).collect();
        let places = parts.iter().flat_map(|part| part.clone().step_by(8));
        let expected: Words = places.filter(|place| place % 24 == 0).map(|place| (place, place)).collect();
        let with_unreadable = [&parts[..], std::slice::from_ref(&(END..END + 8)), &parts[..]].concat();
        for max_helpers in [0, 1, 6, 100] {
            assert!(search(&parts, max_helpers) == (expected.clone(), Ok(())));
            assert!(search(&with_unreadable, max_helpers) == (expected.clone(), Err(Error::Unreadable(END))));
        }
    }
}
