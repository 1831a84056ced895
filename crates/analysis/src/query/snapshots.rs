//! The metrics that come from snapshots of the pointers between blocks. Each reads every process's last in the range.

use memtrace_model::api::{Query, given};
use memtrace_model::name_match::WantedName;
use memtrace_model::snapshot::{HolderPath, SnapshotInfo, SnapshotTotals};
use memtrace_model::stacks::{Stacks, StacksBuilder};
use memtrace_model::units::duration;
use rustc_hash::{FxHashMap, FxHashSet};

use super::drafts::{Draft, insert_needed};
use super::selection::{Selection, sites_in_focus};
use crate::error::{Error, Result};
use crate::profile::{Profile, Share, Snapshot, SnapshotField, ThreadId, add_wrapping};

const MAX_LISTED_TIMES: usize = 5;
const MAX_PATHS: usize = 5;

/// The processes of which a thread is selected.
fn selected_processes(profile: &Profile, selection: &Selection) -> FxHashSet<u32> {
    let threads = (0..).zip(&profile.threads).filter(|&(id, _)| selection.has_thread(ThreadId(id)));
    threads.map(|(_, thread)| thread.process.0).collect()
}

/// Each selected process's first and last snapshot in the range. There is at least one pair.
fn choose<'a>(profile: &'a Profile, selection: &Selection) -> Result<Vec<(&'a Snapshot, &'a Snapshot)>> {
    let processes = selected_processes(profile, selection);
    let is_selected = |snapshot: &Snapshot| processes.contains(&snapshot.process);
    let chosen = profile.snapshots.first_and_last(|found| is_selected(found) && selection.has_time(found.info.time_ns));
    if !chosen.is_empty() {
        return Ok(chosen);
    }
    let others = profile.snapshots.list.iter().filter(|snapshot| is_selected(snapshot));
    let times: Vec<_> = others.take(MAX_LISTED_TIMES).map(|snapshot| duration(snapshot.info.time_ns)).collect();
    Err(Error::Query(match times.is_empty() {
        true => "the selected processes have no snapshot; record with --snapshot".into(),
        false => format!("the range has no snapshot; there are some at {}", times.join(", ")),
    }))
}

/// The snapshots that a figure is read from, each with the sign that it has in it.
fn terms<'a>(profile: &'a Profile, field: SnapshotField, selection: &Selection) -> Result<Vec<(&'a Snapshot, i64)>> {
    let chosen = choose(profile, selection)?.into_iter();
    if field != SnapshotField::HeldGrowth {
        return Ok(chosen.map(|(_, last)| (last, 1)).collect());
    }
    let pairs = chosen.filter(|(first, last)| !std::ptr::eq(*first, *last));
    let terms: Vec<_> = pairs.flat_map(|(first, last)| [(first, -1), (last, 1)]).collect();
    if terms.is_empty() {
        return Err(Error::Query("no process has two snapshots in the range to compare; widen it".into()));
    }
    Ok(terms)
}

/// The shares of the rows that have each of the query's `holder` on their way from the root.
fn shares_under<'a>(
    profile: &Profile,
    snapshot: &'a Snapshot,
    query: &Query,
) -> impl Iterator<Item = &'a Share> + use<'a> {
    let mut is_kept = vec![true; snapshot.holders.len()];
    for name in given(&query.holder).unwrap_or_default().lines() {
        let is_meant = WantedName::new(name).select(profile.snapshots.names.iter().map(|found| found.name.as_str()));
        let mut is_under = vec![false; is_kept.len()];
        for (index, row) in snapshot.holders.iter().enumerate().skip(1) {
            is_under[index] = is_under[row.parent as usize] || is_meant[row.name as usize];
            is_kept[index] &= is_under[index];
        }
    }
    snapshot.shares.iter().filter(move |share| is_kept[share.row as usize])
}

/// Refuses a holder that no snapshot has, since it is likely misspelt.
pub fn check_holders(profile: &Profile, field: Option<SnapshotField>, query: &Query) -> Result<()> {
    for name in given(&query.holder).unwrap_or_default().lines() {
        if !field.is_some_and(SnapshotField::has_holders) {
            let metrics = "held_bytes, held_growth_bytes and snapshot_bytes";
            return Err(Error::Query(format!(
                "only {metrics} can be narrowed to a holder; choose one, or leave that out"
            )));
        }
        if !profile.snapshots.names.iter().any(|found| WantedName::new(name).ends(&found.name)) {
            return Err(Error::Query(format!("nothing is held by {name:?}; the metric held_bytes lists the holders")));
        }
    }
    Ok(())
}

