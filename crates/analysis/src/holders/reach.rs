//! Searches the graph breadth first, which gives the shortest paths, and sorts out what the roots do not reach.

use super::graph::{Graph, NO_NODE, Tree};

pub struct Reach {
    tree: Tree,
    is_reached: Vec<bool>,
}

impl Reach {
    pub fn new(node_count: usize) -> Self {
        let tree = Tree { order: Vec::with_capacity(node_count), parents: vec![NO_NODE; node_count] };
        Self { tree, is_reached: vec![false; node_count] }
    }

    /// Adds what these roots reach and no earlier ones did. Returns those nodes, the roots first.
    pub fn extend(&mut self, graph: &Graph, roots: &[u32]) -> &[u32] {
        let Tree { order, parents } = &mut self.tree;
        parents.resize(graph.node_count() as usize, NO_NODE);
        self.is_reached.resize(parents.len(), false);
        let mut is_new = |node: &u32| !std::mem::replace(&mut self.is_reached[*node as usize], true);
        let first = order.len();
        order.extend(roots.iter().copied().filter(&mut is_new));
        let mut next = first;
        while let Some(&node) = order.get(next) {
            for target in graph.edges(node).iter().copied().filter(&mut is_new) {
                parents[target as usize] = node;
                order.push(target);
            }
            next += 1;
        }
        &order[first..]
    }

    /// The number of nodes that have been reached.
    pub fn count(&self) -> usize {
        self.tree.order.len()
    }

    fn unreached(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.is_reached).filter(|(_, is_reached)| !**is_reached).map(|(node, _)| node)
    }

    /// The nodes that have not been reached, and that no other points to.
    pub fn lost_directly(&self, graph: &Graph) -> Vec<u32> {
        let mut is_pointed_to = vec![false; self.is_reached.len()];
        for &target in self.unreached().flat_map(|node| graph.edges(node)) {
            is_pointed_to[target as usize] = true;
        }
        self.unreached().filter(|&node| !is_pointed_to[node as usize]).collect()
    }

    /// One node of each cycle that has not been reached, and that no other leads to.
    ///
    /// A search starts at each node that no earlier search has found. So a start can be reached only from later ones,
    /// and a second pass, from the last to the first, leaves those that none reaches.
    pub fn cycle_leaders(&self, graph: &Graph) -> Vec<u32> {
        let keep_new_starts = |candidates: &mut dyn Iterator<Item = u32>| {
            let mut is_found = self.is_reached.clone();
            let mut starts = Vec::new();
            for start in candidates {
                starts.extend((!is_found[start as usize]).then_some(start));
                graph.spread(start, |node| !std::mem::replace(&mut is_found[node as usize], true));
            }
            starts
        };
        keep_new_starts(&mut keep_new_starts(&mut self.unreached()).into_iter().rev())
    }

    pub fn into_tree(self) -> Tree {
        self.tree
    }
}
