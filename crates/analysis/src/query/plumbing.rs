//! Folds the plumbing out of a tree of stacks, and leaves every function its own cost.
//!
//! A *passage* is a run of frames of plumbing and of the runtime, from its first frame of plumbing to its last. If the
//! user's or a library's code follows, the passage is dropped. If none does, the cost is the plumbing's own, and the
//! passage shrinks to its first and last frames: `serve;spawn;Cell::new;malloc`. At the start of a thread, a marker
//! takes the place of the first frame, so that all such costs are gathered.
//!
//! Which of the two happens to a frame depends on what is called further down. So one pass from the root works out both
//! paths for each node, as drafts. Only the drafts that end up bearing a cost are inserted into the new tree.

use memtrace_model::api::{Query, given};
use memtrace_model::name_match::WantedName;
use memtrace_model::stacks::{Function, Origin, Stacks, StacksBuilder};

use super::drafts::{Draft, insert_needed};
use crate::profile::is_plumbing;

const RUNTIME: &str = "[runtime]";
const ROOT: usize = 0;

/// The drafts that stand for one node of the old tree.
#[derive(Clone, Copy, Default)]
struct Paths {
    /// The caller of any code of the user's or of a library that follows.
    as_caller: usize,
    /// Bears the cost of a stack that ends here.
    as_leaf: usize,
    passage: Option<Passage>,
}

#[derive(Clone, Copy)]
struct Passage {
    caller: usize,
    first_frame: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Plumbing,
    /// The runtime's other functions, which are folded only within a passage or at the start of a thread.
    Runtime,
    /// The kernel or a marker. It is not the code that a passage leads to.
    Neutral,
    Work,
}

/// Adds the stacks to `tree` without their plumbing. The function in the query's focus stays, even if it is plumbing.
pub fn insert_without_plumbing(stacks: &Stacks, query: &Query, tree: &mut StacksBuilder) {
    let mut new_frames = vec![None; stacks.frames.len()];
    insert_needed(&draft(stacks, &roles(stacks, query)), tree, |tree, label| match label {
        Some(id) => *new_frames[id as usize].get_or_insert_with(|| {
            let frame = stacks.frames[id as usize];
            tree.frame(stacks.function_of_frame(id), stacks.file_of(frame), frame.line)
        }),
        None => tree.marker(RUNTIME),
    });
}

pub fn is_in_focus(function: &Function, query: &Query) -> bool {
    given(&query.focus).is_some_and(|focus| WantedName::new(focus).ends(&function.name))
}

/// By function: the file of the first of its frames that has one.
pub fn files_of_functions<'a>(
    function_count: usize,
    frames: impl Iterator<Item = (u32, Option<&'a str>)>,
) -> Vec<Option<&'a str>> {
    let mut files = vec![None; function_count];
    for (function, file) in frames {
        let first_file = &mut files[function as usize];
        *first_file = first_file.or(file);
    }
    files
}

/// By function.
fn roles(stacks: &Stacks, query: &Query) -> Vec<Role> {
    let frames = stacks.frames.iter().map(|&frame| (frame.function, stacks.file_of(frame)));
    let files = files_of_functions(stacks.functions.len(), frames);
    let role_of = |(function, file): (&Function, _)| match function.origin {
        Origin::Own => Role::Work,
        _ if is_in_focus(function, query) => Role::Work,
        _ if is_plumbing(function, file) => Role::Plumbing,
        Origin::Library => Role::Work,
        Origin::Runtime => Role::Runtime,
        Origin::Kernel | Origin::Marker => Role::Neutral,
    };
    stacks.functions.iter().zip(files).map(role_of).collect()
}

/// A label is a frame of the old tree, or `None` for the marker.
fn draft(stacks: &Stacks, roles: &[Role]) -> Vec<Draft<Option<u32>>> {
    let mut drafts = vec![Draft::default()];
    let mut paths = vec![Paths::default(); stacks.nodes.len()];
    for (index, node) in stacks.nodes.iter().enumerate().skip(1) {
        let mut add = |parent, label| {
            drafts.push(Draft { parent, label, value: 0 });
            drafts.len() - 1
        };
        let outer = paths[node.parent as usize];
        let frame = Some(node.frame);
        paths[index] = match (roles[stacks.frame_of(index).function as usize], outer.passage) {
            (Role::Work, _) => {
                let draft = add(outer.as_caller, frame);
                Paths { as_caller: draft, as_leaf: draft, passage: None }
            }
            (Role::Plumbing, Some(passage)) => {
                Paths { as_caller: passage.caller, as_leaf: add(passage.first_frame, frame), ..outer }
            }
            (Role::Plumbing, None) if outer.as_caller == ROOT => {
                let marker = add(ROOT, None);
                let passage = Some(Passage { caller: ROOT, first_frame: marker });
                Paths { as_caller: ROOT, as_leaf: add(marker, frame), passage }
            }
            (Role::Plumbing, None) => {
                let as_leaf = add(outer.as_leaf, frame);
                Paths { as_leaf, passage: Some(Passage { caller: outer.as_caller, first_frame: as_leaf }), ..outer }
            }
            // Whatever the runtime does before any other code runs is start-up, even if it has no name.
            (Role::Runtime, _) if outer.as_caller == ROOT => Paths { as_leaf: add(outer.as_leaf, frame), ..outer },
            (Role::Runtime | Role::Neutral, _) => {
                let as_leaf = add(outer.as_leaf, frame);
                let as_caller = if outer.as_caller == outer.as_leaf { as_leaf } else { add(outer.as_caller, frame) };
                Paths { as_caller, as_leaf, ..outer }
            }
        };
        drafts[paths[index].as_leaf].value = node.value;
    }
    drafts
}
