//! Tells which globals reach a block that no single one holds.

use rustc_hash::FxHashMap;

use super::graph::{Graph, NO_NODE, Tree};
use super::reach::Reach;

/// The most globals that a shared row names. A set keeps one more, to show that there are others.
pub const MAX_NAMED: usize = 3;

pub struct Sharing {
    /// By node: the index of the globals that reach it.
    set_of: Vec<u32>,
    sets: Vec<Vec<u32>>,
    /// By node: the global with the shortest path to it, which is usually its owner.
    nearest: Vec<u32>,
}

impl Sharing {
    /// A search stops at a node whose set is full, as are then those of all behind it. So no edge is followed more often
    /// than a set has members.
    pub fn of(graph: &Graph, globals: &[u32]) -> Self {
        let nearest = nearest_globals(graph, globals);
        let mut sharing = Self { set_of: vec![0; graph.node_count() as usize], sets: vec![Vec::new()], nearest };
        for &global in globals {
            let mut extended = FxHashMap::default();
            graph.spread(global, |node| {
                let index = &mut sharing.set_of[node as usize];
                let set = &sharing.sets[*index as usize];
                if set.len() > MAX_NAMED || set.last() == Some(&global) {
                    return false;
                }
                *index = *extended.entry(*index).or_insert_with_key(|&old| {
                    sharing.sets.push([&sharing.sets[old as usize][..], &[global]].concat());
                    sharing.sets.len() as u32 - 1
                });
                true
            });
        }
        sharing
    }

    /// The index of the set of globals that reach the node, and that set.
    pub fn globals_of(&self, node: u32) -> (u32, &[u32]) {
        let index = self.set_of[node as usize];
        (index, &self.sets[index as usize])
    }

    /// `None` if no global reaches the node.
    pub fn nearest_global(&self, node: u32) -> Option<u32> {
        Some(self.nearest[node as usize]).filter(|&global| global != NO_NODE)
    }
}

fn nearest_globals(graph: &Graph, globals: &[u32]) -> Vec<u32> {
    let mut reach = Reach::new(graph.node_count() as usize);
    reach.extend(graph, globals);
    // A node's entry is its parent until its turn, and its global from then on.
    let Tree { order, parents: mut entries } = reach.into_tree();
    for node in order {
        let parent = entries[node as usize];
        entries[node as usize] = if parent == NO_NODE { node } else { entries[parent as usize] };
    }
    entries
}
