//! Blocks that the program reports itself, through `memtrace.h` or `memtrace-alloc`.

use core::num::NonZeroU64;
use core::sync::atomic::Ordering::Relaxed;

use memtrace_shm::{Kind, Message, REPORTED_BLOCK};

use super::{heap, stub};
use crate::unwind::CallSite;
use crate::{sampling, thread};

extern "C" fn on_report(message: u64, address: u64, size: u64, _: u64, _: u64, _: u64, site: CallSite) {
    let (block, local) = (address | REPORTED_BLOCK, thread::local());
    // The shortcuts do not note the last block.
    if sampling::QUICK.load(Relaxed) {
        sampling::QUICK.store(false, Relaxed);
    }
    if message == Message::RESIZE_END {
        local.resizing.take().into_iter().for_each(|old| heap::settle_block(old.get(), address != 0));
    }
    match (message, address) {
        (_, 0) => {}
        // An allocator that merely forwards to malloc must not count twice.
        (Message::ALLOC | Message::RESIZE_END, _) if local.last_block.take() == (address, size) => {}
        (Message::ALLOC | Message::RESIZE_END, _) if sampling::picks(block, size) => {
            thread::record(|thread| thread.write_with_stack(Kind::Alloc, [block, size], site));
        }
        (Message::FREE, _) if sampling::releases(block) => {
            thread::record(|thread| thread.ring.write(Kind::Free, &[block]))
        }
        (Message::RESIZE_BEGIN, _) => local.resizing.set(NonZeroU64::new(block).filter(|_| heap::may_free(block))),
        _ => {}
    }
}

stub!(#[unsafe(no_mangle)] memtrace_report_v1 => on_report);
