//! A return address's row of `.eh_frame`, reduced to one word, and the cache of those words.

use core::sync::atomic::{AtomicU64, Ordering};

use gimli::{CfaRule, RegisterRule, X86_64};
use memtrace_shm::FrameWord;

use super::cfi::{self, Context, Row};
use crate::ring::Writer;
use crate::{loader, modules, startup};

/// How to find the caller's stack pointer.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// `rsp + offset`
    FromSp,
    /// `rbp + offset`
    FromBp,
    /// Stored at `rbp + offset`, with the caller's `rbp` at `rbp`: how GCC realigns a stack.
    Realigned,
    Root,
    None,
    General,
}

/// Offset (32 bits), distance of the saved `rbp` below the caller's stack pointer (16), module slot (13), step (3).
#[derive(Clone, Copy)]
pub struct Rule(u64);

impl Rule {
    fn new(step: Step, slot: u16, offset: i32, bp_distance: u16) -> Self {
        Self((offset as u64) << 32 | u64::from(bp_distance) << 16 | u64::from(slot) << 3 | step as u64)
    }

    #[inline(always)]
    pub fn step(self) -> Step {
        match self.0 & 7 {
            0 => Step::FromSp,
            1 => Step::FromBp,
            2 => Step::Realigned,
            3 => Step::Root,
            4 => Step::None,
            _ => Step::General,
        }
    }

    #[inline(always)]
    pub fn slot(self) -> u16 {
        self.0 as u16 >> 3
    }

    #[inline(always)]
    pub fn offset(self) -> i64 {
        self.0 as i64 >> 32
    }

    #[inline(always)]
    pub fn saved_bp_below(self, caller_sp: u64) -> Option<u64> {
        let distance = u64::from((self.0 >> 16) as u16);
        (distance != 0).then(|| caller_sp.wrapping_sub(distance))
    }
}

/// Whether a frame without a rule is known to be the first of its stack.
pub fn is_bare_root(return_address: u64) -> bool {
    let startup = startup::get();
    // The loader's entry point, from which constructors run, is its only code without CFI.
    return_address == startup.coroutine_root || startup.loader.contains(&return_address)
}

#[inline(never)]
fn derive(return_address: u64, context: &mut Context, ring: &mut Writer) -> Rule {
    let Some(found) = loader::find(return_address - 1) else {
        return Rule::new(Step::None, FrameWord::NO_MODULE, 0, 0);
    };
    let slot = modules::slot_of(found.library, ring);
    let has_row = return_address != startup::get().coroutine_root;
    let (step, offset, bp_distance) = match has_row.then(|| cfi::row(&found, return_address - 1, context)).flatten() {
        Some(row) => reduce(&row).unwrap_or((Step::General, 0, 0)),
        None if is_bare_root(return_address) => (Step::Root, 0, 0),
        None => (Step::None, 0, 0),
    };
    Rule::new(step, slot, offset, bp_distance)
}

fn reduce(row: &Row) -> Option<(Step, i32, u16)> {
    match row.rule(X86_64::RA) {
        None => return Some((Step::Root, 0, 0)),
        Some(RegisterRule::Offset(-8)) if !row.is_signal_frame && row.rule(X86_64::RSP).is_none() => {}
        Some(_) => return None,
    }
    let (step, offset) = match *row.cfa() {
        CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => (Step::FromSp, offset),
        CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => (Step::FromBp, offset),
        CfaRule::RegisterAndOffset { .. } => return None,
        CfaRule::Expression(cfa) => {
            const BREG_RBP: u8 = 0x76;
            const DEREF: u8 = 0x06;
            let &[BREG_RBP, offset @ 0x40..0x80, DEREF] = row.bytes(cfa)? else { return None };
            let RegisterRule::Expression(saved_bp) = row.rule(X86_64::RBP)? else { return None };
            return (row.bytes(saved_bp)? == [BREG_RBP, 0]).then_some((Step::Realigned, i32::from(offset) - 0x80, 0));
        }
    };
    let bp_distance = match row.rule(X86_64::RBP) {
        None | Some(RegisterRule::SameValue) => 0,
        Some(RegisterRule::Offset(below @ ..0)) => below.unsigned_abs().try_into().ok()?,
        Some(_) => return None,
    };
    Some((step, offset.try_into().ok()?, bp_distance))
}

const INDEX_BITS: u32 = 14;
/// The entries of one cache line back one another up, so that two hot addresses do not evict each other.
const WAYS: usize = 4;

/// Shared by all threads without a lock: `check` mixes the address with the rule, so a torn entry matches nothing.
#[repr(align(64))]
pub struct RuleCache([Entry; 1 << INDEX_BITS]);

struct Entry {
    check: AtomicU64,
    rule: AtomicU64,
}

const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

impl Entry {
    #[inline(always)]
    fn get(&self, return_address: u64) -> Option<Rule> {
        // Pairs with `set`, so that the module's announcement is visible with its slot.
        let rule = self.rule.load(Ordering::Acquire);
        (self.check.load(Ordering::Relaxed) == check(return_address, rule)).then_some(Rule(rule))
    }

    fn set(&self, return_address: u64, rule: Rule) {
        self.check.store(check(return_address, rule.0), Ordering::Relaxed);
        self.rule.store(rule.0, Ordering::Release);
    }
}

/// Inverted, so that an empty entry does not match address 0.
#[inline(always)]
fn check(return_address: u64, rule: u64) -> u64 {
    !(return_address ^ rule.wrapping_mul(MIX))
}

#[inline(always)]
fn index_of(return_address: u64) -> usize {
    (return_address ^ return_address >> INDEX_BITS) as usize % (1 << INDEX_BITS)
}

impl RuleCache {
    #[inline(always)]
    pub fn get(&self, return_address: u64) -> Option<Rule> {
        self.0[index_of(return_address)].get(return_address)
    }

    #[cold]
    pub fn find_or_derive(&self, return_address: u64, context: &mut Context, ring: &mut Writer) -> Rule {
        let index = index_of(return_address);
        let ways = || (0..WAYS).map(|way| &self.0[index ^ way]);
        if let Some(rule) = ways().find_map(|entry| entry.get(return_address)) {
            return rule;
        }
        let rule = derive(return_address, context, ring);
        // A library may later be loaded where generated code is now, and nothing would tell us.
        if rule.slot() != FrameWord::NO_MODULE {
            let empty = ways().find(|entry| entry.rule.load(Ordering::Relaxed) == 0);
            empty.unwrap_or(&self.0[index]).set(return_address, rule);
        }
        rule
    }

    pub fn forget_module(&self, slot: u16) {
        for entry in self.0.iter().filter(|entry| Rule(entry.rule.load(Ordering::Relaxed)).slot() == slot) {
            entry.rule.store(0, Ordering::Relaxed);
            entry.check.store(0, Ordering::Relaxed);
        }
    }
}
