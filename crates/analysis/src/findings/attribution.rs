//! Chooses the user's function that a site's cost is attributed to.
//!
//! That is the innermost function of the user's own code, unless it is a wrapper. A function is a wrapper if its name
//! says so, or if it has a single way to allocate and what becomes of its blocks depends on who calls it. All sites
//! climb together, in rounds. Each round sums the sites' blocks by their current function and its caller, judges each
//! function from those sums, and moves the sites of the wrappers up to their callers.

use memtrace_model::names::{is_allocator, is_factory, leaf_of, shorten};
use memtrace_model::stacks::Origin;
use rustc_hash::FxHashMap;

use super::levels::LevelSteps;
use crate::profile::{Attribution, Code, Profile, SourceFrame};

const MAX_WRAPPER_DEPTH: usize = 8;
/// Two callers' blocks are unlike if they differ by more than one of these limits.
const MAX_DIFFERENCES: BlockTraits = BlockTraits { log_mean_size: 0.6, surviving_share: 0.3, late_share: 0.25 };
/// A caller that allocates little still counts if it keeps this much.
const MIN_KEPT_BYTES: f64 = 50_000.0;

/// Whether the frame is a function, as opposed to a marker such as `[heap tracing]`.
pub fn is_real_code(profile: &Profile, attribution: Attribution) -> bool {
    profile.code.function_of(&attribution.frame).origin != Origin::Marker
}

/// By site: its innermost own frame, or without one its innermost frame.
pub fn innermost(profile: &Profile) -> Vec<Attribution> {
    let own_frames = OwnFrames::new(&profile.code);
    profile.sites.iter().map(|site| own_frames.attribution(own_frames.innermost(site.stack.0 as usize))).collect()
}

/// By site: its innermost own frame that is no wrapper around allocation.
pub fn past_wrappers(profile: &Profile, levels: &LevelSteps) -> Vec<Attribution> {
    let own_frames = OwnFrames::new(&profile.code);
    let stats = BlockStats::by_site(profile, levels);
    let has_single_path = single_allocation_paths(profile);

    let mut attributions = Vec::with_capacity(profile.sites.len());
    // The sites that may still move, each with the frame that it would move to.
    let mut climbing = Vec::new();
    for (id, site) in profile.sites.iter().enumerate() {
        let position = own_frames.innermost(site.stack.0 as usize);
        attributions.push(own_frames.attribution(position));
        climbing.extend(position.and_then(|position| own_frames.caller_of(position)).map(|caller| (id, caller)));
    }

    for _ in 0..MAX_WRAPPER_DEPTH {
        let mut wrappers = FxHashMap::<u32, StatsByCaller>::default();
        for &(site, caller) in climbing.iter().filter(|(site, _)| stats[*site].allocations > 0.0) {
            let callers = wrappers.entry(attributions[site].frame.function).or_default();
            callers.entry(own_frames.frame(caller).function).or_default().add(stats[site]);
        }
        wrappers.retain(|&function, callers| {
            is_wrapper(&profile.code, function, has_single_path[function as usize], callers)
        });

        climbing.retain_mut(|(site, caller)| {
            let wrapper = attributions[*site].frame.function;
            if !wrappers.contains_key(&wrapper) {
                return false;
            }
            attributions[*site] = Attribution { frame: own_frames.frame(*caller), wrapper };
            let Some(next) = own_frames.caller_of(*caller) else { return false };
            *caller = next;
            true
        });
    }
    attributions
}

/// One frame of a stack's innermost location.
#[derive(Clone, Copy)]
struct FramePosition {
    stack: usize,
    inline_depth: usize,
}

/// Finds the user's own frames in stacks, without walking over the others.
struct OwnFrames<'a> {
    code: &'a Code,
    /// By stack: itself or its nearest ancestor whose location has an own frame, or 0.
    nearest: Vec<u32>,
}

impl<'a> OwnFrames<'a> {
    fn new(code: &'a Code) -> Self {
        let mut own_frames = Self { code, nearest: vec![0; code.stacks.len()] };
        for stack in 1..code.stacks.len() {
            let has_own_frame = own_frames.last_in_location(stack, usize::MAX).is_some();
            own_frames.nearest[stack] =
                if has_own_frame { stack as u32 } else { own_frames.nearest[code.parent_of(stack)] };
        }
        own_frames
    }

    /// The innermost own frame among the first `count` of the stack's location.
    fn last_in_location(&self, stack: usize, count: usize) -> Option<FramePosition> {
        let mut frames = self.code.frames_of(stack).iter().take(count);
        let inline_depth = frames.rposition(|frame| self.code.function_of(frame).origin == Origin::Own)?;
        Some(FramePosition { stack, inline_depth })
    }

    fn last_in_stack(&self, stack: usize) -> Option<FramePosition> {
        self.last_in_location(self.nearest[stack] as usize, usize::MAX)
    }

    /// The next own frame outwards.
    fn caller_of(&self, FramePosition { stack, inline_depth }: FramePosition) -> Option<FramePosition> {
        self.last_in_location(stack, inline_depth).or_else(|| self.last_in_stack(self.code.parent_of(stack)))
    }

    /// The innermost own frame, or without one the innermost frame. `None` for the empty stack.
    fn innermost(&self, stack: usize) -> Option<FramePosition> {
        let last_frame =
            || Some(FramePosition { stack, inline_depth: self.code.frames_of(stack).len().checked_sub(1)? });
        self.last_in_stack(stack).or_else(last_frame)
    }

    fn frame(&self, position: FramePosition) -> SourceFrame {
        self.code.frames_of(position.stack)[position.inline_depth]
    }

