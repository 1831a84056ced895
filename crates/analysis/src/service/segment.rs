//! Reduces one segment, or one pushed profile, to its digest and its columns.

use memtrace_model::diagnostic::{self, DiagnosticKind};
use memtrace_model::summary::Ending;
use memtrace_model::units::Unit;
use rustc_hash::FxHashMap;

use super::columns::{self, Column, Merge};
use super::digest::{Digest, Gauge, Note, SnapshotMark, Total};
use super::interner::Interner;
use super::kills;
use super::rows::Row;
use super::spans::Span;
use crate::findings::FindingInputs;
use crate::profile::{HeapCounts, Profile, RssLevels, RssPart, Series, SiteFigures};

/// The service says these in its own way, or they only tell how a recording ended.
const LEFT_OUT: [DiagnosticKind; 6] = [
    diagnostic::SEGMENTS,
    diagnostic::ESTIMATED,
    diagnostic::OOM_KILLED,
    diagnostic::TRUNCATED,
    diagnostic::LIMIT_REACHED,
    diagnostic::STILL_RUNNING,
];
/// The processes of a container that is killed all end within this time.
const MAX_KILL_SPREAD_NS: u64 = 1_000_000_000;
const MAX_NOTE_LENGTH: usize = 1000;

pub struct Figures {
    pub column: Column,
    pub total: Total,
    pub rows: Vec<Row>,
}

pub struct Segment<'a> {
    pub profile: &'a Profile,
    pub inputs: &'a FindingInputs,
    pub span: Span,
    /// By the profile's stack: its id in the dictionary.
    pub stacks: &'a [u32],
    pub is_last: bool,
}

