//! When each thread ran, and when it was blocked.

use memtrace_format::ThreadState;
use memtrace_model::summary::WAIT_METRIC;
use memtrace_model::units::Unit;

use super::Builder;
use crate::history::{Lane, Slice};
use crate::ledger::{Change, Entry, Series, grown};
use crate::profile::{SiteId, StackId, ThreadId};

#[derive(Clone, Copy, Default)]
pub struct Activity {
    state: ThreadState,
    since_ns: u64,
    stack: StackId,
}

impl Builder {
    /// Says that [`Self::set_state`] will be called, which tells running time better than samples do.
    pub fn expect_states(&mut self) {
        if self.profile.contents.waits.is_none() {
            self.profile.contents.waits = Some(self.event("waits", WAIT_METRIC, Unit::Nanoseconds).0);
        }
    }

    /// `thread` and `stack` exist.
    pub fn set_state(&mut self, thread: ThreadId, state: ThreadState, stack: StackId) {
        let (Some(event), now_ns) = (self.profile.contents.waits, self.time_ns) else { return };
        let next = Activity { state, since_ns: now_ns, stack };
        let last = std::mem::replace(grown(&mut self.activities, thread.0 as usize), next);
        let (lane, site) = match last.state {
            _ if last.since_ns == now_ns => return,
            ThreadState::Running => (Lane::RUNNING, SiteId(0)),
            ThreadState::Blocked => (Lane::BLOCKED, self.site(thread, last.stack)),
            ThreadState::Preempted | ThreadState::Ended => return,
        };
        if lane == Lane::BLOCKED {
            let (total, amount) = (&mut self.profile.summary.events[event], (now_ns - last.since_ns) as i64);
            let longest = grown(&mut self.clues.longest_waits, site.0 as usize);
            *longest = (*longest).max((amount as u64, last.since_ns));
            (total.samples, total.period) = (total.samples + 1, total.period + i128::from(amount));
            self.profile.totals.apply(&Entry { change: Change::Add(Series::of_event(event)), site, amount, age: 0 });
        }
        if let Some(history) = &mut self.history {
            history.push_slice(
                thread,
                lane,
                Slice { start_ns: last.since_ns, end_ns: now_ns, site, ..Slice::default() },
            );
        }
    }

    /// Without states, a CPU sample shows that its thread ran for its weight just before.
    pub(super) fn infer_running(&mut self, site: SiteId, weight_ns: u64) {
        let Some(history) = self.history.as_mut().filter(|_| self.profile.contents.waits.is_none()) else { return };
        let (thread, end_ns) = (self.profile.sites[site.0 as usize].thread, self.time_ns);
        let last_end_ns = std::mem::replace(&mut grown(&mut self.activities, thread.0 as usize).since_ns, end_ns);
        let start_ns = end_ns.saturating_sub(weight_ns).max(last_end_ns);
        if start_ns < end_ns {
            history.push_slice(thread, Lane::RUNNING, Slice { start_ns, end_ns, ..Slice::default() });
        }
    }

    /// A wait that outlasts the trace counts up to its end.
    pub(super) fn end_activities(&mut self) {
        for thread in 0..self.activities.len() {
            self.set_state(ThreadId(thread as u32), ThreadState::Ended, StackId(0));
        }
    }
}
