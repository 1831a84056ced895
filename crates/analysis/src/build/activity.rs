//! When each thread ran, and when it was blocked.

use memtrace_format::ThreadState;
use memtrace_model::metric::Metric;

use super::costs::CostRecorder;
use super::events::{EventId, EventTable};
use super::sites::SiteTable;
use crate::findings::Wait;
use crate::profile::{Slice, StackId, ThreadId, Track, get_or_grow};

#[derive(Clone, Copy, Default)]
struct CurrentState {
    state: ThreadState,
    /// In a trace without states, this is the time of the thread's last CPU sample.
    since_ns: u64,
    stack: StackId,
}

#[derive(Default)]
pub struct ThreadActivity {
    /// The event that stands for blocked time. `None` if the trace has no states of threads.
    wait_event: Option<EventId>,
    threads: Vec<CurrentState>,
    /// By site.
    longest_waits: Vec<Wait>,
}

impl ThreadActivity {
    pub fn declare_waits(&mut self, events: &mut EventTable) {
        let metric = Metric::WaitTime.spec();
        self.wait_event.get_or_insert_with(|| events.declare("waits", metric.name, metric.unit));
    }

    pub fn wait_event(&self) -> Option<EventId> {
        self.wait_event
    }

    /// Records the state that the thread was in until now.
    pub fn set_state(
        &mut self,
        thread: ThreadId,
        state: ThreadState,
        stack: StackId,
        sites: &mut SiteTable,
        events: &mut EventTable,
        costs: &mut CostRecorder,
    ) {
        let Some(wait_event) = self.wait_event else { return };
        let next = CurrentState { state, since_ns: costs.time_ns(), stack };
        let last = std::mem::replace(get_or_grow(&mut self.threads, thread.0 as usize), next);
        let slice = Slice { start_ns: last.since_ns, end_ns: next.since_ns, ..Slice::default() };
        if slice.length_ns() == 0 {
            return;
        }
        match last.state {
            ThreadState::Running => costs.record_slice(thread, Track::RUNNING, slice),
            ThreadState::Blocked => {
                let site = sites.intern(thread, last.stack);
                let longest = get_or_grow(&mut self.longest_waits, site.0 as usize);
                *longest = Wait { length_ns: slice.length_ns(), start_ns: slice.start_ns }.max(*longest);
                costs.add_to_totals(events.count_sample(wait_event, site, slice.length_ns().into()));
                costs.record_slice(thread, Track::BLOCKED, Slice { site, ..slice });
            }
            ThreadState::Preempted | ThreadState::Ended => {}
        }
    }

    /// In a trace without states, a CPU sample shows that its thread ran for the sample's weight just before.
    pub fn infer_running(&mut self, thread: ThreadId, weight_ns: u64, costs: &mut CostRecorder) {
        if self.wait_event.is_some() || !costs.keeps_history() {
            return;
        }
        let end_ns = costs.time_ns();
        let last_end_ns = std::mem::replace(&mut get_or_grow(&mut self.threads, thread.0 as usize).since_ns, end_ns);
        let start_ns = end_ns.saturating_sub(weight_ns).max(last_end_ns);
        if start_ns < end_ns {
            costs.record_slice(thread, Track::RUNNING, Slice { start_ns, end_ns, ..Slice::default() });
        }
    }

    /// Ends every thread's state, so that a wait that outlasts the trace counts up to its end.
    pub fn end_all(&mut self, sites: &mut SiteTable, events: &mut EventTable, costs: &mut CostRecorder) {
        for thread in 0..self.threads.len() as u32 {
            self.set_state(ThreadId(thread), ThreadState::Ended, StackId(0), sites, events, costs);
        }
    }

    pub fn into_longest_waits(self) -> Vec<Wait> {
        self.longest_waits
    }
}
