//! The main loop of a recording: it drains the sources and pauses, until the program ends or a limit is reached.

mod drain;
mod placement;
mod schedule;
mod target;

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use crate::cli::Options;
use crate::os::priority::RaisedPriority;
use placement::Placement;
use schedule::SegmentSchedule;

pub use drain::{Drain, Ending, Inputs, KernelSources, Load, Outcome};
pub use target::Target;

/// This is well under the time in which the fastest thread fills its ring.
const BUSY_PAUSE: Duration = Duration::from_micros(500);
/// On a core that it shares with a busy thread, the drain keeps its rounds so small that the cache holds the work of both.
const SHARED_CORE_PAUSE: Duration = Duration::from_micros(200);
const IDLE_PAUSE: Duration = Duration::from_millis(5);
/// A sampled heap fills its rings slowly, and each waking of the recorder may take a core from the service.
const CONTINUOUS_PAUSE: Duration = Duration::from_millis(20);

/// Records until the target is finished, the sink has failed or a limit is reached, and closes the trace.
pub fn record(target: &mut impl Target, mut drain: Drain, options: &Options) -> Outcome {
    let limit_flag = drain_until_end(target, &mut drain, options);
    target.before_end(&mut drain);
    drain.begin_last_snapshots();
    detach_ptrace(target, &mut drain);
    drain.finish(Ending { status: target.exit_status(), limit_flag })
}

/// Returns the flag whose limit was reached, if one was.
fn drain_until_end(target: &mut impl Target, drain: &mut Drain, options: &Options) -> Option<&'static str> {
    let deadline = options.duration.map(|nanoseconds| Instant::now() + Duration::from_nanos(nanoseconds));
    let mut pause = BUSY_PAUSE;
    let mut placement = Placement::default();
    let priority = OnceCell::new();
    let mut schedule = options.continuous.map(|length_ns| SegmentSchedule::start(length_ns, drain));
    while !target.is_finished()
        && !drain.sink().has_failed()
        && !drain.ptrace().is_some_and(|ptrace| ptrace.has_stopped_stepping())
    {
        target.explain_wait_if_due();
        let load = drain.round();
        let shares_core = drain.has_stalled_writer();
        placement.after_round(shares_core);
        if shares_core && schedule.is_none() {
            // At an equal weight, the drain often waits some milliseconds for its turn, in which the rings outgrow the cache.
            priority.get_or_init(RaisedPriority::take);
        }
        if let Some(schedule) = &mut schedule {
            schedule.cut_if_due(target.take_cut_request(), drain);
        }
        drain.begin_due_snapshot();
        target.after_round(drain);
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Some("--duration");
        }
        if schedule.is_none() && options.max_size.is_some_and(|size| drain.sink().bytes_written() >= size) {
            return Some("--max-size");
        }
        pause = match load {
            Load::Idle | Load::Light if schedule.is_some() => (pause * 2).clamp(BUSY_PAUSE, CONTINUOUS_PAUSE),
            Load::Idle => (pause + pause / 4).clamp(BUSY_PAUSE, IDLE_PAUSE),
            Load::Busy if shares_core => SHARED_CORE_PAUSE,
            Load::Light | Load::Busy => BUSY_PAUSE,
            Load::Behind => Duration::ZERO,
        };
        drain.announce_pause(pause);
        target.wait(pause.min(drain.max_pause()), Some(drain.socket()));
        drain.take_wait_events(target.take_wait_events());

        let has_call_ended = drain.ptrace().is_some_and(|ptrace| ptrace.has_call_ended());
        if has_call_ended || (target.is_interrupted() && !options.flow_stream) {
            drain.end_flow();
        }
    }
    None
}

/// Lets all traced threads go. Each must first come to a stop.
fn detach_ptrace(target: &mut impl Target, drain: &mut Drain) {
    let Some(ptrace) = drain.ptrace() else { return };
    ptrace.begin_detaching();
    while drain.ptrace().is_some_and(|ptrace| !ptrace.has_detached()) {
        target.wait(IDLE_PAUSE, None);
        drain.take_wait_events(target.take_wait_events());
    }
}
