//! Folds a tree of a snapshot's blocks and roots into rows.

use memtrace_model::snapshot::SHARED;
use rustc_hash::FxHashMap;

use super::graph::{NO_NODE, Tree};
use super::heap_graph::{HeapGraph, NO_TYPE};
use super::names::Names;
use super::rows::{Kind, Rows};
use super::sharing::{MAX_NAMED, Sharing};
use crate::profile::HolderRow;

/// Calls `visit` with each block and its row.
pub fn fold(heap: &HeapGraph, tree: Tree, names: &mut Names, mut visit: impl FnMut(u32, u32)) -> Vec<HolderRow> {
    let mut rows = Rows::default();
    let mut shared_rows = SharedRows::default();
    // A node's entry is its parent until its turn, and its row from then on.
    let Tree { order, parents: mut entries } = tree;
    for node in order {
        let parent_row =
            Some(entries[node as usize]).filter(|&parent| parent != NO_NODE).map(|parent| entries[parent as usize]);
        entries[node as usize] = match node.checked_sub(heap.blocks.count()) {
            Some(root) => rows.root_under(parent_row.unwrap_or(0), heap.root_names[root as usize]),
            None => {
                let parent_row = parent_row.unwrap_or_else(|| shared_rows.row_for(node, heap, &mut rows, names));
                let (site, size) = (heap.blocks.site(node), heap.blocks.sizes[node as usize]);
                let kind = match heap.types[node as usize] {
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
