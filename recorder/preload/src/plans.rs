//! The plans of this process's modules, in memory of its own: what hooks and the unwinder ask of them.

use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use memtrace_shm::PlanKey;
use memtrace_shm::plan::{self, InferredRule, Patch, Plan, Role};

const MAX_PLANS: usize = 256;

/// It lies at the start of a read-only mapping, which also has its words and its hooks.
pub struct LoadedPlan {
    pub key: PlanKey,
    pub bias: u64,
    pub words: &'static [u64],
    pub plan: Plan<'static>,
    /// The addresses of its hooks, and of its whole mapping.
    pub hooks: Range<u64>,
    pub mapping: Range<u64>,
}

/// Only one thread at a time changes the slots, while any may search them.
pub struct Slot {
    /// The module's addresses. The end is 0 in a free slot, and is stored last.
    start: AtomicU64,
    end: AtomicU64,
    link_map: AtomicU64,
    plan: AtomicPtr<LoadedPlan>,
    /// The recorder has been told that a call has passed the hooks by.
    pub was_bypassed: AtomicBool,
}

// SAFETY: they hold only atomics.
static SLOTS: [Slot; MAX_PLANS] = unsafe { core::mem::zeroed() };
static USED_END: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
fn used_slots() -> &'static [Slot] {
    SLOTS.get(..USED_END.load(Relaxed)).unwrap_or(&[])
}

impl Slot {
    #[inline(always)]
    pub fn addresses(&self) -> Range<u64> {
        // Pairs with the release store in `insert`.
        let end = self.end.load(Acquire);
        self.start.load(Relaxed)..end
    }

    /// The module must stay loaded while the result is in use.
    pub fn plan(&self) -> Option<&'static LoadedPlan> {
        // SAFETY: the pointer is null, or to a plan that stays mapped as long as its module.
        unsafe { self.plan.load(Acquire).as_ref() }
    }
}

/// The slot of the module that has `address`.
#[inline]
pub fn slot_at(address: u64) -> Option<&'static Slot> {
    used_slots().iter().find(|slot| slot.addresses().contains(&address))
}

pub fn of_module(link_map: u64) -> Option<&'static LoadedPlan> {
    used_slots().iter().find(|slot| slot.link_map.load(Relaxed) == link_map)?.plan()
}

pub fn all() -> impl Iterator<Item = &'static LoadedPlan> {
    used_slots().iter().filter_map(Slot::plan)
}

/// Takes the place of an earlier plan of that module. Returns false if there is no room.
pub fn insert(link_map: u64, addresses: Range<u64>, plan: &'static LoadedPlan) -> bool {
    let position_of = |wanted: u64| SLOTS.iter().position(|slot| slot.link_map.load(Relaxed) == wanted);
    let Some(index) = position_of(link_map).or_else(|| position_of(0)) else { return false };
    let slot = &SLOTS[index];
    slot.link_map.store(link_map, Relaxed);
    slot.was_bypassed.store(false, Relaxed);
    slot.plan.store(core::ptr::from_ref(plan).cast_mut(), Release);
    slot.start.store(addresses.start, Relaxed);
    // Pairs with the acquire load in `Slot::addresses`.
    slot.end.store(addresses.end, Release);
    USED_END.fetch_max(index + 1, Relaxed);
    true
}

pub fn remove(link_map: u64) -> Option<&'static LoadedPlan> {
    let slot = used_slots().iter().find(|slot| slot.link_map.load(Relaxed) == link_map)?;
    let plan = slot.plan();
    slot.end.store(0, Relaxed);
    slot.plan.store(null_mut(), Relaxed);
    slot.link_map.store(0, Relaxed);
    plan
}

/// The plan for a return address of the calling thread, and that address as its file has it.
#[inline]
fn locate(return_address: u64) -> Option<(&'static Plan<'static>, u64)> {
    let loaded = slot_at(return_address)?.plan()?;
    Some((&loaded.plan, return_address.wrapping_sub(loaded.bias)))
}

/// Whether a call comes from the code of an allocator that is linked in.
#[inline(never)]
pub fn is_allocator_call(return_address: u64) -> bool {
    locate(return_address).is_some_and(|(plan, address)| plan::has_call(plan.allocator_code, address))
}

/// Whether a call comes from a module that has a patched allocator among other code, even if it exports that.
pub fn has_linked_in_allocator(return_address: u64) -> bool {
    let is_linked_in =
        |patch: &Patch| matches!(patch.role(), Some(Role::EntryPoint(_))) && !patch.has(Patch::IS_ONLY_EXPORTED);
    let is_patched = |loaded: &&LoadedPlan| !loaded.hooks.is_empty();
    slot_at(return_address)
        .and_then(Slot::plan)
        .filter(is_patched)
        .is_some_and(|loaded| loaded.plan.patches.iter().any(is_linked_in))
}

/// Whether a call comes from where a static C library maps the stacks of threads.
pub fn is_runtime_call(return_address: u64) -> bool {
    locate(return_address).is_some_and(|(plan, address)| plan::has_call(plan.runtime_code, address))
}

/// Whether the recorder has found that no frame lies beyond this return address, whatever the unwind tables say.
pub fn is_declared_root(return_address: u64) -> bool {
    inferred_rule(return_address).is_some_and(|rule| rule.base == InferredRule::ROOT)
}

pub fn has_generated_code(return_address: u64) -> bool {
    locate(return_address).is_some_and(|(plan, _)| plan.has_generated_code)
}

pub fn inferred_rule(return_address: u64) -> Option<&'static InferredRule> {
    let (plan, address) = locate(return_address)?;
    plan.rules.get(plan.rules.binary_search_by_key(&address, |rule| rule.return_address).ok()?)
}
