//! Each instance's levels over its own life, as a profile in which it is a process. The rules for findings then apply as
//! they are, and a restart is only another life.

use memtrace_model::diagnostic::ATTACHED;
use memtrace_model::summary::{Ending, ProcessInfo, Summary};

use super::block::{ColumnRows, damaged};
use super::code_of_stacks::{ExtractedCode, extract};
use super::columns;
use super::digest::Digest;
use super::resample::{MIN_DIGESTS, Weights, resample};
use super::rows;
use super::sums::sum_column;
use super::view::{Member, View, ViewInstance};
use crate::error::Result;
use crate::findings::{Levels, ProcessFigures, ProcessLevels, SiteMean, SiteSteps};
use crate::profile::{
    HeapCounts, HeapDetail, ProcessId, Profile, Series, Site, StackId, Thread, ThreadId, get_or_grow,
};

const NO_SITE: u32 = u32::MAX;

/// Instance `i` of the view is process `i + 1`, and has that number as its `pid`.
pub struct Lives {
    pub profile: Profile,
    pub levels: Levels,
    /// By block: the live areas.
    pub live_rows: Vec<ColumnRows>,
    /// By site: its dictionary, and its stack there.
    pub origins: Vec<(usize, u32)>,
}

/// Numbers the sites of one instance at a time.
pub struct SiteNumbers {
    /// By dictionary and its stack: the latest site.
    latest: Vec<Vec<u32>>,
}

impl SiteNumbers {
    pub fn new(view: &View) -> Self {
        Self { latest: view.dictionaries.iter().map(|dictionary| vec![NO_SITE; dictionary.stack_count()]).collect() }
    }

    pub fn slot(&mut self, dictionary: usize, stack: u32) -> Option<&mut u32> {
        self.latest[dictionary].get_mut(stack as usize)
    }
}

struct Reader<'a> {
    view: &'a View,
    numbers: SiteNumbers,
    origins: Vec<(usize, u32)>,
    /// The sites from this one on are the present instance's.
    first_site: u32,
}

impl Reader<'_> {
    /// A digest's rows by site, each divided by `divisor`.
    fn means(&mut self, rows: &[ColumnRows], member: Member, divisor: f64) -> Result<Vec<SiteMean>> {
        let dictionary = self.view.blocks[member.block].dictionary;
        let mut means = Vec::new();
        let add = |stack, value| {
            let Some(site) = self.numbers.slot(dictionary, stack) else { return };
            if *site == NO_SITE || *site < self.first_site {
                *site = self.origins.len() as u32;
                self.origins.push((dictionary, stack));
            }
            means.push(SiteMean { site: *site, bytes: (value as f64 / divisor) as f32 });
        };
        rows::for_each(rows[member.block].of(member.index), add).map_err(damaged)?;
        Ok(means)
    }

    /// The sites' means in each step, and in the last digest.
    fn steps(&mut self, rows: &[ColumnRows], members: &[Member], weights: &[Weights]) -> Result<SiteSteps> {
        let by_digest = members.iter().map(|&member| self.means(rows, member, self.view.digest(member).seconds()));
        let by_digest = by_digest.collect::<Result<Vec<_>>>()?;
        let first_site = self.first_site;
        let mut sums = vec![0.0; self.origins.len() - first_site as usize];
        let mut blend = |weights: &Weights| {
            for &(digest, weight) in weights {
                for mean in &by_digest[digest] {
                    sums[(mean.site - first_site) as usize] += mean.bytes * weight as f32;
                }
            }
            let means =
                sums.iter_mut().zip(first_site..).map(|(sum, site)| SiteMean { site, bytes: std::mem::take(sum) });
            means.filter(|mean| mean.bytes > 0.5).collect()
        };
        let steps = weights.iter().map(&mut blend).collect();
        Ok(SiteSteps::of_means(steps, blend(&vec![(members.len() - 1, 1.0)])))
    }
}

