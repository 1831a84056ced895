//! Takes one snapshot from its lists to its figures.

use memtrace_format::{AreaKind, SnapshotList};
use memtrace_model::snapshot::{LOST_DIRECTLY, LOST_IN_CYCLES, SHARED, SnapshotInfo, UNREACHABLE};
use rustc_hash::FxHashMap;

use super::blocks::{self, Addresses, Blocks};
use super::dominators::dominator_tree;
use super::graph::{Graph, NO_NODE, Tree};
use super::names::{Names, area_at};
use super::reach::Reach;
use super::roots::Roots;
use super::rows::{Kind, Rows};
use super::sharing::{MAX_NAMED, Sharing};
use crate::error::{Error, Result};
use crate::profile::{HolderRow, Profile, Share, SiteFigures, Snapshot};
use crate::store::raw_snapshots::{ListFile, RawSnapshot};

/// Ids have 32 bits, and the roots need some.
const MAX_ELEMENTS: usize = 3_000_000_000;
/// Where a Python object points to its type: in its header, which may follow the collector's and that of its attributes.
const PYTHON_TYPE_OFFSETS: [u64; 3] = [8, 24, 40];
/// Zeros count if they are a whole block, or at least this much of one.
const MIN_ZERO_PART_BYTES: u64 = 4096;
const NO_TYPE: u32 = u32::MAX;