    fn attribution(&self, position: Option<FramePosition>) -> Attribution {
        Attribution { frame: position.map(|position| self.frame(position)).unwrap_or_default(), wrapper: 0 }
    }
}

/// What became of some blocks.
#[derive(Clone, Copy, Default)]
struct BlockStats {
    allocations: f64,
    allocated_bytes: f64,
    /// The mean live bytes in the run's second fifth.
    early_bytes: f64,
    /// The mean live bytes in its fourth fifth.
    late_bytes: f64,
}

type StatsByCaller = FxHashMap<u32, BlockStats>;

/// What [`BlockStats`] say about blocks, whatever their number.
struct BlockTraits {
    /// To base 2.
    log_mean_size: f64,
    /// The share of the allocated bytes that is live late in the run.
    surviving_share: f64,
    /// The share of those that came after the early part.
    late_share: f64,
}

impl BlockStats {
    fn by_site(profile: &Profile, levels: &LevelSteps) -> Vec<Self> {
        let of_site = |site| {
            let counts = profile.totals.heap_of(site);
            Self { allocations: counts.allocations as f64, allocated_bytes: counts.allocated as f64, ..Self::default() }
        };
        let mut stats: Vec<_> = (0..profile.sites.len()).map(of_site).collect();
        let steps = &levels.heap.steps;
        let fifth = steps.len() / 5;
        for mean in steps[fifth..2 * fifth].iter().flatten() {
            stats[mean.site as usize].early_bytes += f64::from(mean.bytes) / fifth as f64;
        }
        for mean in steps[3 * fifth..4 * fifth].iter().flatten() {
            stats[mean.site as usize].late_bytes += f64::from(mean.bytes) / fifth as f64;
        }
        stats
    }

    fn add(&mut self, other: Self) {
        self.allocations += other.allocations;
        self.allocated_bytes += other.allocated_bytes;
        self.early_bytes += other.early_bytes;
        self.late_bytes += other.late_bytes;
    }

    fn traits(self) -> BlockTraits {
        let allocated_bytes = self.allocated_bytes.max(1.0);
        let keeps_any = self.late_bytes > allocated_bytes / 100.0;
        BlockTraits {
            log_mean_size: (allocated_bytes / self.allocations.max(1.0)).log2(),
            surviving_share: self.late_bytes / allocated_bytes,
            late_share: if keeps_any { (1.0 - self.early_bytes / self.late_bytes).max(0.0) } else { 0.0 },
        }
    }

    fn is_unlike(self, other: Self) -> bool {
        let [own, other] = [self, other].map(Self::traits);
        (own.log_mean_size - other.log_mean_size).abs() > MAX_DIFFERENCES.log_mean_size
            || (own.surviving_share - other.surviving_share).abs() > MAX_DIFFERENCES.surviving_share
            || (own.late_share - other.late_share).abs() > MAX_DIFFERENCES.late_share
    }
}

/// By function: whether all allocations under it leave it by one line and one callee.
fn single_allocation_paths(profile: &Profile) -> Vec<bool> {
    let code = &profile.code;
    let mut first_paths = vec![None; code.functions.len()];
    let mut is_single = vec![true; code.functions.len()];
    let mut note_path = |frame: &SourceFrame, callee: Option<u32>| {
        let function = frame.function as usize;
        is_single[function] &= *first_paths[function].get_or_insert((frame.line, callee)) == (frame.line, callee);
    };

    let mut allocates = vec![false; code.stacks.len()];
    for (site, _) in profile.sites.iter().zip(&profile.totals.heap).filter(|(_, counts)| counts.allocations > 0) {
        allocates[site.stack.0 as usize] = true;
        if let Some(leaf) = code.frames_of(site.stack.0 as usize).last() {
            note_path(leaf, None);
        }
    }
    // Children have higher ids, so in reverse each stack is marked before it is reached.
    for stack in (1..code.stacks.len()).rev() {
        if allocates[stack] {
            let parent = code.parent_of(stack);
            allocates[parent] = true;
            let mut caller = code.frames_of(parent).last().copied().unwrap_or_default();
            for frame in code.frames_of(stack) {
                note_path(&caller, Some(frame.function));
                caller = *frame;
            }
        }
    }
    is_single
}

fn is_wrapper(code: &Code, function: u32, has_single_path: bool, callers: &StatsByCaller) -> bool {
    let name_of = |function: u32| code.functions[function as usize].name.as_str();
    let is_allocator = is_allocator(name_of(function));
    let is_factory = is_factory(name_of(function));
    if (is_allocator || is_factory) && callers.len() > 1 {
        return true;
    }
    if is_allocator || (is_factory && has_single_path) {
        // To name `main` instead would explain nothing.
        return callers.keys().all(|&caller| leaf_of(&shorten(name_of(caller))) != "main");
    }
    has_single_path && blocks_depend_on_caller(callers)
}

/// Whether the blocks of any caller that matters are unlike those of the caller that allocates most.
fn blocks_depend_on_caller(callers: &StatsByCaller) -> bool {
    let by_bytes = |(a_id, a): &(&u32, &BlockStats), (b_id, b): &(&u32, &BlockStats)| {
        a.allocated_bytes.total_cmp(&b.allocated_bytes).then(a_id.cmp(b_id))
    };
    let Some((_, &largest)) = callers.iter().max_by(by_bytes) else { return false };
    let matters = |stats: &BlockStats| {
        stats.allocated_bytes > largest.allocated_bytes / 100.0
            || stats.late_bytes > (largest.late_bytes / 100.0).max(MIN_KEPT_BYTES)
    };
    callers.values().any(|stats| matters(stats) && stats.is_unlike(largest))
}
