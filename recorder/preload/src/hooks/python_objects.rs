//! `--python-objects`: wraps the allocator of CPython's objects, through the interface that it has for that.
//!
//! Python chooses that allocator as it starts, so the wrappers go in when it maps its first arena. What the allocator takes
//! from `malloc` and `mmap` is then its own business, and nothing counts twice.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use memtrace_shm::effect::{Effect, Size};

use super::{heap, next};
use crate::arch::call_site::CallSite;
use crate::arch::memory::{page_size, untagged};
use crate::arch::stubs::stub;
use crate::last_block::LastBlock;
use crate::python::{self, Python};
use crate::tls;
use crate::{config, sampling};

/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`. The raw domain calls `malloc`.
const DOMAINS: [u64; 2] = [1, 2];
/// Those of the functions in a `PyMemAllocatorEx`, without the context that each takes first.
const EFFECTS: [Effect; 4] =
    [Effect::Alloc(Size::At(0)), Effect::Alloc(Size::Product(0)), Effect::Resize(Size::At(1)), Effect::Free];

const OBJECT_CREATED: c_int = 0;
const INTEGER_BYTES: u64 = 32;

/// A `PyMemAllocatorEx`. The context stays as it is, so another thread may use it while it is half replaced.
#[repr(C)]
#[derive(Default)]
struct Allocator {
    context: u64,
    functions: [u64; 4],
}

static IS_WRAPPED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
/// What was wrapped had a context, and so was another tool's wrapper. Python's own allocators have none.
static WRAPS_WRAPPER: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
static ORIGINALS: [[AtomicU64; 4]; 2] = [const { [const { AtomicU64::new(0) }; 4] }; 2];

macro_rules! wrappers {
    ($domain:literal: $($function:literal)*) => {
        [$({
            stub!(wrapper => on_call::<$domain, $function>);
            wrapper as *const () as u64
        }),*]
    };
}

fn wrappers() -> [[u64; 4]; 2] {
    [wrappers!(0: 0 1 2 3), wrappers!(1: 0 1 2 3)]
}

/// # Safety
/// The arguments are the interpreter's, for that function.
unsafe extern "C" fn on_call<const DOMAIN: usize, const FUNCTION: usize>(
    context: u64,
    first: u64,
    second: u64,
    _: u64,
    _: u64,
    _: u64,
    site: &CallSite,
) -> u64 {
    // SAFETY: passed on to the caller.
    let call = || unsafe { call_original::<DOMAIN, FUNCTION>(context, first, second) };
    // A script makes tens of millions of these calls in a second, and hardly any is sampled.
    match EFFECTS[FUNCTION] {
        Effect::Alloc(Size::At(0)) if sampling::pass_over_alloc(first) => {
            let block = call();
            tls::get().last_block.set(LastBlock::new(untagged(block), first));
            block
        }
        Effect::Free if sampling::can_pass_over_free(untagged(first)) => call(),
        // SAFETY: passed on to the caller.
        _ => unsafe { record::<DOMAIN, FUNCTION>(context, first, second, site) },
    }
}

/// # Safety
/// As for [`on_call`].
#[inline(never)]
unsafe fn record<const DOMAIN: usize, const FUNCTION: usize>(
    context: u64,
    first: u64,
    second: u64,
    site: &CallSite,
) -> u64 {
    // SAFETY: passed on to the caller. The table describes the function.
    unsafe {
        let call = || call_original::<DOMAIN, FUNCTION>(context, first, second);
        heap::record("", EFFECTS[FUNCTION], [first, second, 0, 0, 0, 0], site, call)
    }
}

/// # Safety
/// As for [`on_call`].
#[inline(always)]
unsafe fn call_original<const DOMAIN: usize, const FUNCTION: usize>(context: u64, first: u64, second: u64) -> u64 {
    let locals = tls::get();
    let was_inside = locals.in_python_allocator.replace(true);
    locals.python_block.set(first);
    // SAFETY: passed on to the caller.
    let result = unsafe { next::call(ORIGINALS[DOMAIN][FUNCTION].load(Relaxed), [context, first, second, 0, 0, 0]) };
    locals.in_python_allocator.set(was_inside);
    result
}

stub!(tracer => on_object_event);

/// From 3.14, most integers come from a free list. One that does counts as a new block, as it does before.
///
/// # Safety
/// The arguments are the interpreter's, for a `PyRefTracer`.
unsafe extern "C" fn on_object_event(
    object: u64,
    event: c_int,
    _: u64,
    _: u64,
    _: u64,
    _: u64,
    site: &CallSite,
) -> c_int {
    // SAFETY: the object has just been created.
    if event == OBJECT_CREATED && unsafe { python::is_plain_integer(object) } {
        if !tls::get().last_block.get().is_at(object) {
            heap::record_free(object, site.return_address(), tls::get());
            heap::record_alloc(object, INTEGER_BYTES, site, tls::get());
        }
        tls::get().last_block.set(LastBlock::default());
    }
    0
}

/// Puts the wrappers in if this call of `mmap` is the interpreter's first, and returns whether it did.
pub fn wrap_at_first_arena(site: &CallSite) -> bool {
    // SAFETY: the interpreter is the caller.
    let wrap_now = |python| unsafe { wrap(python) };
    Python::on_stack([site.return_address()].into_iter()).is_some_and(wrap_now)
}

/// The first page of the first arena beyond the object that it was mapped for. That object's call had begun before the
/// wrappers went in, so it is no recorded block. From 3.13 it holds the interned strings, which would seem lost unless
/// snapshots search its page for roots.
pub fn after_first_object(arena: u64) -> u64 {
    const MAX_POOL_BYTES: u64 = 16 << 10;
    arena.next_multiple_of(MAX_POOL_BYTES) + page_size()
}

/// Returns whether it has just put the wrappers in.
///
/// # Safety
/// The interpreter is running.
pub unsafe fn wrap(python: Python) -> bool {
    let mut has_wrapped = false;
    for index in (0..DOMAINS.len()).filter(|_| python.functions().set_allocator != 0) {
        // The fast path ignores its caller, so it would count an allocator's own calls of malloc too.
        sampling::disable_fast_path();
        if !IS_WRAPPED[index].swap(true, Relaxed) {
            let exchange = |&Allocator { context, functions }: &Allocator| {
                WRAPS_WRAPPER[index].store(context != 0, Relaxed);
                ORIGINALS[index]
                    .iter()
                    .zip(functions)
                    .for_each(|(original, function)| original.store(function, Relaxed));
                wrappers()[index]
            };
            // SAFETY: passed on to the caller.
            unsafe { change(python, DOMAINS[index], exchange) };
            has_wrapped = true;
        }
    }
    // There is one tracer, which a running process may be using, and it cannot be set safely without the GIL.
    if has_wrapped && python.functions().set_tracer != 0 && !config::get().is_loaded_late {
        // SAFETY: the interpreter is starting, on this thread.
        unsafe { python.call(python.functions().set_tracer, [tracer as *const () as u64, 0]) };
    }
    has_wrapped
}

/// Leaves the wrappers where another tool, such as tracemalloc, has wrapped them in turn. One that was there first has
/// taken them out with its own when it stopped.
///
/// # Safety
/// The interpreter is running.
pub unsafe fn unwrap(python: Python) {
    for index in (0..DOMAINS.len()).filter(|&index| IS_WRAPPED[index].load(Relaxed)) {
        let restore = |&Allocator { context, functions }: &Allocator| {
            let is_outermost = functions == wrappers()[index];
            let is_taken_out = WRAPS_WRAPPER[index].load(Relaxed) && context == 0;
            IS_WRAPPED[index].store(!is_outermost && !is_taken_out, Relaxed);
            if is_outermost { ORIGINALS[index].each_ref().map(|original| original.load(Relaxed)) } else { functions }
        };
        // SAFETY: passed on to the caller.
        unsafe { change(python, DOMAINS[index], restore) };
    }
}

/// # Safety
/// The interpreter is running, and the new functions do what the old ones did.
unsafe fn change(python: Python, domain: u64, replace: impl FnOnce(&Allocator) -> [u64; 4]) {
    let (mut allocator, functions) = (Allocator::default(), python.functions());
    if functions.set_allocator != 0 {
        // SAFETY: passed on to the caller.
        unsafe {
            python.call(functions.get_allocator, [domain, &raw mut allocator as u64]);
            allocator.functions = replace(&allocator);
            python.call(functions.set_allocator, [domain, &raw mut allocator as u64]);
        }
    }
}
