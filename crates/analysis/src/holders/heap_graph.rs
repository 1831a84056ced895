//! Joins the pointers of a snapshot with its blocks and roots, and tells the types of blocks by what they point to.

use memtrace_format::{AreaKind, SnapshotList};
use rustc_hash::FxHashMap;

use super::blocks::{Addresses, Blocks};
use super::graph::Graph;
use super::names::{Names, area_at};
use super::roots::Roots;
use crate::error::{Error, Result};
use crate::profile::Profile;
use crate::raw_snapshots::{ListFile, RawSnapshot};

/// Ids have 32 bits, and the roots need some.
const MAX_ELEMENTS: usize = 3_000_000_000;
/// Where a Python object points to its type: in its header, which may follow the collector's and that of its attributes.
const PYTHON_TYPE_OFFSETS: [u64; 3] = [8, 24, 40];
pub const NO_TYPE: u32 = u32::MAX;

/// The pointer graph of one snapshot. Its nodes are the blocks, followed by the roots.
pub struct HeapGraph {
    pub graph: Graph,
    pub blocks: Blocks,
    /// By block: the name of its type.
    pub types: Vec<u32>,
    /// By root.
    pub root_names: Vec<u32>,
    /// The topmost roots. Those of the first tier are the globals.
    pub tiers: Vec<Vec<u32>>,
}

impl HeapGraph {
    pub fn build(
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

    pub fn add_root(&mut self, name: u32, targets: Vec<u32>) -> u32 {
        self.root_names.push(name);
        self.graph.push_node(targets)
    }
}