/// The pointer graph of one snapshot. Its nodes are the blocks, followed by the roots.
struct HeapGraph {
    graph: Graph,
    blocks: Blocks,
    /// By block: the name of its type.
    types: Vec<u32>,
    /// By root.
    root_names: Vec<u32>,
    /// The topmost roots. Those of the first tier are the globals.
    tiers: Vec<Vec<u32>>,
}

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
    let shortest_paths = heap.find_lost(&mut figures, names);
    let paths = heap.fold(shortest_paths, names, |_, _| {});
    let mut shares = FxHashMap::<(u32, u32), u64>::default();
    let holders = heap.fold(dominator_tree(&heap.graph, &heap.tiers), names, |block, row| {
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
    Ok(Snapshot { process: raw.process.0, info, holders, shares, paths, sites })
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

impl HeapGraph {
    fn build(
        profile: &Profile,
        raw: &RawSnapshot,
        lists: &mut ListFile,
        blocks: Blocks,
        addresses: Addresses,
        names: &mut Names,
    ) -> Result<Self> {
        let mut graph = Graph::default();
        let mut roots = Roots::new(&profile.code, &raw.areas, blocks.count());
        let mut types = vec![NO_TYPE; blocks.sizes.len()];
        // The first block that ends after the place, and the last pointer that led to one.
        let mut source = 0;
        let (mut last_place, mut last_target) = (0u64, 0);
        let mut element_count = blocks.sizes.len();
        let python_types: FxHashMap<_, _> =
            raw.python_types.iter().map(|(&address, name)| (address, names.python_type(name))).collect();
        // Only glibc's heap is walked for its free bytes.
        let has_size_classes = raw.free_bytes.is_none();
        lists.for_each_pair(raw, SnapshotList::Pointers, |place, address| {
            element_count += 1;
            source = addresses.skip_to(&blocks, source, place);
            let start = (source < blocks.count()).then(|| addresses.range_of(&blocks, source).start);
            let is_in_block = start.is_some_and(|start| start <= place);
            if !python_types.is_empty()
                && start.is_some_and(|start| PYTHON_TYPE_OFFSETS.contains(&place.wrapping_sub(start)))
                && let Some(&name) = python_types.get(&address).filter(|_| types[source as usize] == NO_TYPE)
            {
                types[source as usize] = name;
            }
            if let Some(target) = addresses.target_of(&blocks, address, last_target) {
                (last_place, last_target) = (place, target);
                if is_in_block {
                    graph.advance_to(source);
                    graph.add_edge(target);
                } else if let Some(area) = area_at(&raw.areas, place) {
                    roots.add_pointer(area, place, target, names);
                } else if has_size_classes && source > 0 && addresses.has_in_slack(&blocks, source - 1, place) {
                    graph.advance_to(source - 1);
                    graph.add_edge(target);
                }
            } else if let Some(area) = area_at(&raw.areas, address).map(|index| &raw.areas[index].area)
                && area.kind == AreaKind::Module
            {
                let is_class = start == Some(place);
                let typed =
                    if is_class { Some(source) } else { (place.wrapping_sub(last_place) == 8).then_some(last_target) };
                let name = typed.and_then(|_| names.type_of(area.module, address.wrapping_sub(area.base), is_class));
                if let Some((found, name)) = typed.and_then(|block| types.get_mut(block as usize)).zip(name) {
                    *found = name;
                }
            }
        })?;
        if element_count.max(graph.edge_count()) > MAX_ELEMENTS {
            return Err(Error::Input(
                "a snapshot has over 3 billion blocks and pointers; record with --snapshot none".into(),
            ));
        }
        graph.advance_to(blocks.count());
        let (root_names, tiers) = roots.finish(&mut graph);
        Ok(Self { graph, blocks, types, root_names, tiers })
    }

    fn add_root(&mut self, name: u32, targets: Vec<u32>) -> u32 {
        self.root_names.push(name);
        self.graph.push_node(targets)
    }

    /// Counts the unreachable blocks, and gives them roots too. Returns the shortest paths.
    fn find_lost(&mut self, figures: &mut FiguresBySite, names: &mut Names) -> Tree {
        let mut reach = Reach::new(self.graph.node_count() as usize + 4);
        for tier in &self.tiers {
            reach.extend(&self.graph, tier);
        }
        for are_cycles in [false, true] {
            let leaders = if are_cycles { reach.cycle_leaders(&self.graph) } else { reach.lost_directly(&self.graph) };
            // The search finds the two roots first, and then the leaders.
            let direct_count = if are_cycles { 0 } else { 2 + leaders.len() };
            let detail = self.add_root(names.marker(if are_cycles { LOST_IN_CYCLES } else { LOST_DIRECTLY }), leaders);
            let top = self.add_root(names.marker(UNREACHABLE), vec![detail]);
            self.tiers.push(vec![top]);
            for (index, &node) in reach.extend(&self.graph, &[top]).iter().enumerate() {
                figures.update(&self.blocks, node, |figures, size| {
                    figures.lost_blocks += 1;
                    match are_cycles {
                        true => figures.lost_in_cycles += size,
                        false if index < direct_count => figures.lost_directly += size,
                        false => figures.lost_with_others += size,
                    }
                });
            }
        }
        reach.into_tree()
    }

    /// Calls `visit` with each block and its row.
    fn fold(&self, tree: Tree, names: &mut Names, mut visit: impl FnMut(u32, u32)) -> Vec<HolderRow> {
        let mut rows = Rows::default();
        let mut shared_rows = SharedRows::default();
        // A node's entry is its parent until its turn, and its row from then on.
        let Tree { order, parents: mut entries } = tree;
        for node in order {
            let parent_row =
                Some(entries[node as usize]).filter(|&parent| parent != NO_NODE).map(|parent| entries[parent as usize]);
            entries[node as usize] = match node.checked_sub(self.blocks.count()) {
                Some(root) => rows.root_under(parent_row.unwrap_or(0), self.root_names[root as usize]),
                None => {
                    let parent_row = parent_row.unwrap_or_else(|| shared_rows.row_for(node, self, &mut rows, names));
                    let (site, size) = (self.blocks.site(node), self.blocks.sizes[node as usize]);
                    let kind = match self.types[node as usize] {
                        NO_TYPE => names.untyped(site, size),
                        name => Kind { name, is_type: true },
                    };
                    let row = rows.add_block(parent_row, kind, if site.is_some() { size } else { 0 });
                    visit(node, row);
                    row
                }
            };
        }
        rows.finish()
    }
}

/// The rows for the blocks that several globals hold together, one for each set of those and the nearest of them.
#[derive(Default)]
struct SharedRows {
    sharing: Option<Sharing>,
    by_set: FxHashMap<(Option<u32>, u32), u32>,
}

impl SharedRows {
    fn row_for(&mut self, block: u32, heap: &HeapGraph, rows: &mut Rows, names: &mut Names) -> u32 {
        let sharing = self.sharing.get_or_insert_with(|| Sharing::of(&heap.graph, &heap.tiers[0]));
        let (nearest, (set, globals)) = (sharing.nearest_global(block), sharing.globals_of(block));
        *self.by_set.entry((nearest, set)).or_insert_with(|| {
            let name_of = |&node: &u32| names.text(heap.root_names[(node - heap.blocks.count()) as usize]);
            let mut others: Vec<_> = globals.iter().filter(|&&global| Some(global) != nearest).map(name_of).collect();
            others.sort_unstable_by_key(|name| (name.contains("+0x"), *name));
            let more = if others.len() >= MAX_NAMED { " and others" } else { "" };
            others.truncate(MAX_NAMED - 1);
            let first = nearest.as_ref().map(name_of).unwrap_or_default();
            let text = format!("[{first}, and also {}{more}]", others.join(", "));
            let shared = rows.root_under(0, names.marker(SHARED));
            rows.root_under(shared, names.marker(&text))
        })
    }
}