pub fn values_by_site(
    profile: &Profile,
    field: SnapshotField,
    selection: &Selection,
    query: &Query,
) -> Result<Vec<i64>> {
    let mut values = vec![0; profile.sites.len()];
    for (snapshot, sign) in terms(profile, field, selection)? {
        if field.has_holders() {
            for share in shares_under(profile, snapshot, query) {
                add_wrapping(&mut values[share.site as usize], sign * share.bytes as i64);
            }
            continue;
        }
        for figures in &snapshot.sites {
            let bytes = match field {
                SnapshotField::Duplicate => figures.duplicate_bytes,
                SnapshotField::Zero => figures.zero_bytes,
                _ => figures.unreachable_bytes(),
            };
            add_wrapping(&mut values[figures.site as usize], bytes as i64);
        }
    }
    Ok(values.into_iter().enumerate().map(|(site, value)| if selection.has_site(site) { value } else { 0 }).collect())
}

/// The tree of holders. The query's thread and focus choose blocks by where they were allocated.
pub fn holder_stacks(profile: &Profile, field: SnapshotField, selection: &Selection, query: &Query) -> Result<Stacks> {
    let is_in_focus = sites_in_focus(profile, query);
    let is_selected = |site: usize| selection.has_site(site) && is_in_focus.as_ref().is_none_or(|sites| sites[site]);
    let hidden: Vec<_> = given(&query.hide).unwrap_or_default().lines().map(WantedName::new).collect();
    // All snapshots' rows are merged first, so that those without a cost can be left out.
    let mut merged = vec![Draft::default()];
    let mut merged_rows = FxHashMap::default();
    for (snapshot, sign) in terms(profile, field, selection)? {
        let mut places = vec![0];
        for row in &snapshot.holders[1..] {
            let parent = places[row.parent as usize];
            let is_hidden =
                parent != 0 && hidden.iter().any(|name| name.is(&profile.snapshots.names[row.name as usize].name));
            places.push(match is_hidden {
                true => parent,
                false => *merged_rows.entry((parent, row.name)).or_insert_with(|| {
                    merged.push(Draft { parent, label: row.name, value: 0 });
                    merged.len() - 1
                }),
            });
        }
        for share in shares_under(profile, snapshot, query).filter(|share| is_selected(share.site as usize)) {
            add_wrapping(&mut merged[places[share.row as usize]].value, sign * share.bytes as i64);
        }
    }
    let mut tree = StacksBuilder::default();
    insert_needed(&merged, &mut tree, |tree, name| tree.frame(&profile.snapshots.names[name as usize], None, 0));
    Ok(tree.finish())
}

/// The shortest paths to the blocks of one kind, those to the most bytes first. They are those of whole processes.
pub fn shortest_paths(profile: &Profile, selection: &Selection, name: &str) -> Result<Vec<HolderPath>> {
    let snapshots = &profile.snapshots;
    let is_meant = WantedName::new(name).select(snapshots.names.iter().map(|found| found.name.as_str()));
    let mut by_path = FxHashMap::<Vec<&str>, u64>::default();
    for (_, last) in choose(profile, selection)? {
        for (index, row) in (0..).zip(&last.paths).filter(|(_, row)| row.bytes > 0 && is_meant[row.name as usize]) {
            let sum = by_path.entry(snapshots.path_to(&last.paths, index)).or_default();
            *sum = sum.saturating_add(row.bytes);
        }
    }
    let mut paths: Vec<_> = by_path.into_iter().collect();
    paths.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    let to_path =
        |(names, bytes): (Vec<&str>, u64)| HolderPath { names: names.into_iter().map(String::from).collect(), bytes };
    Ok(paths.into_iter().take(MAX_PATHS).map(to_path).collect())
}

/// The snapshots in the selection, and their totals if there are any.
pub fn narrow(profile: &Profile, selection: &Selection) -> (Vec<SnapshotInfo>, Option<SnapshotTotals>) {
    let processes = selected_processes(profile, selection);
    let is_chosen = |found: &Snapshot| processes.contains(&found.process) && selection.has_time(found.info.time_ns);
    let infos = profile.snapshots.list.iter().filter(|found| is_chosen(found)).map(|found| found.info.clone());
    (infos.collect(), profile.snapshot_totals(is_chosen, |site| selection.has_site(site)))
}
