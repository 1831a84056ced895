//! What has been learnt from the snapshots of the pointers between blocks.

use memtrace_model::snapshot::SnapshotInfo;
use memtrace_model::stacks::Function;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Snapshots {
    /// The names of roots and of kinds of block.
    pub names: Vec<Function>,
    /// In order of time.
    pub list: Vec<Snapshot>,
}

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub process: u32,
    /// The process was not exiting.
    pub is_mid_run: bool,
    pub info: SnapshotInfo,
    /// The tree of who holds what. Row 0 is its root, and a parent comes before its children.
    pub holders: Vec<HolderRow>,
    /// The bytes of the rows of `holders`, by the sites that allocated them.
    pub shares: Vec<Share>,
    /// The tree of the shortest paths from the roots.
    pub paths: Vec<HolderRow>,
    /// Only the sites that have a block.
    pub sites: Vec<SiteFigures>,
    /// How the unreachable blocks lead to one another, in order.
    pub lost_links: Vec<LostLink>,
}

/// A site has a lost block that is first reached through a lost block of another site, or else through none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LostLink {
    pub from: Option<u32>,
    pub to: u32,
}

/// A root, or all blocks of one kind that one row holds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct HolderRow {
    pub parent: u32,
    pub name: u32,
    pub is_root: bool,
    /// Those of its own blocks.
    pub bytes: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Share {
    pub row: u32,
    pub site: u32,
    pub bytes: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SiteFigures {
    pub site: u32,
    pub bytes: u64,
    pub lost_blocks: u64,
    /// The bytes of blocks that nothing points to.
    pub lost_directly: u64,
    /// The bytes of blocks that only those lead to.
    pub lost_with_others: u64,
    /// The bytes of the other unreachable blocks, which are in a cycle or hang from one.
    pub lost_in_cycles: u64,
    pub duplicate_bytes: u64,
    pub zero_bytes: u64,
}

impl SiteFigures {
    pub fn unreachable_bytes(&self) -> u64 {
        self.lost_directly + self.lost_with_others + self.lost_in_cycles
    }
}

impl Snapshots {
    /// Of those that are chosen, each process's first and last.
    pub fn first_and_last(&self, is_chosen: impl Fn(&Snapshot) -> bool) -> Vec<(&Snapshot, &Snapshot)> {
        let mut chosen: Vec<_> = self.list.iter().filter(|snapshot| is_chosen(snapshot)).collect();
        chosen.sort_by_key(|snapshot| snapshot.process);
        chosen.chunk_by(|a, b| a.process == b.process).map(|own| (own[0], own[own.len() - 1])).collect()
    }

    /// Each process's last.
    pub fn latest(&self) -> impl Iterator<Item = &Snapshot> {
        self.first_and_last(|_| true).into_iter().map(|(_, last)| last)
    }

    pub fn memory_bytes(&self) -> usize {
        let bytes_of = |Snapshot { holders, shares, paths, sites, lost_links, .. }: &Snapshot| {
            size_of_val(&holders[..])
                + size_of_val(&shares[..])
                + size_of_val(&paths[..])
                + size_of_val(&sites[..])
                + size_of_val(&lost_links[..])
        };
        self.list.iter().map(bytes_of).sum()
    }

    /// The names from the root to this row.
    pub fn path_to(&self, rows: &[HolderRow], row: u32) -> Vec<&str> {
        let ancestry = std::iter::successors(Some(row), |&row| Some(rows[row as usize].parent));
        let names = ancestry.take_while(|&row| row != 0).map(|row| &self.names[rows[row as usize].name as usize]);
        let mut path: Vec<_> = names.map(|function| function.name.as_str()).collect();
        path.reverse();
        path
    }
}
