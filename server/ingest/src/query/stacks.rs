//! From values by site to stacks of named frames.

use memtrace_model::stacks::{Function, Origin, Stacks, StacksBuilder};

use crate::ledger::add;
use crate::profile::{Profile, SourceFrame};
use crate::symbols::origin::is_recorders;

const NO_STACK: &str = "[no stack]";
const UNPLACED: u32 = u32::MAX;

/// Places a profile's stacks in the tree being built, each once.
struct Placer<'a> {
    profile: &'a Profile,
    folds: bool,
    /// By stack.
    nodes: Vec<u32>,
    /// By location: its frames in the tree's numbering.
    frames: Vec<Option<Vec<u32>>>,
}

impl<'a> Placer<'a> {
    fn new(profile: &'a Profile, folds: bool) -> Self {
        let mut nodes = vec![UNPLACED; profile.stacks.len()];
        nodes[0] = 0;
        Self { profile, folds, nodes, frames: vec![None; profile.locations.len()] }
    }

    fn place(&mut self, stack: usize, tree: &mut StacksBuilder) -> u32 {
        let profile = self.profile;
        let ancestry = std::iter::successors(Some(stack), |&stack| Some(profile.stacks[stack].parent.0 as usize));
        let unplaced: Vec<_> = ancestry.take_while(|&stack| self.nodes[stack] == UNPLACED).collect();
        for stack in unplaced.into_iter().rev() {
            let (parent, location) =
                (profile.stacks[stack].parent.0 as usize, profile.stacks[stack].location.0 as usize);
            let frames = self.frames[location].get_or_insert_with(|| {
                let function = |frame: &SourceFrame| &profile.functions[frame.function as usize];
                let file = |frame: &SourceFrame| (frame.file != 0).then(|| profile.files[frame.file as usize].as_str());
                let is_hidden = |it: &Function| is_recorders(&it.name) || (self.folds && it.origin == Origin::Runtime);
                let shown = profile.locations[location].frames.iter().filter(|frame| !is_hidden(function(frame)));
                shown.map(|frame| tree.frame(function(frame), file(frame), frame.line)).collect()
            });
            self.nodes[stack] = frames.iter().fold(self.nodes[parent], |node, &frame| tree.child(node, frame));
        }
        self.nodes[stack]
    }
}

/// By stack: whether any frame would be left after folding.
fn survivors_of_folding(profile: &Profile) -> Vec<bool> {
    let survives = |frame: &SourceFrame| {
        !matches!(profile.functions[frame.function as usize].origin, Origin::Runtime | Origin::Marker)
    };
    let locations: Vec<_> = profile.locations.iter().map(|location| location.frames.iter().any(survives)).collect();
    let mut stacks = vec![false; profile.stacks.len()];
    for (id, stack) in profile.stacks.iter().enumerate().skip(1) {
        stacks[id] = stacks[stack.parent.0 as usize] || locations[stack.location.0 as usize];
    }
    stacks
}

/// With `fold`, runtime frames are left out, except from stacks that have no others.
pub fn gather(profile: &Profile, by_site: &[i64], fold: bool) -> Stacks {
    let mut by_stack = vec![0; profile.stacks.len()];
    profile.sites.iter().zip(by_site).for_each(|(site, value)| add(&mut by_stack[site.stack.0 as usize], *value));

    let mut tree = StacksBuilder::default();
    let mut whole = Placer::new(profile, false);
    let mut folded = fold.then(|| (Placer::new(profile, true), survivors_of_folding(profile)));
    for (stack, &value) in by_stack.iter().enumerate().filter(|(_, value)| **value != 0) {
        let node = match &mut folded {
            Some((folded, survivors)) if survivors[stack] => folded.place(stack, &mut tree),
            _ => whole.place(stack, &mut tree),
        };
        let node = if node == 0 { tree.marker_under(0, NO_STACK) } else { node };
        tree.add(node, value);
    }
    tree.finish()
}
