//! Blocks that the program reports itself, through `memtrace.h` or `memtrace-alloc`.

use core::num::NonZeroU64;

use memtrace_shm::{Message, REPORTED_BLOCK};

use crate::arch::call_site::CallSite;
use crate::arch::memory::untagged;
use crate::arch::stubs::stub;
use crate::hooks::{heap, named};
use crate::{events, sampling, tls};

stub!(#[unsafe(no_mangle)] memtrace_report_v1 => on_report);

extern "C" fn on_report(message: u64, address: u64, size: u64, _: u64, _: u64, _: u64, site: &CallSite) {
    let locals = tls::get();
    let address = untagged(address);
    // A malloc of the program's own is patched, and has its call recorded already.
    if heap::is_within_patched_call(site) {
        return;
    }
    // The fast path of malloc does not note the last block.
    sampling::disable_fast_path();
    if message == Message::RESIZE_END
        && let Some(old_block) = locals.resizing_block.take()
    {
        heap::end_resize(old_block.get(), address != 0);
    }
    if address == 0 {
        return;
    }
    let block = address | REPORTED_BLOCK;
    match message {
        Message::ALLOC | Message::RESIZE_END => named::record_reported_block(address, size, site),
        Message::FREE if sampling::should_record_free(block) => events::free(block, tls::get()),
        Message::RESIZE_BEGIN => {
            let is_recorded = heap::begin_resize(block);
            locals.resizing_block.set(NonZeroU64::new(block).filter(|_| is_recorded));
        }
        _ => {}
    }
}
