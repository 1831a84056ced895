//! From values by site to a tree of named frames.

use memtrace_model::api::{Query, given};
use memtrace_model::metric::Metric;
use memtrace_model::names::{is_allocator, matches_name};
use memtrace_model::stacks::{Origin, Stacks, StacksBuilder};
use memtrace_model::summary::MetricInfo;

use super::selection::suppressions_of;
use super::values::values_for_query;
use crate::error::Result;
use crate::findings::{SuppressionReason, suppression_reasons};
use crate::profile::{Code, Profile, SourceFrame, is_recorder_frame};
use crate::store::TraceData;

const NO_STACK: &str = "[no stack]";
const SUPPRESSED: &str = "[suppressed]";
const KEPT_BY_RUNTIME: &str = "[kept by the runtime]";
const NOT_INSERTED: u32 = u32::MAX;

/// The stacks of the query's metric, without those whose value is 0.
///
/// The frames that the query folds or hides are left out, except from stacks that have no others. Suppressed leaks are
/// gathered under a marker, so that the total stays what it is.
pub fn stacks(trace: &TraceData, query: &Query) -> Result<(MetricInfo, Stacks)> {
    let profile = &trace.profile;
    let (metric, values) = values_for_query(trace, query)?;
    let suppressions = suppressions_of(query)?;
    let folds = query.fold == Some(true);
    let can_suppress = metric.name == Metric::LeakedBytes.name() && (folds || !suppressions.is_empty());
    let reasons = if can_suppress { suppression_reasons(profile, &suppressions) } else { Vec::new() };

    let is_recorder = profile.code.functions.iter().map(|function| is_recorder_frame(&function.name)).collect();
    let mut whole = StackInserter::new(&profile.code, is_recorder);
    let mut shortened = hidden_functions(&profile.code, query)
        .map(|is_hidden| (keeps_a_function(profile, &is_hidden), StackInserter::new(&profile.code, is_hidden)));

    let mut tree = StacksBuilder::default();
    for (site, &value) in values.iter().enumerate().filter(|(_, value)| **value != 0) {
        let stack = profile.sites[site].stack.0 as usize;
        let node = match (reasons.get(site).copied().flatten(), &mut shortened) {
            (Some(SuppressionReason::UserPattern), _) => tree.marker_under(0, SUPPRESSED),
            (Some(SuppressionReason::KeptByRuntime), _) if folds => tree.marker_under(0, KEPT_BY_RUNTIME),
            (_, Some((can_shorten, inserter))) if can_shorten[site] => inserter.insert(stack, &mut tree),
            _ => whole.insert(stack, &mut tree),
        };
        let node = if node == 0 { tree.marker_under(0, NO_STACK) } else { node };
        tree.add(node, value);
    }
    Ok((metric, tree.finish()))
}

/// By function: whether the query leaves it out. `None` if the query neither folds nor hides.
fn hidden_functions(code: &Code, query: &Query) -> Option<Vec<bool>> {
    let folds = query.fold == Some(true);
    let hidden_names = given(&query.hide).unwrap_or_default();
    if !folds && hidden_names.is_empty() {
        return None;
    }
    let mut is_hidden = if folds { allocator_layers(code) } else { vec![false; code.functions.len()] };
    for (is_hidden, function) in is_hidden.iter_mut().zip(&code.functions) {
        *is_hidden |= is_recorder_frame(&function.name)
            || (folds && function.origin == Origin::Runtime)
            || hidden_names.lines().any(|name| matches_name(&function.name, name));
    }
    Some(is_hidden)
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
