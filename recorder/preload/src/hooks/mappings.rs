//! Records the program's own `mmap`, `mremap` and `munmap`. Each function here gets the real one as `call`.

use core::ffi::c_int;

use memtrace_shm::effect::Arguments;

use super::{heap, python_objects};
use crate::arch::call_site::CallSite;
use crate::arch::memory::page_size;
use crate::{config, epoch, events, loader, plans, python, tls};

const MAP_FAILED: u64 = u64::MAX;

/// An allocator's mappings hold blocks that are counted already.
fn is_from_allocator(site: &CallSite) -> bool {
    let caller = site.return_address();
    (config::get().is_in_allocator(caller) && !plans::has_linked_in_allocator(caller))
        || tls::get().in_python_allocator.get()
        || heap::is_allocators_tail_call(caller, tls::get())
        || plans::is_allocator_call(caller)
        || (tls::get().in_allocator.get() && plans::slot_at(caller).is_some())
}

/// A shared libc maps the stacks of threads without passing a hook, except for the libpthread of an old glibc.
fn is_thread_stack(flags: u64, site: &CallSite) -> bool {
    // SAFETY: the caller's code is on this thread's stack.
    let module = || unsafe { loader::find(site.return_address()) };
    plans::is_runtime_call(site.return_address())
        || (has_flag(flags, libc::MAP_STACK)
            && module().is_some_and(|module| loader::symbols::defines(module.library, "pthread_create")))
}

fn round_to_pages(length: u64) -> u64 {
    length.checked_next_multiple_of(page_size()).unwrap_or(0)
}

fn has_flag(flags: u64, flag: c_int) -> bool {
    flags as c_int & flag != 0
}

pub fn mmap([_, length, _, flags, ..]: Arguments, site: &CallSite, call: impl FnOnce() -> u64) -> u64 {
    let address = call();
    if address != MAP_FAILED && !is_thread_stack(flags, site) {
        if is_from_allocator(site) {
            events::allocator_pages(address, round_to_pages(length), true);
        } else if has_flag(flags, libc::MAP_ANONYMOUS) && python_objects::wrap_at_first_arena(site) {
            let start = python_objects::after_first_object(address);
            events::allocator_pages(start, (address + round_to_pages(length)).saturating_sub(start), true);
        } else if has_flag(flags, libc::MAP_ANONYMOUS) {
            events::map(address, round_to_pages(length), site);
        } else if has_flag(flags, libc::MAP_FIXED) {
            events::unmap(address, round_to_pages(length));
        }
    }
    address
}

pub fn mremap(arguments: Arguments, site: &CallSite, call: impl FnOnce() -> u64) -> u64 {
    let [old_address, old_length, new_length, flags, ..] = arguments;
    if is_from_allocator(site) {
        events::allocator_pages(old_address, round_to_pages(old_length), false);
        let new_address = call();
        let (address, length) =
            if new_address == MAP_FAILED { (old_address, old_length) } else { (new_address, new_length) };
        events::allocator_pages(address, round_to_pages(length), true);
        return new_address;
    }
    let unmapped_length = if has_flag(flags, libc::MREMAP_DONTUNMAP) { 0 } else { round_to_pages(old_length) };
    events::may_unmap(old_address, unmapped_length);
    let new_address = call();
    if new_address == MAP_FAILED {
        events::release_outcome(false);
    } else {
        events::remap(new_address, round_to_pages(new_length), site);
    }
    new_address
}

pub fn munmap([address, length, ..]: Arguments, site: &CallSite, call: impl FnOnce() -> u64) -> u64 {
    // The pages may have been a coroutine's stack.
    epoch::advance();
    python::wait_for_readers();
    if is_from_allocator(site) {
        events::allocator_pages(address, round_to_pages(length), false);
        return call();
    }
    events::may_unmap(address, round_to_pages(length));
    let status = call();
    events::release_outcome(status as c_int == 0);
    status
}