/// By digest. One without a measurement repeats the nearest before it, or else the first, so that it makes no rise.
///
/// Digests may have been stored with only the whole RSS. That can cast a doubt, but must not confirm the growth of an
/// attached instance, since the pages of a mapped file raise it too.
fn anonymous_rss(view: &View, members: &[Member], is_attached: bool) -> Vec<f64> {
    let digests = || members.iter().map(|&member| view.digest(member));
    let takes_whole = !is_attached && digests().all(|digest| digest.anonymous_bytes.is_none());
    let level_of = |digest: &Digest| match takes_whole {
        true => digest.mean_of(digest.resident).map(|bytes| bytes as f64),
        false => digest.anonymous_bytes,
    };
    let mut level = digests().find_map(level_of).unwrap_or(0.0);
    let next_level = |digest| {
        level = level_of(digest).unwrap_or(level);
        level
    };
    digests().map(next_level).collect()
}

fn figures_by_step(view: &View, members: &[Member], weights: &[Weights], is_attached: bool) -> Vec<ProcessFigures> {
    let rss = anonymous_rss(view, members, is_attached);
    let mut allocations = 0.0;
    let figures_of = |weights: &Weights| {
        let mut resident = 0.0;
        for &(index, weight) in weights {
            let digest = view.digest(members[index]);
            let count = view.total(members[index], columns::ALLOCATIONS).map_or(0, |total| total.value);
            allocations += weight * count as f64 / digest.seconds();
            resident += weight * rss[index];
        }
        ProcessFigures { allocations: allocations as i64, anonymous_rss: resident as i64, ..ProcessFigures::default() }
    };
    weights.iter().map(figures_of).collect()
}

/// A burst before a death is compared with the peaks before it, and must not meet its own there. So a digest counts only in
/// the last step that has a share of it, and the last digest does not count.
fn peaks_by_step(view: &View, members: &[Member], weights: &[Weights]) -> Vec<f64> {
    let mut last_steps = vec![0; members.len()];
    for (step, weights) in weights.iter().enumerate() {
        weights.iter().for_each(|&(index, _)| last_steps[index] = step);
    }
    let mut peaks = vec![0.0; weights.len()];
    for (&member, step) in members[..members.len() - 1].iter().zip(last_steps) {
        peaks[step] = f64::max(peaks[step], view.digest(member).heap.map_or(0.0, |heap| heap.peak as f64));
    }
    peaks
}

fn process_of(view: &View, instance: &ViewInstance, pid: u32) -> ProcessInfo {
    let digests = || instance.members.iter().map(|&member| view.digest(member));
    let last = digests().find(|digest| digest.is_last);
    let ending = last.map(|last| match last.is_killed {
        true => Ending::Killed { signal: last.kills.last().and_then(|kill| kill.signal) },
        false => Ending::Exited,
    });
    ProcessInfo {
        pid,
        name: instance.info.host().into(),
        start_ns: digests().map(|digest| view.offset_ns(digest.extent().start_us)).min().unwrap_or(0),
        end_ns: last.map(|last| view.offset_ns(last.extent().end_us)),
        ending,
        ..ProcessInfo::default()
    }
}

/// `summary` is the view's, without findings.
pub fn read(view: &View, summary: &Summary) -> Result<Lives> {
    let [live_rows, mapped_rows, death_rows] =
        [columns::LIVE, columns::MAPPED, columns::AT_DEATH].map(|name| view.rows(name));
    let (live_rows, mapped_rows, death_rows) = (live_rows?, mapped_rows?, death_rows?);
    let mut reader = Reader { view, numbers: SiteNumbers::new(view), origins: Vec::new(), first_site: 0 };
    let mut profile =
        Profile { processes: vec![Default::default()], threads: vec![Thread::default()], ..Profile::default() };
    let mut lives = Vec::new();
    for (id, instance) in (1..).zip(&view.instances) {
        reader.first_site = reader.origins.len() as u32;
        profile.processes.push(process_of(view, instance, id));
        profile.threads.push(Thread { process: ProcessId(id), tid: id, name: String::new() });
        lives.push(life_of(&mut reader, instance, [&live_rows, &mapped_rows, &death_rows])?);
        profile.sites.resize(reader.origins.len(), Site { thread: ThreadId(id), stack: StackId(0) });
    }

    let origins = reader.origins;
    let mut wanted: Vec<_> = view.dictionaries.iter().map(|dictionary| vec![false; dictionary.stack_count()]).collect();
    origins.iter().for_each(|&(dictionary, stack)| wanted[dictionary][stack as usize] = true);
    let ExtractedCode { code, stacks, modules } = extract(&view.dictionaries, wanted);
    for (site, &(dictionary, stack)) in profile.sites.iter_mut().zip(&origins) {
        site.stack = stacks[dictionary][stack as usize];
    }
    profile.code = code;
    add_totals(&mut profile, view, &origins, &lives)?;
    profile.summary = Summary { modules, ..summary.clone() };
    // This diagnostic would apply to every instance. Those that were attached to are marked one by one instead.
    profile.summary.diagnostics.retain(|found| found.code != ATTACHED.code);
    profile.contents.heap = HeapDetail::Blocks;
    profile.contents.records_exit = true;
    profile.contents.service_start_us = Some(view.scope.range.start);
    Ok(Lives { profile, levels: Levels::of_means(view.length_ns(), lives), live_rows, origins })
}

