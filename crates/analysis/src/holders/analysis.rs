//! Takes one snapshot from its lists to its figures.

use memtrace_format::SnapshotList;
use memtrace_model::snapshot::{LOST_DIRECTLY, LOST_IN_CYCLES, SnapshotInfo, UNREACHABLE};
use rustc_hash::{FxHashMap, FxHashSet};

use super::blocks::{self, Addresses, Blocks};
use super::dominators::dominator_tree;
use super::folding::fold;
use super::graph::Tree;
use super::heap_graph::HeapGraph;
use super::names::Names;
use super::reach::Reach;
use crate::error::Result;
use crate::profile::{LostLink, Profile, Share, SiteFigures, Snapshot};
use crate::raw_snapshots::{ListFile, RawSnapshot};

/// Zeros count if they are a whole block, or at least this much of one.
const MIN_ZERO_PART_BYTES: u64 = 4096;

#[derive(Default)]
struct FiguresBySite(FxHashMap<u32, SiteFigures>);

impl FiguresBySite {
    #[inline]
    fn update(&mut self, blocks: &Blocks, block: u32, change: impl FnOnce(&mut SiteFigures, u64)) {
        if let Some(site) = blocks.site(block) {
            change(
                self.0.entry(site).or_insert(SiteFigures { site, ..Default::default() }),
                blocks.sizes[block as usize],
            );
        }
    }
}

pub fn analyse(profile: &Profile, raw: &RawSnapshot, lists: &mut ListFile, names: &mut Names) -> Result<Snapshot> {
    let (blocks, addresses) = blocks::join(raw, lists, profile.summary.estimated)?;
    let mut figures = FiguresBySite::default();
    count_contents(raw, lists, &blocks, &addresses, &mut figures)?;
    let mut heap = HeapGraph::build(profile, raw, lists, blocks, addresses, names)?;
    let (shortest_paths, lost_links) = find_lost(&mut heap, &mut figures, names);
    let paths = fold(&heap, shortest_paths, names, |_, _| {});
    let mut shares = FxHashMap::<(u32, u32), u64>::default();
    let holders = fold(&heap, dominator_tree(&heap.graph, &heap.tiers), names, |block, row| {
        if let Some(site) = heap.blocks.site(block) {
            *shares.entry((row, site)).or_default() += heap.blocks.sizes[block as usize];
        }
    });

    let mut shares: Vec<_> = shares.into_iter().map(|((row, site), bytes)| Share { row, site, bytes }).collect();
    shares.sort_unstable_by_key(|share| (share.row, share.site));
    let mut sites: Vec<_> = figures.0.into_values().collect();
    sites.sort_unstable_by_key(|figures| figures.site);
    let info = SnapshotInfo {
        time_ns: raw.time_ns,
        pid: profile.processes[raw.process.0 as usize].pid,
        pause_ns: raw.pause_ns,
        blocks: (0..heap.blocks.count()).filter_map(|block| heap.blocks.site(block)).count() as u64,
        bytes: sites.iter().map(|figures| figures.bytes).sum(),
        unreachable_bytes: sites.iter().map(SiteFigures::unreachable_bytes).sum(),
        free_bytes: raw.free_bytes,
    };
    Ok(Snapshot { process: raw.process.0, is_mid_run: raw.is_mid_run, info, holders, shares, paths, sites, lost_links })
}

/// Counts all bytes, and those in duplicates and in zeros. The ranges of each list ascend, so none counts twice.
fn count_contents(
    raw: &RawSnapshot,
    lists: &mut ListFile,
    blocks: &Blocks,
    addresses: &Addresses,
    figures: &mut FiguresBySite,
) -> Result<()> {
    for block in 0..blocks.count() {
        figures.update(blocks, block, |figures, size| figures.bytes += size);
    }
    for list in [SnapshotList::Zeros, SnapshotList::Duplicates] {
        let (mut first, mut end) = (0, 0);
        lists.for_each_pair(raw, list, |start, length| {
            let range = start.max(end)..start.saturating_add(length).max(end);
            (first, end) = (addresses.skip_to(blocks, first, range.start), range.end);
            for (block, bytes) in addresses.overlapping(blocks, first, range) {
                figures.update(blocks, block, |figures, size| match list {
                    SnapshotList::Duplicates => figures.duplicate_bytes += bytes,
                    _ if bytes == size || bytes >= MIN_ZERO_PART_BYTES => figures.zero_bytes += bytes,
                    _ => {}
                });
            }
        })?;
    }
    Ok(())
}

/// Counts the unreachable blocks, and gives them roots too. Returns the shortest paths, and the links between the sites
/// of those blocks.
fn find_lost(heap: &mut HeapGraph, figures: &mut FiguresBySite, names: &mut Names) -> (Tree, Vec<LostLink>) {
    let mut reach = Reach::new(heap.graph.node_count() as usize + 4);
    for tier in &heap.tiers {
        reach.extend(&heap.graph, tier);
    }
    let reachable_count = reach.count();
    for are_cycles in [false, true] {
        let leaders = if are_cycles { reach.cycle_leaders(&heap.graph) } else { reach.lost_directly(&heap.graph) };
        // The search finds the two roots first, and then the leaders.
        let direct_count = if are_cycles { 0 } else { 2 + leaders.len() };
        let detail = heap.add_root(names.marker(if are_cycles { LOST_IN_CYCLES } else { LOST_DIRECTLY }), leaders);
        let top = heap.add_root(names.marker(UNREACHABLE), vec![detail]);
        heap.tiers.push(vec![top]);
        for (index, &node) in reach.extend(&heap.graph, &[top]).iter().enumerate() {
            figures.update(&heap.blocks, node, |figures, size| {
                figures.lost_blocks += 1;
                match are_cycles {
                    true => figures.lost_in_cycles += size,
                    false if index < direct_count => figures.lost_directly += size,
                    false => figures.lost_with_others += size,
                }
            });
        }
    }
    let tree = reach.into_tree();
    let link_to = |&node: &u32| {
        Some(LostLink { to: heap.blocks.site(node)?, from: heap.blocks.site(tree.parents[node as usize]) })
    };
    let mut links = Vec::from_iter(tree.order[reachable_count..].iter().filter_map(link_to).collect::<FxHashSet<_>>());
    links.sort_unstable();
    (tree, links)
}
