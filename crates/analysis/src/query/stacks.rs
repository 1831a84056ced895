//! From values by site to a tree of named frames.

use memtrace_model::api::{Query, given};
use memtrace_model::metric::Metric;
use memtrace_model::name_match::WantedName;
use memtrace_model::names::is_allocator;
use memtrace_model::stacks::{Origin, SUPPRESSED, Stacks, StacksBuilder};
use memtrace_model::summary::MetricInfo;

use super::plumbing::{files_of_functions, insert_without_plumbing, is_in_focus};
use super::selection::{Selection, suppressions_of};
use super::values::values_for_query;
use super::{metric, snapshots};
use crate::error::Result;
use crate::findings::{SuppressionReason, suppression_reasons, with_held_blocks};
use crate::profile::{Code, Profile, SnapshotField, SourceFrame, is_plumbing, is_recorder_frame};
use crate::store::TraceData;

const NO_STACK: &str = "[no stack]";
const KEPT_BY_RUNTIME: &str = "[kept by the runtime]";
const NOT_INSERTED: u32 = u32::MAX;

/// The stacks of the query's metric, without those whose value is 0.
///
/// The frames that the query folds or hides are left out, except from stacks that have no others. Those lose only
/// their plumbing. Suppressed leaks are gathered under a marker, so that the total stays what it is.
pub fn stacks(trace: &TraceData, query: &Query) -> Result<(MetricInfo, Stacks)> {
    let profile = &trace.profile;
    let chosen = metric::choose(profile, query)?;
    if let Some(field @ (SnapshotField::Held | SnapshotField::HeldGrowth)) = chosen.measure.snapshot_field() {
        snapshots::check_holders(profile, Some(field), query)?;
        return Ok((chosen.info, snapshots::holder_stacks(profile, field, &Selection::new(trace, query)?, query)?));
    }
    let (metric, values) = values_for_query(trace, query)?;
    let suppressions = suppressions_of(query)?;
    let folds = query.fold == Some(true);
    let marks_kept = folds && metric.name == Metric::LeakedBytes.name();
    let is_of_leaks = [Metric::LeakedBytes, Metric::UnreachableBytes].map(Metric::name).contains(&&*metric.name);
    let can_suppress = marks_kept || (is_of_leaks && !suppressions.is_empty());
    let reasons = if can_suppress { suppression_reasons(profile, &suppressions) } else { Vec::new() };
    let covers_held = can_suppress && metric.name == Metric::UnreachableBytes.name();
    let reasons = if covers_held { with_held_blocks(profile, &reasons) } else { reasons };

    let is_recorder = profile.code.functions.iter().map(|function| is_recorder_frame(&function.name)).collect();
    let mut whole = StackInserter::new(&profile.code, is_recorder);
    let mut shortened: Vec<_> = (hidden_functions(&profile.code, query).into_iter())
        .map(|is_hidden| (keeps_a_function(profile, &is_hidden), StackInserter::new(&profile.code, is_hidden)))
        .collect();

    let folds_plumbing = folds || query.fold_plumbing == Some(true);
    let mut result = StacksBuilder::default();
    // The stacks that have yet to lose their plumbing. Where the runtime is folded, they are few.
    let mut with_plumbing = StacksBuilder::default();
    for (site, &value) in values.iter().enumerate().filter(|(_, value)| **value != 0) {
        let stack = profile.sites[site].stack.0 as usize;
        let hidden_set = shortened.iter().position(|(can_shorten, _)| can_shorten[site]);
        let is_final = !folds_plumbing || (folds && hidden_set == Some(0));
        let tree = if is_final { &mut result } else { &mut with_plumbing };
        let node = match (reasons.get(site).copied().flatten(), hidden_set) {
            (Some(SuppressionReason::UserPattern), _) => tree.marker_under(0, SUPPRESSED),
            (Some(SuppressionReason::KeptByRuntime), _) if marks_kept => tree.marker_under(0, KEPT_BY_RUNTIME),
            (_, Some(index)) => shortened[index].1.insert(stack, tree),
            (_, None) => whole.insert(stack, tree),
        };
        let node = if node == 0 { tree.marker_under(0, NO_STACK) } else { node };
        tree.add(node, value);
    }
    insert_without_plumbing(&with_plumbing.finish(), query, &mut result);
    Ok((metric, result.finish()))
}

