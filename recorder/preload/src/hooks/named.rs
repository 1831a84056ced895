//! Records a call of a function that the user has named as part of their own allocator.
//!
//! Its blocks are marked as reported ones, since they may lie in a pool that is a block itself. Such a function may run
//! any code of the program and leave by `longjmp`, so no flag tells its inner calls. They are all recorded, and its own
//! result is left out if one of them has recorded that already.

use memtrace_shm::REPORTED_BLOCK;
use memtrace_shm::effect::{Arguments, argument};
use memtrace_shm::plan::Signature;

use super::heap;
use crate::arch::call_site::CallSite;
use crate::arch::memory::untagged;
use crate::last_block::LastBlock;
use crate::tls;
use crate::{events, sampling};

pub fn record(signature: Signature, arguments: Arguments, site: &CallSite, call: impl FnOnce() -> u64) {
    let value = |position: Option<u8>| position.map(|position| argument(&arguments, position));
    let old = value(signature.block).filter(|&block| block != 0).map(|block| untagged(block) | REPORTED_BLOCK);
    let size = value(signature.size).map(|size| size.saturating_mul(value(signature.count).unwrap_or(1)));
    let call = || {
        let was_inside = tls::get().in_named_function.replace(true);
        let result = call();
        tls::get().in_named_function.set(was_inside);
        result
    };
    let Some(size) = size else {
        if let Some(old) = old {
            events::free(old, tls::get());
        }
        call();
        return;
    };
    let resized = old.filter(|&old| heap::begin_resize(old));
    tls::get().last_block.set(LastBlock::default());
    let new = untagged(call());
    if let Some(old) = resized {
        heap::end_resize(old, new != 0 || size == 0);
    }
    let is_inner_result = tls::get().last_block.get() == LastBlock::reported(new);
    if new != 0 && !is_inner_result {
        record_reported_block(new, size, site);
    }
}

/// Records a block of the program's own allocator, unless that has merely forwarded the call to malloc.
pub fn record_reported_block(address: u64, size: u64, site: &CallSite) {
    let is_malloc_block = tls::get().last_block.replace(LastBlock::reported(address)).serves(address, size);
    if !is_malloc_block && sampling::should_record_alloc(address | REPORTED_BLOCK, size) {
        events::alloc(address | REPORTED_BLOCK, size, site, tls::get());
    }
}