impl Segment<'_> {
    pub fn digest(&self) -> Digest {
        let summary = &self.profile.summary;
        let kept = summary.diagnostics.iter().filter(|found| !LEFT_OUT.iter().any(|kind| kind.code == found.code));
        let mut notes: Vec<_> = kept
            .map(|found| Note {
                code: found.code.clone(),
                message: found.message.chars().take(MAX_NOTE_LENGTH).collect(),
            })
            .collect();
        notes.sort_by(|a, b| a.code.cmp(&b.code));
        notes.dedup_by(|a, b| a.code == b.code);
        Digest {
            spans: vec![self.span],
            recorded_us: self.span.length_us(),
            sample_bytes: self.profile.contents.sample_bytes,
            resident: self.resident(),
            anonymous_bytes: self.anonymous_bytes(),
            kills: kills::kills(self.profile, self.span, self.is_killed()),
            notes,
            snapshot: self.snapshot(),
            is_last: self.is_last,
            is_killed: self.is_killed(),
            ..Digest::default()
        }
    }

    fn seconds(&self) -> f64 {
        self.span.length_us() as f64 / 1e6
    }

    fn time_us(&self, time_ns: u64) -> i64 {
        self.span.start_us + (time_ns / 1000) as i64
    }

    fn resident(&self) -> Option<Gauge> {
        let summary = &self.profile.summary;
        let has_pss = summary.leads_with_pss();
        let peak = if has_pss { summary.peak_pss_bytes } else { summary.peak_rss_bytes }?;
        let level_of = |rss: &RssLevels| if has_pss { rss[RssPart::Proportional] } else { rss.program_bytes() };
        Some(Gauge { area: self.seconds() * self.mean_rss(level_of).unwrap_or(peak as f64), peak })
    }

    /// The sum over forked processes has their common pages several times, so their PSS may be the closer bound.
    fn anonymous_bytes(&self) -> Option<f64> {
        let has_pss = self.profile.summary.leads_with_pss();
        self.mean_rss(|rss| rss[RssPart::Anonymous].min(if has_pss { rss[RssPart::Proportional] } else { i64::MAX }))
    }

    /// Over the steps in which it was measured.
    fn mean_rss(&self, level_of: impl Fn(&RssLevels) -> i64) -> Option<f64> {
        let levels = self.inputs.levels.gauges.iter().map(|gauges| level_of(&gauges.rss)).filter(|&bytes| bytes > 0);
        let (sum, count) = levels.fold((0.0, 0.0), |(sum, count), bytes| (sum + bytes as f64, count + 1.0));
        (count > 0.0).then(|| sum / count)
    }

    fn is_killed(&self) -> bool {
        self.is_last && kills::is_killed(self.profile)
    }

    fn snapshot(&self) -> Option<SnapshotMark> {
        self.profile.snapshots.latest().map(|snapshot| &snapshot.info).fold(None, |sum: Option<SnapshotMark>, info| {
            let sum = sum
                .unwrap_or_else(|| SnapshotMark { processes_without: self.processes_without(), ..Default::default() });
            Some(SnapshotMark {
                time_us: sum.time_us.max(self.time_us(info.time_ns)),
                blocks: sum.blocks + info.blocks,
                bytes: sum.bytes + info.bytes,
                unreachable_bytes: sum.unreachable_bytes + info.unreachable_bytes,
                ..sum
            })
        })
    }

    /// Counts those with a heap and no snapshot that ran from the first to the last of the others' latest snapshots. One that
    /// began or ended in between has only missed its turn.
    fn processes_without(&self) -> u64 {
        let latest: FxHashMap<_, _> =
            self.profile.snapshots.latest().map(|snapshot| (snapshot.process, snapshot.info.time_ns)).collect();
        let Some((&first_ns, &last_ns)) = latest.values().min().zip(latest.values().max()) else { return 0 };
        let all = (0..).zip(self.profile.processes.iter().zip(&self.inputs.levels.processes));
        let lacking = all.filter(|(id, (process, levels))| {
            let has_run = process.start_ns <= first_ns && process.end_ns.is_none_or(|end_ns| end_ns > last_ns);
            has_run && !levels.heap.last.is_empty() && !latest.contains_key(id)
        });
        lacking.count() as u64
    }

    fn by_site(&self, name: &str, unit: Unit, merge: Merge, value_of: impl Fn(usize) -> i64) -> Figures {
        let sites = self.profile.sites.iter().enumerate();
        let rows = sites.map(|(site, found)| (self.stacks[found.stack.0 as usize], value_of(site)));
        figures(Column::new(name, unit, merge), rows.collect(), self.span.end_us)
    }

    /// The columns of a segment's heap and mappings.
    pub fn heap_columns(&self) -> Vec<Figures> {
        let Profile { totals, at_peak, at_opening, summary, .. } = self.profile;
        if summary.heap.is_none() {
            return Vec::new();
        }
        let (levels, end_ns) = (&self.inputs.levels, summary.duration_ns);
        let of = |column: &[i64], site: usize| column.get(site).copied().unwrap_or(0);
        let count = |name, unit, field: fn(HeapCounts) -> i64| {
            self.by_site(name, unit, Merge::Sum, |site| field(totals.heap_of(site)))
        };
        let area = |name, byte_ns: &dyn Fn(usize) -> f64| {
            self.by_site(name, Unit::Bytes, Merge::Area, |site| (byte_ns(site) / 1e9).round().max(0.0) as i64)
        };
        // What a program frees when it ends is no improvement, so the peak stands for the end of its last segment.
        let at_end = |site| if self.is_last { of(at_peak, site) } else { totals.heap_of(site).live };
        let mut columns = vec![
            area(columns::LIVE, &|site| levels.heap_area(site, totals.heap_of(site).live, end_ns)),
            area(columns::MAPPED, &|site| levels.mapped_area(site, totals.sum_of(Series::MAPPED, site).amount, end_ns)),
            self.by_site(columns::GROWTH, Unit::Bytes, Merge::Sum, |site| {
                at_end(site).wrapping_sub(of(at_opening, site))
            }),
            count(columns::ALLOCATED, Unit::Bytes, |counts| counts.allocated),
            count(columns::ALLOCATIONS, Unit::Count, |counts| counts.allocations),
        ];
        columns.extend(self.is_killed().then(|| self.live_at_death()));
        columns
    }

    /// The last levels of the processes that ended with the instance, or outlived it. Its first process stands for it.
    fn live_at_death(&self) -> Figures {
        let Profile { processes, sites, summary, .. } = self.profile;
        let last_image = processes.get(1).and_then(|first| processes.iter().rfind(|image| image.pid == first.pid));
        let death_ns = last_image.and_then(|image| image.end_ns).unwrap_or(summary.duration_ns);
        let mut live = vec![0; sites.len()];
        for (process, levels) in processes.iter().zip(&self.inputs.levels.processes) {
            let spread_ns = if matches!(process.ending, Some(Ending::Killed { .. })) { MAX_KILL_SPREAD_NS } else { 0 };
            if process.end_ns.is_none_or(|end_ns| end_ns >= death_ns.saturating_sub(spread_ns)) {
                levels.heap.last.iter().for_each(|level| live[level.site as usize] = level.bytes as i64);
            }
        }
        self.by_site(columns::AT_DEATH, Unit::Bytes, Merge::Last, |site| live[site])
    }

    /// The column of one of the summary's events.
    pub fn event_column(&self, index: usize, name: &str, merge: Merge) -> Figures {
        let scale =
            |amount: i64| if merge == Merge::Area { (amount as f64 * self.seconds()).round() as i64 } else { amount };
        let unit = self.profile.contents.event_metrics[index].unit;
        let value_of = |site| scale(self.profile.totals.sum_of(Series::of_event(index), site).amount);
        let mut figures = self.by_site(name, unit, merge, value_of);
        figures.total.samples = self.profile.summary.events[index].samples;
        figures
    }

    /// The holders in the first and the last snapshot, and what is unreachable in the last.
    pub fn snapshot_columns(&self, interner: &mut Interner) -> Vec<Figures> {
        let snapshots = &self.profile.snapshots;
        let Some(mark) = self.snapshot() else { return Vec::new() };
        let (mut held, mut unreachable) = ([Vec::new(), Vec::new()], Vec::new());
        let mut first_us = mark.time_us;
        for (first, last) in snapshots.first_and_last(|_| true) {
            first_us = first_us.min(self.time_us(first.info.time_ns));
            for (snapshot, rows) in [first, last].into_iter().zip(&mut held) {
                let mut stacks = vec![0];
                for row in &snapshot.holders[1..] {
                    stacks.push(interner.add_label(stacks[row.parent as usize], &snapshots.names[row.name as usize]));
                }
                rows.extend(snapshot.shares.iter().map(|share| (stacks[share.row as usize], share.bytes as i64)));
            }
            let row_of = |site: &SiteFigures| {
                (self.stacks[self.profile.sites[site.site as usize].stack.0 as usize], site.unreachable_bytes() as i64)
            };
            unreachable.extend(last.sites.iter().map(row_of));
        }
        let [at_first, at_last] = held;
        let column = |name, merge| Column::new(name, Unit::Bytes, merge);
        let mut all = vec![
            figures(column(columns::HELD_AT_FIRST, Merge::First), at_first, first_us),
            figures(column(columns::HELD, Merge::Last), at_last, mark.time_us),
            figures(column(columns::UNREACHABLE, Merge::Last), unreachable, mark.time_us),
        ];
        if mark.processes_without > 0 {
            // The key is stored, so it must not depend on a library's hash, nor on the order of the processes.
            let key =
                snapshots.latest().map(|last| u64::from(last.info.pid).wrapping_pow(3)).fold(1, u64::wrapping_add);
            all.iter_mut().for_each(|figures| figures.total.subset_key = key);
        }
        all
    }
}

fn figures(column: Column, rows: Vec<Row>, time_us: i64) -> Figures {
    let value = rows.iter().fold(0i64, |sum, row| sum.saturating_add(row.1));
    let time_us = if column.is_from_snapshots() { time_us } else { 0 };
    Figures { column, total: Total { value, time_us, ..Total::default() }, rows }
}
