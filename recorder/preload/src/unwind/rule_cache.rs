//! A table from return addresses to their unwind rules, which all threads share without a lock.
//!
//! An entry is two words, which cannot be written at once. So it does not hold its address, but a checksum of the
//! address and the rule: an entry that is half written, or that two threads wrote at once, matches nothing.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memtrace_shm::FrameWord;

use crate::arch::rule::Rule;
use crate::arch::rule_kind::RuleKind;

const INDEX_BITS: u32 = 14;
const ENTRIES: usize = 1 << INDEX_BITS;
/// The entries of one cache line back one another up, so that two hot addresses do not evict each other.
const WAYS: usize = 4;
const CHECKSUM_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// All zeros are an empty cache.
#[repr(align(64))]
pub struct RuleCache([Entry; ENTRIES]);

impl RuleCache {
    #[inline(always)]
    pub fn get(&self, return_address: u64) -> Option<Rule> {
        self.ways(return_address).find_map(|entry| entry.get(return_address))
    }

    /// The entries where the address may be.
    #[inline(always)]
    fn ways(&self, return_address: u64) -> impl Iterator<Item = &Entry> {
        let index = index_of(return_address);
        (0..WAYS).map(move |way| &self.0[index ^ way])
    }

    pub fn get_or_insert_with(&self, return_address: u64, derive: impl FnOnce() -> Rule) -> Rule {
        if let Some(rule) = self.get(return_address) {
            return rule;
        }
        let rule = derive();
        // A module that could not be announced has no slot either, and is to be tried again.
        if rule.module_slot() != FrameWord::NO_MODULE
            || matches!(rule.kind(), RuleKind::Generated | RuleKind::Trampoline)
        {
            let empty = self.ways(return_address).find(|entry| entry.is_empty());
            empty.unwrap_or(&self.0[index_of(return_address)]).set(return_address, rule);
        }
        rule
    }

    pub fn remove_module(&self, module_slot: u16) {
        for entry in &self.0 {
            if Rule(entry.rule.load(Relaxed)).module_slot() == module_slot {
                entry.clear();
            }
        }
    }
}

#[inline(always)]
fn index_of(return_address: u64) -> usize {
    return_address as usize % ENTRIES
}

struct Entry {
    checksum: AtomicU64,
    rule: AtomicU64,
}

impl Entry {
    #[inline(always)]
    fn get(&self, return_address: u64) -> Option<Rule> {
        // Pairs with the release store in `set`: the module's announcement is stamped before any stack with its slot.
        let rule = Rule(self.rule.load(Acquire));
        (self.checksum.load(Relaxed) == checksum(return_address, rule)).then_some(rule)
    }

    fn set(&self, return_address: u64, rule: Rule) {
        self.checksum.store(checksum(return_address, rule), Relaxed);
        // Pairs with the acquire load in `get`.
        self.rule.store(rule.0, Release);
    }

    fn is_empty(&self) -> bool {
        self.rule.load(Relaxed) == 0
    }

    fn clear(&self) {
        self.rule.store(0, Relaxed);
        self.checksum.store(0, Relaxed);
    }
}

/// The 1 keeps an empty entry from matching address 0.
#[inline(always)]
fn checksum(return_address: u64, rule: Rule) -> u64 {
    rule.0.wrapping_mul(CHECKSUM_MULTIPLIER).wrapping_add(return_address).wrapping_add(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: u64 = 0x5555_0000_1234;

    fn empty_cache() -> Box<RuleCache> {
        // SAFETY: the memory has the layout of a cache, and zeros are the empty one.
        unsafe { Box::from_raw(std::alloc::alloc_zeroed(std::alloc::Layout::new::<RuleCache>()).cast()) }
    }

    fn rule_in(module_slot: u16) -> Rule {
        Rule::root(module_slot)
    }

    /// The cached rule, in whichever way it is. A rule outside any module is not cached, so asking changes nothing.
    fn cached(cache: &RuleCache, return_address: u64) -> Option<Rule> {
        let absent = rule_in(FrameWord::NO_MODULE);
        Some(cache.get_or_insert_with(return_address, || absent)).filter(|&rule| rule != absent)
    }

    #[test]
    fn a_rule_is_found_by_its_own_address_alone() {
        let cache = empty_cache();
        assert_eq!((cache.get(0), cache.get(ADDRESS)), (None, None));
        assert_eq!(cache.get_or_insert_with(ADDRESS, || rule_in(2)), rule_in(2));
        assert_eq!(cache.get_or_insert_with(ADDRESS, || rule_in(3)), rule_in(2));
        assert_eq!((cache.get(ADDRESS), cache.get(ADDRESS + (1 << 32))), (Some(rule_in(2)), None));
    }

    #[test]
    fn colliding_addresses_share_a_cache_line_until_it_is_full() {
        let cache = empty_cache();
        let addresses: [u64; WAYS + 1] = std::array::from_fn(|index| ADDRESS + ((index as u64) << 32));
        assert_eq!(addresses.map(index_of), [index_of(ADDRESS); WAYS + 1]);
        for (module_slot, address) in (2..).zip(addresses) {
            cache.get_or_insert_with(address, || rule_in(module_slot));
        }
        let slots = addresses.map(|address| cached(&cache, address).map(Rule::module_slot));
        assert_eq!(slots, [None, Some(3), Some(4), Some(5), Some(6)]);
    }

    #[test]
    fn code_outside_any_module_is_not_cached() {
        let cache = empty_cache();
        cache.get_or_insert_with(ADDRESS, || rule_in(FrameWord::NO_MODULE));
        assert_eq!(cache.get_or_insert_with(ADDRESS, || rule_in(2)), rule_in(2));
    }

    #[test]
    fn removing_a_module_keeps_the_rules_of_others() {
        let cache = empty_cache();
        let entries = [(ADDRESS, 2), (ADDRESS + (1 << 32), 3), (ADDRESS + 100, 3), (ADDRESS + 200, 4)];
        for (address, module_slot) in entries {
            cache.get_or_insert_with(address, || rule_in(module_slot));
        }
        cache.remove_module(3);
        assert_eq!(
            entries.map(|(address, _)| cached(&cache, address)),
            [Some(rule_in(2)), None, None, Some(rule_in(4))]
        );
    }

    #[test]
    fn a_half_written_entry_matches_neither_address() {
        let cache = empty_cache();
        let other_address = ADDRESS + (1 << 32);
        cache.get_or_insert_with(ADDRESS, || rule_in(2));
        cache.0[index_of(ADDRESS)].checksum.store(checksum(other_address, rule_in(3)), Relaxed);
        assert_eq!((cache.get(ADDRESS), cache.get(other_address)), (None, None));
    }
}