/// The sets of functions that the query leaves out, each by function. A stack loses the first set that leaves it a
/// function. So an executor bears a cost only where no other code is there to bear it.
fn hidden_functions(code: &Code, query: &Query) -> Vec<Vec<bool>> {
    let folds = query.fold == Some(true);
    let hidden_names = given(&query.hide).unwrap_or_default();
    if !folds && hidden_names.is_empty() {
        return Vec::new();
    }
    let mut is_hidden = if folds { allocator_layers(code) } else { vec![false; code.functions.len()] };
    for (is_hidden, function) in is_hidden.iter_mut().zip(&code.functions) {
        *is_hidden |= is_recorder_frame(&function.name)
            || (folds && function.origin == Origin::Runtime)
            || hidden_names.lines().any(|name| WantedName::new(name).is(&function.name));
    }
    if !folds {
        return vec![is_hidden];
    }
    let frames = code.locations.iter().flat_map(|location| &location.frames);
    let files = files_of_functions(code.functions.len(), frames.map(|frame| (frame.function, code.file_of(frame))));
    let mut with_plumbing = is_hidden.clone();
    for ((is_hidden, function), file) in with_plumbing.iter_mut().zip(&code.functions).zip(files) {
        *is_hidden = *is_hidden || (is_plumbing(function, file) && !is_in_focus(function, query));
    }
    if with_plumbing == is_hidden { vec![is_hidden] } else { vec![with_plumbing, is_hidden] }
}

/// By site: whether its stack has a function that is neither hidden nor a marker.
fn keeps_a_function(profile: &Profile, is_hidden: &[bool]) -> Vec<bool> {
    let is_kept = |frame: &SourceFrame| {
        !is_hidden[frame.function as usize] && profile.code.function_of(frame).origin != Origin::Marker
    };
    profile.fold_stacks(|is_found, frame| is_found || is_kept(frame))
}

/// By function: whether it is a program's own layer over malloc. Such a layer has an allocator's name, and either
/// several callers or one with such a name.
fn allocator_layers(code: &Code) -> Vec<bool> {
    let has_name: Vec<_> = code
        .functions
        .iter()
        .map(|function| function.origin != Origin::Runtime && is_allocator(&function.name))
        .collect();
    let mut is_layer = vec![false; has_name.len()];
    if !has_name.contains(&true) {
        return is_layer;
    }
    let mut first_callers = vec![None; has_name.len()];
    for stack in 1..code.stacks.len() {
        let mut caller = code.frames_of(code.parent_of(stack)).last().map(|frame| frame.function as usize);
        for function in code.frames_of(stack).iter().map(|frame| frame.function as usize) {
            let has_several_callers = *first_callers[function].get_or_insert(caller) != caller;
            is_layer[function] |=
                has_name[function] && (has_several_callers || caller.is_some_and(|caller| has_name[caller]));
            caller = Some(function);
        }
    }
    is_layer
}

/// Inserts a profile's stacks into a tree, each once, without the hidden functions.
struct StackInserter<'a> {
    code: &'a Code,
    /// By function.
    is_hidden: Vec<bool>,
    /// By stack: its node in the tree.
    nodes: Vec<u32>,
    /// By location: its shown frames, in the tree's numbering.
    frames: Vec<Option<Vec<u32>>>,
    /// The ancestors that are yet to be inserted. A list takes the place of recursion, since stacks can be very deep.
    pending: Vec<usize>,
}

impl<'a> StackInserter<'a> {
    fn new(code: &'a Code, is_hidden: Vec<bool>) -> Self {
        let mut nodes = vec![NOT_INSERTED; code.stacks.len()];
        nodes[0] = 0;
        Self { code, is_hidden, nodes, frames: vec![None; code.locations.len()], pending: Vec::new() }
    }

    /// Returns the stack's node.
    fn insert(&mut self, stack: usize, tree: &mut StacksBuilder) -> u32 {
        let code = self.code;
        let ancestry = std::iter::successors(Some(stack), |&stack| Some(code.parent_of(stack)));
        self.pending.extend(ancestry.take_while(|&stack| self.nodes[stack] == NOT_INSERTED));
        while let Some(stack) = self.pending.pop() {
            let frames = self.frames[code.stacks[stack].location.0 as usize].get_or_insert_with(|| {
                let shown = code.frames_of(stack).iter().filter(|frame| !self.is_hidden[frame.function as usize]);
                shown.map(|frame| tree.frame(code.function_of(frame), code.file_of(frame), frame.line)).collect()
            });
            self.nodes[stack] =
                frames.iter().fold(self.nodes[code.parent_of(stack)], |node, &frame| tree.child(node, frame));
        }
        self.nodes[stack]
    }
}
