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

pub type Job<'a> = (&'a mut RingScanner, &'a mut RingReader);

/// The helpers of the drain's own thread. They start when they are first needed.
#[derive(Default)]
pub struct ScanThreads(Option<ThreadPool>);

impl ScanThreads {
    /// The number of threads, with the caller's, that should scan these rings.
    pub fn count_for(&mut self, jobs: &[Job]) -> usize {
        let words: u64 = jobs.iter().map(|(_, reader)| reader.unread_words()).sum();
        let wanted = ((words / MIN_WORDS_PER_THREAD) as usize).min(jobs.len()).min(worker_limit());
        if wanted > 1 && self.0.is_none() {
            let builder = ThreadPoolBuilder::new().num_threads(worker_limit() - 1);
            self.0 = builder.thread_name(|_| "memtrace-scan".into()).build().ok();
        }
        if self.0.is_some() { wanted.max(1) } else { 1 }
    }

    /// Returns when all are scanned. `lanes` has one for each thread.
    pub fn scan(&self, jobs: Vec<Job>, scan: &Scan, lanes: &mut [Vec<RunEvent>]) {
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
        match (lanes, &self.0) {
            ([own, others @ ..], Some(helpers)) if !others.is_empty() => helpers.in_place_scope(|scope| {
                for (number, events) in (1..).zip(others) {
                    scope.spawn(move |_| work(number, events));
                }
                work(0, own);
            }),
            (lanes, _) => work(0, &mut lanes[0]),
        }
    }
}
