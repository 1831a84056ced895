//! Lets a timeout run out although its system call is repeated after each stop.
//!
//! A repeated `epoll_wait` waits for its whole timeout again. With a snapshot every 30 s, an event loop's timer of 60 s
//! would thus never fire. So the first stop in such a call is remembered, and a stop that comes a whole timeout later
//! ends the call. The timer is then late by less than two intervals between stops.
//!
//! An event loop makes equal calls in turn. It is still the same call if the thread has since blocked only once, in the
//! repetition.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::arch::registers::Registers;
use crate::os::system_calls::{self, Timeout};
use crate::procfs::{self, TaskState};

/// The thread blocks in the repeated call, and again at the next stop.
const SWITCHES_BETWEEN_STOPS: u64 = 2;
/// Ended threads are looked for whenever this many more are known.
const THREADS_PER_CLEAN_UP: usize = 1024;

/// By thread. It outlasts each [`super::Tracee`], since all reasons for a stop start the timeout afresh.
static WAITS: Mutex<BTreeMap<u32, Wait>> = Mutex::new(BTreeMap::new());

struct Wait {
    call: Call,
    first_stop: Instant,
    /// The thread's voluntary context switches when it was last let go.
    switches: Option<u64>,
}

#[derive(PartialEq)]
struct Call {
    number: i64,
    arguments: [u64; 6],
    sp: u64,
}

fn waits() -> MutexGuard<'static, BTreeMap<u32, Wait>> {
    WAITS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Notes a stop of a thread. `repeating` are the registers with which it is to repeat a call, if it is. If that call's
/// timeout has run out, returns the result that it should have instead.
pub fn note_stop(tid: u32, repeating: Option<&Registers>) -> Option<i64> {
    let earlier = waits().remove(&tid);
    let registers = repeating?;
    let number = registers.system_call()?;
    let arguments = std::array::from_fn(|index| registers.system_call_argument(index));
    let (timeout, result) = system_calls::restarting_timeout(number, arguments)?;
    let length = length_of(timeout, tid)?;
    let call = Call { number, arguments, sp: registers.sp() };
    let switches_at_release = procfs::voluntary_switches(tid)?.checked_sub(SWITCHES_BETWEEN_STOPS);
    let same = earlier.filter(|wait| wait.call == call && wait.switches == switches_at_release);
    let first_stop = same.as_ref().map_or_else(Instant::now, |wait| wait.first_stop);
    if same.is_some() && first_stop.elapsed() >= length {
        return Some(result);
    }
    let mut waits = waits();
    waits.insert(tid, Wait { call, first_stop, switches: None });
    if same.is_none() && waits.len().is_multiple_of(THREADS_PER_CLEAN_UP) {
        waits.retain(|&tid, _| procfs::task_state(tid) != TaskState::Ended);
    }
    None
}

/// Comes just before a stopped thread is let go.
pub fn note_release(tid: u32) {
    if let Some(wait) = waits().get_mut(&tid) {
        wait.switches = procfs::voluntary_switches(tid);
    }
}

/// `None` if the call waits without end.
fn length_of(timeout: Timeout, tid: u32) -> Option<Duration> {
    match timeout {
        Timeout::Milliseconds(count) => Some(Duration::from_millis(count.try_into().ok()?)),
        Timeout::TimespecAt(0) => None,
        Timeout::TimespecAt(address) => {
            let [seconds, nanoseconds] = procfs::words(tid, address)?;
            Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanoseconds))
        }
    }
}
