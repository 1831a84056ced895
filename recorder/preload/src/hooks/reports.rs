//! Blocks that the program reports itself, through `memtrace.h` or `memtrace-alloc`.

use memtrace_format::pool::{Kind, Message, REPORTED_BLOCK};

use super::{heap, stub};
use crate::thread;
use crate::unwind::CallSite;

extern "C" fn on_report(message: u64, address: u64, size: u64, _: u64, _: u64, _: u64, site: CallSite) {
    let block = address | REPORTED_BLOCK;
    match (message, address) {
        (Message::RESIZE_END, 0) => heap::settle(false),
        (_, 0) => {}
        (Message::ALLOC | Message::RESIZE_END, _) => thread::record(|thread| {
            // An allocator that merely forwards to malloc must not count twice.
            if core::mem::take(&mut thread.last_block) == (address, size) {
                return thread.ring.write(Kind::Commit, &[]);
            }
            thread.write_with_stack(Kind::Alloc, [block, size], site)
        }),
        (Message::FREE, _) => thread::record(|thread| thread.ring.write(Kind::Free, &[block])),
        (Message::RESIZE_BEGIN, _) => heap::may_free(block),
        _ => {}
    }
}

stub!(#[unsafe(no_mangle)] memtrace_report_v1 => on_report);
