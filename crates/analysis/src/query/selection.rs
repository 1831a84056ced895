use memtrace_model::api::{Query, given};
use memtrace_model::names::answers_to;
use memtrace_model::units::duration;

use crate::history::Moment;
use crate::profile::Profile;
use crate::{Error, Result, Trace};

const MAX_STEPS: usize = 4096;

/// A query's range and filters, resolved against one trace. Both ends of the range are inclusive.
pub struct Selection {
    pub from_ns: u64,
    pub to_ns: u64,
    pub start: Moment,
    /// The position after the last selected entry, unless that is the end of the trace.
    pub end: Option<u64>,
    /// By thread, and by site; `None` selects all.
    threads: Option<Vec<bool>>,
    pub sites: Option<Vec<bool>>,
    /// RSS belongs to whole processes.
    pub splits_processes: bool,
}

impl Selection {
    pub fn new(trace: &Trace, query: &Query) -> Result<Self> {
        let (profile, length) = (&trace.profile, trace.profile.summary.length());
        let (from, to) = query.range(profile.summary.clock.as_ref()).map_err(Error::Query)?;
        if (from.is_some() || to.is_some()) && !profile.summary.timed {
            return Err(Error::Query("the events of this trace have no times; leave out `from` and `to`".into()));
        }
        if from > Some(length) {
            let length =
                profile.summary.clock.as_ref().map_or_else(|| duration(length), |it| format!("{length}{}", it.suffix));
            return Err(Error::Query(format!("`from` is past the end: the trace lasts {length}")));
        }
        let (from, to) = (from.filter(|&from| from > 0), to.filter(|&to| to < length));
        let threads = select_threads(profile, query)?;
        Ok(Self {
            from_ns: from.unwrap_or(0),
            to_ns: to.unwrap_or(length),
            start: from.map(|from| trace.history()?.moment_at(from)).transpose()?.unwrap_or_default(),
            end: to.map(|to| trace.history()?.moment_at(to + 1)).transpose()?.map(|moment| moment.position),
            sites: threads
                .as_ref()
                .map(|threads| profile.sites.iter().map(|site| threads[site.thread.0 as usize]).collect()),
            threads,
            splits_processes: given(&query.thread).is_some(),
        })
    }

    /// Also narrowed to the stacks through the query's `focus`.
    pub fn focused(trace: &Trace, query: &Query) -> Result<Self> {
        let mut selection = Self::new(trace, query)?;
        if let Some(mut sites) = sites_in_focus(&trace.profile, query) {
            sites.iter_mut().enumerate().for_each(|(site, is_in)| *is_in &= selection.has_site(site));
            (selection.sites, selection.splits_processes) = (Some(sites), true);
        }
        Ok(selection)
    }

    pub fn has_start(&self) -> bool {
        self.start.position > 0
    }

    pub fn has_range(&self) -> bool {
        self.from_ns > 0 || self.end.is_some()
    }

    pub fn is_everything(&self) -> bool {
        !self.has_range() && self.sites.is_none()
    }

    /// The length and number of at most `wanted` equal steps that cover the range.
    pub fn steps(&self, wanted: usize) -> (u64, usize) {
        let length = (self.to_ns - self.from_ns).max(1);
        let step_ns = length.div_ceil(wanted.clamp(1, MAX_STEPS) as u64);
        (step_ns, length.div_ceil(step_ns) as usize)
    }

    pub fn positions(&self) -> std::ops::Range<u64> {
        self.start.position..self.end.unwrap_or(u64::MAX)
    }

    pub fn has_thread(&self, thread: usize) -> bool {
        self.threads.as_ref().is_none_or(|threads| threads[thread])
    }

    #[inline]
    pub fn has_site(&self, site: usize) -> bool {
        self.sites.as_ref().is_none_or(|sites| sites.get(site) == Some(&true))
    }
}

/// By site; `None` without a focus.
pub fn sites_in_focus(profile: &Profile, query: &Query) -> Option<Vec<bool>> {
    let focus = given(&query.focus)?;
    let is_meant: Vec<_> = profile.functions.iter().map(|function| answers_to(&function.name, focus)).collect();
    Some(profile.fold_stacks(|found, frame| found || is_meant[frame.function as usize]))
}

fn select_threads(profile: &Profile, query: &Query) -> Result<Option<Vec<bool>>> {
    let (process, thread) = (given(&query.process), given(&query.thread));
    if process.is_none() && thread.is_none() {
        return Ok(None);
    }
    if !profile.contents.has_threads {
        return Err(Error::Query(format!("{} files do not tell processes and threads apart", profile.summary.format)));
    }
    let fits = |wanted: Option<&str>, id: u32, name: &str| wanted.is_none_or(|it| it == name || it.parse() == Ok(id));
    let is_selected = |it: &crate::profile::Thread| {
        let owner = &profile.processes[it.process.0 as usize];
        fits(process, owner.pid, &owner.name) && fits(thread, it.tid, &it.name)
    };
    let selected: Vec<bool> = profile.threads.iter().map(is_selected).collect();
    if !selected[1..].contains(&true) {
        let wanted = [process.map(|it| format!("process {it:?}")), thread.map(|it| format!("thread {it:?}"))];
        let wanted = wanted.into_iter().flatten().collect::<Vec<_>>().join(" with ");
        return Err(Error::Query(format!("this trace has no {wanted}; `memtrace processes` lists ids and names")));
    }
    Ok(Some(selected))
}
