//! Spreads the scans of a pass over as many threads as its records are worth.

use std::sync::{Mutex, PoisonError};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::deferred_lookups::DeferredLookups;
use super::reader::RingReader;
use super::scanner::{Lane, RingScanner, Scan};
use crate::cores::worker_limit;
use crate::trace::RunEvent;

/// Waking a thread for fewer words than this costs more than it saves.
const MIN_WORDS_PER_THREAD: u64 = if cfg!(test) { 16 } else { 1 << 16 };
/// The drain scans this many alone, in about half a millisecond. Where all cores are busy, helpers would only hold it up.
const MAX_WORDS_ALONE: u64 = 8 * MIN_WORDS_PER_THREAD;

pub type Job<'a> = (&'a mut RingScanner, &'a mut RingReader);

thread_local! {
    /// The drain's own thread and its helpers, which start when they are first needed.
    ///
    /// Where all cores are busy, a helper may get none for milliseconds. As a member of the pool, the drain takes back the
    /// work that no helper has begun. It would otherwise wait, and the program soon with it.
    static POOL: Option<ThreadPool> = {
        let builder = ThreadPoolBuilder::new().num_threads(worker_limit()).use_current_thread();
        builder.thread_name(|_| "memtrace-scan".into()).build().ok()
    };
}

/// The number of threads, with the caller's, that should scan these rings.
pub fn count_for(jobs: &[Job]) -> usize {
    let words: u64 = jobs.iter().map(|(_, reader)| reader.unread_words()).sum();
    let wanted = ((words / MIN_WORDS_PER_THREAD) as usize).min(jobs.len()).min(worker_limit());
    if words > MAX_WORDS_ALONE && wanted > 1 && POOL.with(Option::is_some) { wanted } else { 1 }
}

/// Returns when all are scanned. `lanes` has one for each thread.
pub fn scan(jobs: Vec<Job>, scan: &Scan, lanes: &mut [Vec<RunEvent>]) {
    let jobs = Mutex::new(jobs.into_iter());
    let next_job = || jobs.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = |number, events: &mut Vec<RunEvent>| {
        // The lanes' lengths lie side by side, where the threads would fight over their cache line.
        let mut lane = Lane { number, events: std::mem::take(events), lookups: DeferredLookups::default() };
        while let Some((scanner, reader)) = next_job() {
            scanner.scan(reader, scan, &mut lane);
        }
        *events = lane.events;
    };
    match lanes {
        [own] => work(0, own),
        // This is the pool of the calling thread.
        _ => rayon_core::in_place_scope(|scope| {
            for (number, events) in (0..).zip(lanes) {
                scope.spawn(move |_| work(number, events));
            }
        }),
    }
}
