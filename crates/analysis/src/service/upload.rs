//! What an upload says of itself: its time, its instance, and which of its figures a service keeps.

use std::collections::BTreeMap;

use memtrace_model::metric::{Metric, Source};
use memtrace_model::service::check_labels;
use serde::{Deserialize, Serialize};

use super::columns::{self, Merge};
use super::digest::InstanceInfo;
use super::segment::{Figures, Segment};
use super::spans::Span;
use super::tiers::HOUR_US;
use crate::build::TraceOrigin;
use crate::error::{Error, Result};
use crate::profile::{Profile, Series};

/// A host's clock may be ahead of the server's by this much.
const MAX_SKEW_US: i64 = 24 * HOUR_US;
const MAX_LENGTH_US: i64 = 48 * HOUR_US;
const MAX_PUSHED_COLUMNS: usize = 20;
const MAX_COMMAND_LENGTH: usize = 500;
const ID_LENGTH: usize = 12;

/// What the server knows of an upload.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PushedAs {
    pub received_us: i64,
    /// The instance's labels and id, for a pushed profile. A segment carries its own.
    pub labels: BTreeMap<String, String>,
    pub instance: String,
    /// For a profile of levels, which has no duration: the time until the next one.
    pub interval_us: i64,
}

pub fn span_of(profile: &Profile, origin: &TraceOrigin, pushed: &PushedAs) -> Result<Span> {
    if origin.segment.is_none() && profile.summary.format != "pprof" {
        let message = "a service takes the segments of --continuous and pprof's profiles; upload other files as traces";
        return Err(Error::Input(message.into()));
    }
    let length_us = match (profile.summary.duration_ns / 1000) as i64 {
        0 if origin.segment.is_none() => pushed.interval_us,
        length_us => length_us.max(1),
    };
    let start_us = origin.start_unix_ns.map_or(pushed.received_us - length_us, |unix_ns| (unix_ns / 1000) as i64);
    // Levels are those of the profile's own moment, and stand for the time before it.
    let is_moment = origin.segment.is_none() && origin.start_unix_ns.is_some() && profile.summary.duration_ns == 0;
    let start_us = if is_moment { start_us - length_us } else { start_us };
    if length_us > MAX_LENGTH_US || !(0..pushed.received_us + MAX_SKEW_US).contains(&start_us) {
        return Err(Error::Input(
            "it lasts over two days, or is dated over a day ahead; check its host's clock".into(),
        ));
    }
    Ok(Span { start_us, end_us: start_us + length_us })
}

pub fn instance_of(profile: &Profile, origin: &TraceOrigin, pushed: &PushedAs, span: Span) -> Result<InstanceInfo> {
    let mut info = InstanceInfo { started_us: span.start_us, ..InstanceInfo::default() };
    let Some(header) = &origin.segment else {
        return Ok(InstanceInfo {
            id: pushed.instance.chars().take(ID_LENGTH).collect(),
            labels: pushed.labels.clone(),
            ..info
        });
    };
    let text = String::from_utf8_lossy(&header.labels);
    let labels = text.split('\0').filter_map(|label| label.split_once('='));
    let labels: Vec<_> = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    check_labels(&labels).map_err(Error::Input)?;
    info.labels = labels.into_iter().collect();
    info.id = header.series.escape_ascii().take(ID_LENGTH).map(char::from).collect();
    info.started_us -= (header.offset_ns / 1000) as i64;
    info.command =
        profile.summary.command.iter().flat_map(|command| command.chars()).take(MAX_COMMAND_LENGTH).collect();
    info.pid = profile.processes.get(1).map_or(0, |process| process.pid);
    info.build = build_of(profile).unwrap_or_default();
    Ok(info)
}

/// The start of the id of the program whose stacks hold most.
fn build_of(profile: &Profile) -> Option<String> {
    let code = &profile.code;
    let is_program: Vec<_> =
        code.modules.iter().map(|module| module.path.is_absolute() && !module.name().contains(".so")).collect();
    let mut programs = vec![0; code.stacks.len()];
    for (index, stack) in code.stacks.iter().enumerate().skip(1) {
        let module = code.locations[stack.location.0 as usize].module.0 as usize;
        programs[index] = if is_program[module] { module } else { programs[stack.parent.0 as usize] };
    }
    let mut weights = vec![0i64; code.modules.len()];
    for (index, site) in profile.sites.iter().enumerate() {
        let weight = &mut weights[programs[site.stack.0 as usize]];
        *weight = weight.saturating_add(profile.at_peak.get(index).copied().unwrap_or(0)).saturating_add(1);
    }
    let program = (1..weights.len()).filter(|&module| weights[module] > 0).max_by_key(|&module| weights[module])?;
    Some(code.modules[program].id.as_ref()?.trim_start_matches("sha256-").chars().take(ID_LENGTH).collect())
}

pub fn recorded_columns(segment: &Segment) -> Vec<Figures> {
    let events = segment.profile.contents.event_metrics.iter().enumerate();
    let of_events = events.map(|(index, metric)| segment.event_column(index, &metric.name, Merge::Sum));
    segment.heap_columns().into_iter().chain(of_events).collect()
}

/// Whether the levels of a profile with a duration are true ones, and not their changes in that time.
///
/// The format does not say. Go's `?seconds=` subtracts all figures, while Grafana Alloy subtracts only the counts of
/// allocations. A stack cannot gain more than it allocates, so one that holds clearly more has a true level.
fn has_true_levels(profile: &Profile) -> bool {
    let column_of = |name: &str| {
        let index = profile.contents.event_metrics.iter().position(|metric| metric.name == name);
        let amount_of =
            move |site| index.map_or(0, |index| profile.totals.sum_of(Series::of_event(index), site).amount);
        (0..profile.sites.len()).map(amount_of)
    };
    column_of("inuse_space").all(|held| held >= 0)
        && column_of("inuse_space").zip(column_of("alloc_space")).any(|(held, allocated)| held / 2 > allocated)
}

/// A profile with a duration has what happened in that time. One without has levels, and counts since its program's
/// start, which would be added again with each push and are left out.
pub fn pushed_columns(segment: &Segment) -> Result<Vec<Figures>> {
    let has_duration = segment.profile.summary.duration_ns > 0;
    let has_levels = !has_duration || has_true_levels(segment.profile);
    let mut all = Vec::new();
    for (index, metric) in segment.profile.contents.event_metrics.iter().enumerate().take(MAX_PUSHED_COLUMNS) {
        let is_ours =
            Metric::named(&metric.name).is_some_and(|known| !matches!(known.source(), Source::Cpu | Source::Samples));
        let (name, merge) = match metric.name.as_str() {
            "inuse_space" => (columns::LIVE, Merge::Area),
            name @ ("inuse_objects" | "goroutine" | "goroutines" | "threadcreate") => (name, Merge::Area),
            name if !has_duration || is_ours || name == columns::AT_DEATH => continue,
            "alloc_space" => (columns::ALLOCATED, Merge::Sum),
            "alloc_objects" => (columns::ALLOCATIONS, Merge::Sum),
            name => (name, Merge::Sum),
        };
        if has_levels || merge != Merge::Area {
            all.push(segment.event_column(index, name, merge));
        }
    }
    if all.is_empty() {
        let message = if has_duration {
            "the profile has no counts to add up, and no levels but their changes; push a CPU profile, or one that was \
             taken without seconds="
        } else {
            "the profile has no duration and no inuse_space, so its figures cannot be placed in time; push a CPU \
             profile, a heap profile, or the difference of two"
        };
        return Err(Error::Input(message.into()));
    }
    Ok(all)
}