fn life_of(
    reader: &mut Reader,
    instance: &ViewInstance,
    [live, mapped, at_death]: [&[ColumnRows]; 3],
) -> Result<ProcessLevels> {
    let view = reader.view;
    let members: Vec<_> =
        instance.members.iter().copied().filter(|&member| view.digest(member).heap.is_some()).collect();
    let (Some(&first), Some(&last)) = (members.first(), members.last()) else {
        return Ok(ProcessLevels::of_means(0..0, SiteSteps::default(), SiteSteps::default(), Vec::new()));
    };
    let middles_us: Vec<_> = members.iter().map(|&member| view.digest(member).extent().middle_us()).collect();
    let weights = resample(&middles_us);
    let mut heap = reader.steps(live, &members, &weights)?;
    if view.digest(last).is_killed {
        heap.last = reader.means(at_death, last, 1.0)?;
        heap.last.sort_unstable_by_key(|mean| mean.site);
    }
    let mapped = reader.steps(mapped, &members, &weights)?;
    let [start, end] = [first, last].map(|member| view.digest(member).extent());
    let life = match members.len() {
        MIN_DIGESTS.. => view.offset_ns(start.middle_us())..view.offset_ns(end.middle_us()),
        _ => view.offset_ns(start.start_us)..view.offset_ns(end.end_us),
    };
    let is_attached = view.digest(last).notes.iter().any(|note| note.code == ATTACHED.code);
    let mut levels = ProcessLevels::of_means(
        life.start..life.end.max(life.start),
        heap,
        mapped,
        figures_by_step(view, &members, &weights, is_attached),
    );
    levels.heap_peaks = peaks_by_step(view, &members, &weights);
    levels.release = instance.info.release();
    levels.end_ns = Some(view.offset_ns(end.end_us));
    levels.has_older_blocks = is_attached;
    Ok(levels)
}

/// The rules weigh a site's levels against all that it has allocated. Reading that by instance would take longer than all
/// the rest, so the instances that have a stack share its sums equally. A site has allocated at least what it holds.
fn add_totals(profile: &mut Profile, view: &View, origins: &[(usize, u32)], lives: &[ProcessLevels]) -> Result<()> {
    let (allocated, allocations) = (sum_column(view, columns::ALLOCATED)?, sum_column(view, columns::ALLOCATIONS)?);
    let mut sharers = vec![0; profile.code.stacks.len()];
    profile.sites.iter().for_each(|site| sharers[site.stack.0 as usize] += 1);
    let counts_of = |(site, &(dictionary, stack)): (&Site, &(usize, u32))| {
        let share = |sums: &[Vec<i128>]| (sums[dictionary][stack as usize] / sharers[site.stack.0 as usize]) as i64;
        HeapCounts { allocated: share(&allocated), allocations: share(&allocations), ..HeapCounts::default() }
    };
    profile.totals.heap = profile.sites.iter().zip(origins).map(counts_of).collect();
    for life in lives {
        for mean in &life.heap.last {
            let counts = &mut profile.totals.heap[mean.site as usize];
            let size = (counts.allocated / counts.allocations.max(1)).max(1);
            counts.live = mean.bytes as i64;
            counts.allocated = counts.allocated.max(counts.live);
            counts.allocations = counts.allocations.max(counts.allocated / size);
        }
        for mean in &life.mapped.last {
            get_or_grow(profile.totals.series_mut(Series::MAPPED), mean.site as usize).amount = mean.bytes as i64;
        }
    }
    Ok(())
}
