//! The process's unwind rules: each is derived from `.eh_frame` on first use, and dropped when its module is unloaded.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use memtrace_shm::FrameWord;

use super::cfi::{self, Context, Row};
use super::rule_cache::RuleCache;
use super::{roots, stack_memory};
use crate::arch::registers::SIGNAL_RETURN_CODE;
use crate::arch::rule::{GENERATED_CODE_BYTES, Rule};
use crate::ring::Writer;
use crate::wiped_on_fork::WipedOnFork;
use crate::{epoch, loader, modules, plans, sys};

/// A child starts without rules, because they name the slots of modules that it has not announced.
#[unsafe(link_section = ".bss.wiped_on_fork")]
// SAFETY: it holds only atomics, and an entry with a zeroed word matches nothing.
pub static RULE_CACHE: WipedOnFork<RuleCache> = unsafe { WipedOnFork::zeroed() };

static HAS_RULES_OUTSIDE_MODULES: AtomicBool = AtomicBool::new(false);

/// `None` if the value cannot be a return address. A module that is new is announced through `ring`.
///
/// # Safety
/// `return_address` is from the calling thread's stack, so its module stays loaded.
#[inline(always)]
pub unsafe fn rule_for(return_address: u64, context: &mut Context, ring: &mut Writer) -> Option<Rule> {
    match RULE_CACHE.get(return_address) {
        Some(rule) => Some(rule),
        // SAFETY: passed on to the caller.
        None if stack_memory::may_be_code(return_address) => Some(unsafe { on_miss(return_address, context, ring) }),
        None => None,
    }
}

/// # Safety
/// As for [`rule_for`].
#[cold]
unsafe fn on_miss(return_address: u64, context: &mut Context, ring: &mut Writer) -> Rule {
    // SAFETY: passed on to the caller.
    RULE_CACHE.get_or_insert_with(return_address, || unsafe { derive(return_address, context, ring) })
}

/// # Safety
/// As for [`rule_for`].
#[inline(never)]
unsafe fn derive(return_address: u64, context: &mut Context, ring: &mut Writer) -> Rule {
    // A return address is past its call, and perhaps past its function.
    let call_address = return_address - 1;
    // SAFETY: passed on to the caller.
    let Some(found) = (unsafe { loader::find(call_address) }) else {
        let is_signal = is_signal_return(return_address);
        return if is_signal { Rule::complex(FrameWord::NO_MODULE) } else { rule_outside_modules(return_address) };
    };
    let module_slot = modules::slot_of(found.library, ring);
    if roots::is_root_despite_rule(return_address) {
        return Rule::root(module_slot);
    }
    match cfi::find_row(&found, call_address, context) {
        Some(row) => reduce(&row, module_slot),
        None if is_signal_return(return_address) => Rule::complex(module_slot),
        None if roots::is_root_without_rule(return_address) => Rule::root(module_slot),
        None if plans::has_generated_code(return_address) => Rule::generated(module_slot),
        None => plans::inferred_rule(return_address)
            .map_or(Rule::missing(module_slot), |inferred| Rule::from_inferred(module_slot, inferred)),
    }
}

/// Whether a signal's handler returns there, for code that has no unwind information.
pub fn is_signal_return(return_address: u64) -> bool {
    SIGNAL_RETURN_CODE.is_some_and(|code| {
        // SAFETY: the word is read only if the kernel has found it readable.
        sys::is_readable(return_address) && unsafe { (return_address as *const u64).read_unaligned() } == code
    })
}

pub fn rule_outside_modules(return_address: u64) -> Rule {
    HAS_RULES_OUTSIDE_MODULES.store(true, Relaxed);
    let last = return_address + GENERATED_CODE_BYTES as u64;
    // The kernel is asked about whole words.
    if ![return_address, last].into_iter().all(|address| sys::is_readable(address & !7)) {
        return Rule::missing(FrameWord::NO_MODULE);
    }
    // SAFETY: the kernel has found the bytes readable.
    Rule::for_generated(unsafe { &*(return_address as *const [u8; GENERATED_CODE_BYTES]) })
}

fn reduce(row: &Row, module_slot: u16) -> Rule {
    if row.is_root() {
        return Rule::root(module_slot);
    }
    let complex = Rule::complex(module_slot);
    if row.is_signal_frame {
        return complex;
    }
    Rule::from_row(module_slot, row.cfa(), |register| row.rule(register), |expression| row.bytes(expression))
        .unwrap_or(complex)
}

/// To be called with each block that the loader frees. It frees a link map after unmapping its library, and before
/// another library can take its place.
pub fn forget_module_with_link_map(address: u64) {
    modules::remove_where(|module| module.link_map == address, forget_module);
}

/// To be called after the loader has changed its list, for programs in which its frees do not reach us.
pub fn forget_unloaded_modules() {
    // A new library may lie where generated code was.
    if HAS_RULES_OUTSIDE_MODULES.swap(false, Relaxed) {
        forget_module(FrameWord::NO_MODULE);
    }
    modules::remove_where(|module| loader::link_map_at(module.start) != Some(module.link_map), forget_module);
}

fn forget_module(module_slot: u16) {
    RULE_CACHE.remove_module(module_slot);
    epoch::advance_for_unload();
}
