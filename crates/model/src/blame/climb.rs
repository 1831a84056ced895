//! Moves the blame for each stack outwards, past wrappers.
//!
//! The blame starts at a stack's innermost frame of the user's own code, and passes bare addresses if a name lies
//! beyond them. All stacks then climb together, in rounds. A round sums their evidence by the function that is blamed
//! so far and by its caller, judges each function, and moves the blame from the wrappers to their callers.
//!
//! A function is a wrapper if its name says so, or if the evidence depends on who calls it. Naming `main` or the loop
//! that it calls explains little, so the weaker a reason is, the further from `main` it stops.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::role::Role;

const MAX_ROUNDS: usize = 12;
/// How many frames one search passes at most, so that deep stacks cost no more than others.
const MAX_PASSED_FRAMES: usize = 64;

/// The frames of the user's own code in a tree of stacks.
pub trait OwnFrames {
    type Node: Copy;

    /// The next own frame outwards.
    fn caller(&self, node: Self::Node) -> Option<Self::Node>;
    fn function(&self, node: Self::Node) -> u32;
    /// 0 if it is unknown.
    fn line(&self, node: Self::Node) -> u32;
    fn role(&self, function: u32) -> Role;

    /// The next own frame outwards that has a name and is of another function.
    fn named_caller(&self, node: Self::Node) -> Option<Self::Node> {
        let callers = std::iter::successors(self.caller(node), |&inner| self.caller(inner));
        let is_named_other = |function: u32| function != self.function(node) && self.role(function) != Role::Address;
        callers.take(MAX_PASSED_FRAMES).find(|&caller| is_named_other(self.function(caller)))
    }
}

/// What is known of the costs of some stacks.
pub trait Evidence: Copy + Default {
    fn add(&mut self, other: Self);

    /// Whether the stacks have none of this kind of cost, and so say nothing about their functions.
    fn is_empty(&self) -> bool;

    /// Whether a function's callers differ so much that they, and not the function, decide its cost. It has one exit
    /// if all of its cost arises on one line and in one callee.
    fn depends_on_caller(by_caller: &[Self], has_one_exit: bool) -> bool;
}

/// The frame that is blamed for one stack.
#[derive(Clone, Copy)]
pub struct Blame<Node> {
    pub node: Node,
    /// The function that the blame has passed last.
    pub wrapper: Option<u32>,
}

/// How far out a function passes blame on.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    #[default]
    Nowhere,
    /// To any caller but the outermost two, which are usually `main` and its loop.
    InsideMainLoop,
    InsideMain,
    Anywhere,
}

/// What one round knows of a function.
#[derive(Default)]
struct Usage<E> {
    by_caller: FxHashMap<u32, E>,
    /// A line, and the function that it calls.
    first_exit: Option<(u32, Option<u32>)>,
    has_several_exits: bool,
}

impl<E: Evidence> Usage<E> {
    fn add_exit(&mut self, line: u32, callee: Option<u32>) {
        self.has_several_exits |= *self.first_exit.get_or_insert((line, callee)) != (line, callee);
    }

    fn reach(&self, role: Role) -> Reach {
        let has_one_exit = !self.has_several_exits;
        let by_name = match role {
            Role::Allocator | Role::Factory | Role::Container if self.by_caller.len() > 1 => Reach::Anywhere,
            Role::Allocator => Reach::InsideMain,
            Role::Factory if has_one_exit => Reach::InsideMain,
            Role::Container => Reach::InsideMainLoop,
            _ => Reach::Nowhere,
        };
        let by_caller = || self.by_caller.values().copied().collect::<Vec<_>>();
        if self.by_caller.len() < 2 || !E::depends_on_caller(&by_caller(), has_one_exit) {
            return by_name;
        }
        by_name.max(if has_one_exit { Reach::InsideMain } else { Reach::InsideMainLoop })
    }
}

/// A blame, and the frame that it would move to.
struct Climber<Node> {
    blame: Blame<Node>,
    next: Option<Node>,
}

