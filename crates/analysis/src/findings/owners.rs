//! Which of the user's functions answers for a stack.
//!
//! It is the innermost own one, unless that is a wrapper: its name says so, or it has a single way to allocate, and
//! what becomes of its blocks depends on who calls it.

use memtrace_model::names::{is_allocator, is_maker, leaf_of, shorten};
use memtrace_model::stacks::Origin;
use rustc_hash::FxHashMap;

use crate::builder::Clues;
use crate::profile::{Owner, Profile, SourceFrame};

const MAX_WRAPPERS: usize = 8;

/// A stack, and one of its location's frames.
type Place = (usize, usize);

struct Climber<'a> {
    profile: &'a Profile,
    /// By stack: itself or its nearest ancestor with an own frame.
    nearest: Vec<u32>,
}

impl<'a> Climber<'a> {
    fn new(profile: &'a Profile) -> Self {
        let mut climber = Self { profile, nearest: vec![0; profile.stacks.len()] };
        for (id, stack) in profile.stacks.iter().enumerate().skip(1) {
            let above = climber.nearest[stack.parent.0 as usize];
            climber.nearest[id] = climber.own_within((id, usize::MAX)).map_or(above, |_| id as u32);
        }
        climber
    }

    fn own_within(&self, (stack, depth): Place) -> Option<Place> {
        let mut outer = self.profile.frames_of(stack).iter().take(depth);
        Some((stack, outer.rposition(|frame| self.profile.function_of(frame).origin == Origin::Own)?))
    }

    fn caller_of(&self, place: Place) -> Option<Place> {
        let above = || self.nearest[self.profile.stacks[place.0].parent.0 as usize] as usize;
        self.own_within(place).or_else(|| self.own_within((above(), usize::MAX)))
    }

    fn frame(&self, (stack, depth): Place) -> SourceFrame {
        self.profile.frames_of(stack)[depth]
    }

    /// By site. A stack without an own frame has its innermost.
    fn innermost(&self) -> Vec<Option<Place>> {
        let place = |stack| {
            self.caller_of((stack, usize::MAX)).or(self
                .profile
                .frames_of(stack)
                .len()
                .checked_sub(1)
                .map(|last| (stack, last)))
        };
        self.profile.sites.iter().map(|site| place(site.stack.0 as usize)).collect()
    }

    fn owner(&self, place: Option<Place>) -> Owner {
        Owner { frame: place.map(|place| self.frame(place)).unwrap_or_default(), through: 0 }
    }
}

/// By site.
pub fn innermost(profile: &Profile) -> Vec<Owner> {
    let climber = Climber::new(profile);
    climber.innermost().into_iter().map(|place| climber.owner(place)).collect()
}

/// What became of some blocks.
#[derive(Clone, Copy, Default)]
struct Fate {
    allocations: f64,
    allocated: f64,
    /// Mean live bytes in the run's second and fourth fifths.
    early: f64,
    late: f64,
}

impl Fate {
    fn by_site(profile: &Profile, clues: &Clues) -> Vec<Self> {
        let counts = (0..profile.sites.len()).map(|site| profile.totals.heap_of(site));
        let mut fates: Vec<_> = counts
            .map(|it| Self { allocations: it.allocations as f64, allocated: it.allocated as f64, ..Self::default() })
            .collect();
        let (steps, fifth) = (&clues.heap.steps, clues.heap.steps.len() / 5);
        for (index, step) in
            steps.iter().enumerate().filter(|(index, _)| matches!(index.checked_div(fifth), Some(1 | 3)))
        {
            for &(site, mean) in step {
                let fate = &mut fates[site as usize];
                *if index < 2 * fifth { &mut fate.early } else { &mut fate.late } += f64::from(mean) / fifth as f64;
            }
        }
        fates
    }

    fn plus(self, other: Self) -> Self {
        Self {
            allocations: self.allocations + other.allocations,
            allocated: self.allocated + other.allocated,
            early: self.early + other.early,
            late: self.late + other.late,
        }
    }

    fn is_unlike(self, other: Self) -> bool {
        let differences = self.traits().into_iter().zip(other.traits()).map(|(own, other)| (own - other).abs());
        differences.zip([0.6, 0.3, 0.25]).any(|(difference, limit)| difference > limit)
    }

