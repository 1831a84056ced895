//! The descendants that could not be recorded, and the diagnostics that name them.

use std::collections::BTreeMap;

use memtrace_model::diagnostic;

use super::tree::Member;
use crate::recording::Drain;

#[derive(Default)]
pub struct Omissions {
    /// By what is missing and why.
    failed: BTreeMap<(&'static str, String), Vec<Member>>,
    ended: Vec<String>,
}

impl Omissions {
    pub fn add_heap(&mut self, member: &Member, cause: String) {
        self.failed.entry(("heap", cause)).or_default().push(member.clone());
    }

    pub fn add_perf(&mut self, member: &Member, cause: String) {
        self.failed.entry(("CPU activity", cause)).or_default().push(member.clone());
    }

    /// Notes a process that ended before the recorder reached it. That does not count as lost data.
    pub fn add_ended(&mut self, member: &Member) {
        self.ended.push(member.label.clone());
    }

    /// Puts one diagnostic for each cause into the trace.
    pub fn report(self, drain: &mut Drain) {
        for ((subject, cause), members) in self.failed {
            let (pids, labels): (_, Vec<_>) = members.into_iter().map(|member| (member.pid, member.label)).unzip();
            let message = format!("the {subject} of {} is not recorded: {cause}", labels.join(", "));
            drain.report_unhooked(pids, message);
        }
        if !self.ended.is_empty() {
            let message = format!("{} ended before the recorder could attach", self.ended.join(", "));
            drain.report(diagnostic::ENDED_BEFORE_ATTACH, message);
        }
    }
}