/// Blames this frame, or if it is a bare address, its nearest named caller unless that is `main`.
pub fn past_addresses<F: OwnFrames>(frames: &F, node: F::Node) -> Blame<F::Node> {
    let role_of = |node: F::Node| frames.role(frames.function(node));
    let caller = if role_of(node) == Role::Address { frames.named_caller(node) } else { None };
    match caller.filter(|&caller| role_of(caller) != Role::Main) {
        Some(caller) => Blame { node: caller, wrapper: Some(frames.function(node)) },
        None => Blame { node, wrapper: None },
    }
}

/// Blames each of `costs`, which are pairs of a stack's innermost own frame and its evidence.
pub fn blame<F: OwnFrames, E: Evidence>(frames: &F, costs: &[(F::Node, E)]) -> Vec<Blame<F::Node>> {
    let start = |&(node, _): &(F::Node, E)| {
        let blame = past_addresses(frames, node);
        Climber { blame, next: frames.named_caller(blame.node) }
    };
    let mut climbers: Vec<_> = costs.iter().map(start).collect();

    // A wrapper stays one after the stacks that showed it have moved on.
    let mut reaches = FxHashMap::<u32, Reach>::default();
    for _ in 0..MAX_ROUNDS {
        for (function, usage) in usages(frames, &climbers, costs) {
            let reach = usage.reach(frames.role(function));
            if reach > reaches.get(&function).copied().unwrap_or_default() {
                reaches.insert(function, reach);
            }
        }
        let mut has_moved = false;
        for climber in &mut climbers {
            for _ in 0..MAX_PASSED_FRAMES {
                let reach = reaches.get(&frames.function(climber.blame.node)).copied().unwrap_or_default();
                if !step_outwards(frames, climber, reach) {
                    break;
                }
                has_moved = true;
            }
        }
        if !has_moved {
            break;
        }
    }
    climbers.into_iter().map(|climber| climber.blame).collect()
}

/// The usage of each function that is blamed so far. The map keeps the order of insertion, which makes walking and
/// dropping it cache-friendly.
fn usages<F: OwnFrames, E: Evidence>(
    frames: &F,
    climbers: &[Climber<F::Node>],
    costs: &[(F::Node, E)],
) -> IndexMap<u32, Usage<E>, FxBuildHasher> {
    let mut usages = IndexMap::<u32, Usage<E>, FxBuildHasher>::default();
    for (Climber { blame, next }, (_, evidence)) in climbers.iter().zip(costs) {
        let Some(next) = next else { continue };
        let usage = usages.entry(frames.function(blame.node)).or_default();
        if !evidence.is_empty() {
            usage.add_exit(frames.line(blame.node), blame.wrapper);
            usage.by_caller.entry(frames.function(*next)).or_default().add(*evidence);
        }
    }
    for (Climber { blame, next }, (_, evidence)) in climbers.iter().zip(costs) {
        let Some(next) = next.as_ref().filter(|_| !evidence.is_empty()) else { continue };
        if let Some(usage) = usages.get_mut(&frames.function(*next)) {
            usage.add_exit(frames.line(*next), Some(frames.function(blame.node)));
        }
    }
    usages
}

/// Moves the blame to the caller if that is within reach, and says whether it did.
fn step_outwards<F: OwnFrames>(frames: &F, climber: &mut Climber<F::Node>, reach: Reach) -> bool {
    let Some(caller) = climber.next.filter(|_| reach != Reach::Nowhere) else { return false };
    let outer = frames.named_caller(caller);
    let needed = if frames.role(frames.function(caller)) == Role::Main {
        Reach::Anywhere
    } else if outer.and_then(|outer| frames.named_caller(outer)).is_none() {
        Reach::InsideMain
    } else {
        Reach::InsideMainLoop
    };
    if reach >= needed {
        let wrapper = Some(frames.function(climber.blame.node));
        *climber = Climber { blame: Blame { node: caller, wrapper }, next: outer };
    }
    reach >= needed
}