    /// The logarithm of the mean size, the share that stays live, and the share of that which came late.
    fn traits(self) -> [f64; 3] {
        let allocated = self.allocated.max(1.0);
        let grown = if self.late > allocated / 100.0 { (1.0 - self.early / self.late).max(0.0) } else { 0.0 };
        [(allocated / self.allocations.max(1.0)).log2(), self.late / allocated, grown]
    }
}

/// By function: whether all its allocations leave it by one line and one callee.
fn single_paths(profile: &Profile) -> Vec<bool> {
    let (mut paths, mut is_single) = (vec![None; profile.functions.len()], vec![true; profile.functions.len()]);
    let mut note = |frame: &SourceFrame, callee: Option<u32>| {
        let function = frame.function as usize;
        is_single[function] &= *paths[function].get_or_insert((frame.line, callee)) == (frame.line, callee);
    };
    let mut is_used = vec![false; profile.stacks.len()];
    for (site, _) in profile.sites.iter().zip(&profile.totals.heap).filter(|(_, counts)| counts.allocations > 0) {
        is_used[site.stack.0 as usize] = true;
        profile.frames_of(site.stack.0 as usize).last().into_iter().for_each(|frame| note(frame, None));
    }
    for (id, stack) in profile.stacks.iter().enumerate().skip(1).rev() {
        if is_used[id] {
            is_used[stack.parent.0 as usize] = true;
            let callers = profile.frames_of(stack.parent.0 as usize).last().unwrap_or(&SourceFrame {
                function: 0,
                file: 0,
                line: 0,
            });
            let frames = profile.frames_of(id);
            std::iter::once(callers)
                .chain(frames)
                .zip(frames)
                .for_each(|(frame, callee)| note(frame, Some(callee.function)));
        }
    }
    is_single
}

fn is_wrapper(profile: &Profile, function: u32, has_one_path: bool, callers: &FxHashMap<u32, Fate>) -> bool {
    let name_of = |function: u32| profile.functions[function as usize].name.as_str();
    let (is_allocator, is_maker) = (is_allocator(name_of(function)), is_maker(name_of(function)));
    if (is_allocator || is_maker) && callers.len() > 1 {
        return true;
    }
    // `main` explains nothing.
    if is_allocator || (is_maker && has_one_path) {
        return callers.keys().all(|&caller| leaf_of(&shorten(name_of(caller))) != "main");
    }
    let Some((_, &largest)) = callers.iter().max_by(|a, b| a.1.allocated.total_cmp(&b.1.allocated).then(a.0.cmp(b.0)))
    else {
        return false;
    };
    let matters =
        |fate: &Fate| fate.allocated > largest.allocated / 100.0 || fate.late > (largest.late / 100.0).max(50_000.0);
    has_one_path && callers.values().any(|fate| matters(fate) && fate.is_unlike(largest))
}

/// By site.
pub fn past_wrappers(profile: &Profile, clues: &Clues) -> Vec<Owner> {
    let (climber, fates, has_one_path) = (Climber::new(profile), Fate::by_site(profile, clues), single_paths(profile));
    let places = climber.innermost();
    let mut owners: Vec<_> = places.iter().map(|&place| climber.owner(place)).collect();
    let mut open: Vec<_> =
        places.into_iter().enumerate().filter_map(|(site, place)| Some((site, climber.caller_of(place?)?))).collect();
    for _ in 0..MAX_WRAPPERS {
        let mut calls = FxHashMap::<u32, FxHashMap<u32, Fate>>::default();
        for &(site, caller) in open.iter().filter(|(site, _)| fates[*site].allocations > 0.0) {
            let sum = calls
                .entry(owners[site].frame.function)
                .or_default()
                .entry(climber.frame(caller).function)
                .or_default();
            *sum = sum.plus(fates[site]);
        }
        calls.retain(|&function, callers| is_wrapper(profile, function, has_one_path[function as usize], callers));
        open.retain_mut(|(site, caller)| {
            let through = owners[*site].frame.function;
            if !calls.contains_key(&through) {
                return false;
            }
            owners[*site] = Owner { frame: climber.frame(*caller), through };
            climber.caller_of(*caller).map(|next| *caller = next).is_some()
        });
    }
    owners
}
