//! Tells a reader that waits for its next message from one that is in the middle of a message.
//!
//! The kernel does not show how much a call has received. But each part that arrives wakes the thread, so one that has not
//! woken for a while is taken to have nothing.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::procfs;

const MIN_IDLE_TIME: Duration = Duration::from_secs(1);
/// Older entries are dropped, since their threads may have ended.
const MAX_AGE: Duration = Duration::from_secs(60);

/// By thread: its number of context switches, and when that number was first seen.
static LAST_CHANGES: Mutex<BTreeMap<u32, (u64, Instant)>> = Mutex::new(BTreeMap::new());

/// Whether the thread has slept since an earlier call, for long enough.
pub fn is_idle(tid: u32) -> bool {
    let Some(switches) = procfs::voluntary_switches(tid) else { return false };
    let mut changes = LAST_CHANGES.lock().unwrap_or_else(PoisonError::into_inner);
    changes
        .retain(|&known, &mut (seen, since)| if known == tid { seen == switches } else { since.elapsed() < MAX_AGE });
    changes.entry(tid).or_insert((switches, Instant::now())).1.elapsed() >= MIN_IDLE_TIME
}
