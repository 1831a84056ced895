//! From values by site to stacks of named frames.

use memtrace_model::api::{Query, given};
use memtrace_model::names::{answers_to, is_allocator};
use memtrace_model::stacks::{Function, Origin, Stacks, StacksBuilder};

use crate::findings::leaks::Excuse;
use crate::profile::{Profile, SourceFrame};
use crate::symbols::origin::is_recorders;

const NO_STACK: &str = "[no stack]";
const SUPPRESSED: &str = "[suppressed]";
const KEPT_BY_RUNTIME: &str = "[kept by the runtime]";
const UNPLACED: u32 = u32::MAX;

/// Places a profile's stacks in the tree being built, each once.
struct Placer<'a> {
    profile: &'a Profile,
    /// By function.
    is_hidden: Vec<bool>,
    /// By stack.
    nodes: Vec<u32>,
    /// By location: its frames in the tree's numbering.
    frames: Vec<Option<Vec<u32>>>,
    unplaced: Vec<usize>,
}

impl<'a> Placer<'a> {
    fn new(profile: &'a Profile, is_hidden: Vec<bool>) -> Self {
        let mut nodes = vec![UNPLACED; profile.stacks.len()];
        nodes[0] = 0;
        Self { profile, is_hidden, nodes, frames: vec![None; profile.locations.len()], unplaced: Vec::new() }
    }

    fn place(&mut self, stack: usize, tree: &mut StacksBuilder) -> u32 {
        let profile = self.profile;
        let ancestry = std::iter::successors(Some(stack), |&stack| Some(profile.stacks[stack].parent.0 as usize));
        self.unplaced.extend(ancestry.take_while(|&stack| self.nodes[stack] == UNPLACED));
        while let Some(stack) = self.unplaced.pop() {
            let (parent, location) =
                (profile.stacks[stack].parent.0 as usize, profile.stacks[stack].location.0 as usize);
            let frames = self.frames[location].get_or_insert_with(|| {
                let function = |frame: &SourceFrame| &profile.functions[frame.function as usize];
                let file = |frame: &SourceFrame| (frame.file != 0).then(|| profile.files[frame.file as usize].as_str());
                let shown =
                    profile.locations[location].frames.iter().filter(|frame| !self.is_hidden[frame.function as usize]);
                shown.map(|frame| tree.frame(function(frame), file(frame), frame.line)).collect()
            });
            self.nodes[stack] = frames.iter().fold(self.nodes[parent], |node, &frame| tree.child(node, frame));
        }
        self.nodes[stack]
    }
}

/// By function: whether it is a program's own layer over malloc, which has such a name and several callers.
fn allocator_layers(profile: &Profile) -> Vec<bool> {
    let has_name: Vec<_> =
        profile.functions.iter().map(|it| it.origin != Origin::Runtime && is_allocator(&it.name)).collect();
    let (mut first_callers, mut layers) = (vec![None; has_name.len()], vec![false; has_name.len()]);
    for (id, stack) in
        profile.stacks.iter().enumerate().skip(1).take(if has_name.contains(&true) { usize::MAX } else { 0 })
    {
        let mut caller = profile.frames_of(stack.parent.0 as usize).last().map(|frame| frame.function as usize);
        for function in profile.frames_of(id).iter().map(|frame| frame.function as usize) {
            let is_shared = *first_callers[function].get_or_insert(caller) != caller;
            layers[function] |= has_name[function] && (is_shared || caller.is_some_and(|caller| has_name[caller]));
            caller = Some(function);
        }
    }
    layers
}

/// The frames that the query folds or hides are left out, except from stacks that have no others. Excused leaks are
/// gathered under a marker, so that the total stays what it is.
pub fn gather(profile: &Profile, by_site: &[i64], query: &Query, excuses: &[Excuse]) -> Stacks {
    let (folds, hidden) = (query.fold == Some(true), given(&query.hide).unwrap_or_default());
    let by_function = |is_hidden: &dyn Fn(&Function) -> bool| {
        profile.functions.iter().map(|it| is_recorders(&it.name) || is_hidden(it)).collect()
    };
    let mut whole = Placer::new(profile, by_function(&|_| false));
    let mut folded = (folds || !hidden.is_empty()).then(|| {
        let is_hidden = by_function(&|it| {
            (folds && it.origin == Origin::Runtime) || hidden.lines().any(|name| answers_to(&it.name, name))
        });
        let mut placer = Placer::new(profile, is_hidden);
        if folds {
            placer
                .is_hidden
                .iter_mut()
                .zip(allocator_layers(profile))
                .for_each(|(is_hidden, is_layer)| *is_hidden |= is_layer);
        }
        let survives = |frame: &SourceFrame| {
            !placer.is_hidden[frame.function as usize] && profile.function_of(frame).origin != Origin::Marker
        };
        (profile.fold_stacks(|found, frame| found || survives(frame)), placer)
    });
    let mut tree = StacksBuilder::default();
    for (id, (site, &value)) in profile.sites.iter().zip(by_site).enumerate().filter(|(_, (_, value))| **value != 0) {
        let node = match (excuses.get(id), &mut folded) {
            (Some(Excuse::Suppressed), _) => tree.marker_under(0, SUPPRESSED),
            (Some(Excuse::Runtime), _) if folds => tree.marker_under(0, KEPT_BY_RUNTIME),
            (_, Some((survivors, folded))) if survivors[id] => folded.place(site.stack.0 as usize, &mut tree),
            _ => whole.place(site.stack.0 as usize, &mut tree),
        };
        let node = if node == 0 { tree.marker_under(0, NO_STACK) } else { node };
        tree.add(node, value);
    }
    tree.finish()
}
