//! The program's own mmap, mremap and munmap.

use memtrace_shm::Kind;

use super::heap::settle;
use super::{next_definitions, stub};
use crate::sys::PAGE;
use crate::unwind::CallSite;
use crate::{process, startup, thread};

next_definitions! { MMAP = "mmap", MMAP64 = "mmap64", MREMAP = "mremap", MUNMAP = "munmap" }

const FAILED: u64 = u64::MAX;

/// An allocator's mappings hold blocks that are counted already.
fn is_programs(site: CallSite) -> bool {
    let (startup, caller) = (startup::get(), site.return_address());
    !startup.is_in_allocator(caller) && !startup.own.contains(&caller)
}

fn whole_pages(length: u64) -> u64 {
    length.checked_next_multiple_of(PAGE).unwrap_or(0)
}

fn may_unmap(address: u64, length: u64) {
    thread::record(|thread| thread.ring.write(Kind::MayUnmap, &[address, whole_pages(length)]));
}

unsafe extern "C" fn on_mmap(hint: u64, length: u64, rights: u64, flags: u64, fd: u64, at: u64, site: CallSite) -> u64 {
    // SAFETY: the program's own call.
    let address = unsafe { MMAP.call([hint, length, rights, flags, fd, at]) };
    if address != FAILED && is_programs(site) {
        let pages = [address, whole_pages(length)];
        if flags as i32 & libc::MAP_ANONYMOUS != 0 {
            thread::record(|thread| thread.write_with_stack(Kind::Map, pages, site));
        } else if flags as i32 & libc::MAP_FIXED != 0 {
            thread::record(|thread| thread.ring.write(Kind::Unmap, &pages));
        }
    }
    address
}

unsafe extern "C" fn on_mremap(
    old: u64,
    old_length: u64,
    length: u64,
    flags: u64,
    to: u64,
    _: u64,
    site: CallSite,
) -> u64 {
    // SAFETY: the program's own call.
    let call = || unsafe { MREMAP.call([old, old_length, length, flags, to, 0]) };
    if !is_programs(site) {
        return call();
    }
    let keeps_old = flags as i32 & libc::MREMAP_DONTUNMAP != 0;
    may_unmap(old, if keeps_old { 0 } else { old_length });
    let address = call();
    if address == FAILED {
        settle(false);
    } else {
        thread::record(|thread| thread.write_with_stack(Kind::Remap, [address, whole_pages(length)], site));
    }
    address
}

unsafe extern "C" fn on_munmap(address: u64, length: u64, _: u64, _: u64, _: u64, _: u64, site: CallSite) -> u64 {
    // SAFETY: the program's own call.
    let call = || unsafe { MUNMAP.call([address, length, 0, 0, 0, 0]) };
    // The pages may have been a coroutine's stack.
    process::begin_epoch();
    if !is_programs(site) {
        return call();
    }
    may_unmap(address, length);
    let status = call();
    settle(status as i32 == 0);
    status
}

stub!(#[unsafe(no_mangle)] mmap => on_mmap);
stub!(#[unsafe(no_mangle)] mmap64 => on_mmap);
stub!(#[unsafe(no_mangle)] mremap => on_mremap);
stub!(#[unsafe(no_mangle)] munmap => on_munmap);
