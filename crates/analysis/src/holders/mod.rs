//! Finds the unreachable blocks of each snapshot, and who holds the others.
//!
//! The `blocks` of a snapshot and its `roots` are the nodes of one `heap_graph`, whose edges are the pointers. A search
//! from the roots (`reach`) tells what is lost, and gives the shortest paths. A block is held by its immediate dominator
//! (`dominators`): the last node that all ways to it pass through. Both trees are folded into a few `rows`, by the kinds
//! of block that `names` tells apart.

mod analysis;
mod blocks;
mod dominators;
mod folding;
mod graph;
mod heap_graph;
mod names;
mod reach;
mod roots;
mod rows;
mod sharing;

use crate::error::Result;
use crate::profile::{Profile, Snapshots};
use crate::raw_snapshots::RawSnapshots;
use crate::symbolize::SymbolSource;
use names::Names;

/// The profile must have its names, and its attributions if it has a heap.
pub fn add_to(profile: &mut Profile, raw: RawSnapshots, files: &mut dyn SymbolSource) -> Result<()> {
    let (mut lists, mut finished) = (raw.lists, raw.finished);
    if finished.is_empty() {
        return Ok(());
    }
    finished.sort_by_key(|snapshot| snapshot.time_ns);
    let mut names = Names::look_up(profile, &finished, &mut lists, files)?;
    let list = finished.iter().map(|snapshot| analysis::analyse(profile, snapshot, &mut lists, &mut names));
    let list = list.collect::<Result<_>>()?;
    profile.snapshots = Snapshots { names: names.into_list(), list };

    profile.contents.has_snapshot_pairs = profile.snapshots.latest().count() < finished.len();
    profile.summary.snapshots = profile.snapshots.list.iter().map(|snapshot| snapshot.info.clone()).collect();
    profile.summary.snapshot_totals = profile.snapshot_totals(|_| true, |_| true);
    profile.update_metrics();
    Ok(())
}
