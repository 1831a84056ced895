//! malloc and its relatives.

use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use core::ffi::{CStr, c_char, c_int};
use core::mem::offset_of;

use memtrace_shm::Kind;

use super::{Arguments, Next, next_definitions, stub};
use crate::unwind::CallSite;
use crate::{modules, process, sampling, startup, thread};

next_definitions! {
    MALLOC = "malloc", CALLOC = "calloc", REALLOC = "realloc", FREE = "free", POSIX_MEMALIGN = "posix_memalign",
    ALIGNED_ALLOC = "aligned_alloc", MEMALIGN = "memalign", VALLOC = "valloc", PVALLOC = "pvalloc",
    LIBC_MALLOC = "__libc_malloc", LIBC_CALLOC = "__libc_calloc", LIBC_REALLOC = "__libc_realloc",
    LIBC_FREE = "__libc_free", LIBC_MEMALIGN = "__libc_memalign", DLCLOSE = "dlclose",
}

/// Where a function has its requested size, by argument position.
#[derive(Clone, Copy)]
pub enum Size {
    At(u8),
    /// This argument times the next.
    Product(u8),
}

/// What a function does to the heap.
#[derive(Clone, Copy)]
pub enum Effect {
    Alloc(Size),
    /// As `posix_memalign`.
    AllocInto,
    /// Returns a string in a new block, unless the argument at this position is a buffer.
    AllocText(Option<u8>),
    Free,
    /// As `realloc`, with the old block just before the size.
    Resize(Size),
    /// As `Resize`, but a failure frees the block.
    ResizeOrFree(Size),
    /// jemalloc's `xallocx`.
    ResizeInPlace,
    /// Changes blocks in a way that its arguments do not tell.
    Unseen,
}

impl Size {
    #[inline(always)]
    fn of(self, arguments: &Arguments) -> u64 {
        match self {
            Self::At(at) => argument(arguments, at),
            Self::Product(at) => argument(arguments, at).saturating_mul(argument(arguments, at + 1)),
        }
    }

    #[inline(always)]
    fn preceding_argument(self, arguments: &Arguments) -> u64 {
        let (Self::At(at) | Self::Product(at)) = self;
        argument(arguments, at.wrapping_sub(1))
    }
}

#[inline(always)]
fn argument(arguments: &Arguments, position: u8) -> u64 {
    arguments.get(usize::from(position)).copied().unwrap_or(0)
}

/// Calls `next` and records its effect.
///
/// # Safety
/// The arguments are those of a call of `next`, and `effect` describes it.
#[inline(always)]
pub unsafe fn forward(next: &Next, effect: Effect, arguments: Arguments, site: CallSite) -> u64 {
    let startup = startup::get();
    let caller = site.return_address();
    // One entry point may call another. Going by the caller, unlike a flag alone, still records what a new-handler or
    // a signal handler does meanwhile, and needs no repair after `bad_alloc`.
    let is_nested = startup.own.contains(&caller)
        || (startup.has_allocators() && thread::local().in_allocator.get() && startup.is_in_allocator(caller));
    if is_nested {
        // SAFETY: passed on to the caller.
        return unsafe { next.call(arguments) };
    }
    let call = || {
        thread::local().in_allocator.set(true);
        // SAFETY: passed on to the caller.
        let result = unsafe { next.call(arguments) };
        thread::local().in_allocator.set(false);
        result
    };

    match effect {
        Effect::Alloc(size) => allocated(call(), size.of(&arguments), site),
        Effect::AllocInto => {
            let status = call();
            if status as c_int == 0 {
                // SAFETY: the call has just stored the block there.
                allocated(unsafe { *(arguments[0] as *const u64) }, arguments[2], site);
            }
            status
        }
        Effect::AllocText(buffer) => {
            let text = call();
            if text != 0 && buffer.is_none_or(|at| argument(&arguments, at) == 0) {
                // SAFETY: the call returned a C string.
                allocated(text, unsafe { CStr::from_ptr(text as *const c_char) }.count_bytes() as u64 + 1, site);
            }
            text
        }
        Effect::Free => {
            if arguments[0] != 0 && sampling::releases(arguments[0]) {
                // The stamp's fence keeps the allocator from reading the block's header early, so start that here.
                // SAFETY: a prefetch never faults.
                unsafe { _mm_prefetch::<_MM_HINT_T0>(arguments[0].wrapping_sub(8) as *const i8) };
                thread::record(|thread| thread.ring.write(Kind::Free, &[arguments[0]]));
                if startup.loader.contains(&caller) {
                    modules::note_loader_free(arguments[0]);
                }
            }
            call()
        }
        Effect::Resize(size) | Effect::ResizeOrFree(size) => {
            let (old, size) = (size.preceding_argument(&arguments), size.of(&arguments));
            let is_in_doubt = may_free(old);
            let new = call();
            if is_in_doubt && (new == 0 || sampling::is_on()) {
                settle_block(old, new != 0 || size == 0 || matches!(effect, Effect::ResizeOrFree(_)));
            }
            allocated(new, size, site)
        }
        Effect::ResizeInPlace => {
            let [block, least, extra, ..] = arguments;
            let usable = call();
            if usable >= least {
                if may_free(block) {
                    settle_block(block, true);
                }
                allocated(block, usable.min(least.saturating_add(extra)), site);
            }
            usable
        }
        Effect::Unseen => {
            report_unseen(next.name.text);
            call()
        }
    }
}

/// Records a block, if there is one, and returns it.
#[inline(never)]
pub fn allocated(address: u64, size: u64, site: CallSite) -> u64 {
    if address != 0 {
        thread::local().last_block.set((address, size));
        if sampling::picks(address, size) {
            thread::record(|thread| thread.write_with_stack(Kind::Alloc, [address, size], site));
        }
    }
    address
}

/// Returns whether the block is a recorded one. If so, a new block of this thread or [`settle_block`] must follow.
pub fn may_free(address: u64) -> bool {
    let is_recorded = address != 0 && sampling::releases(address);
    if is_recorded {
        thread::record(|thread| thread.ring.write(Kind::MayFree, &[address]));
    }
    is_recorded
}

pub fn settle_block(address: u64, released: bool) {
    if !released && sampling::is_on() {
        sampling::watch(address);
    }
    settle(released);
}

/// Says whether the block or pages that a call might have released are gone.
pub fn settle(released: bool) {
    thread::record(|thread| thread.ring.write(if released { Kind::Commit } else { Kind::Cancel }, &[]));
}

pub fn report_unseen(function: &str) {
    thread::record(|thread| thread.ring.write_text(Kind::Unseen, &[], [function.as_bytes()].into_iter()));
}

macro_rules! export {
    ($($name:ident => $next:ident, $effect:expr $(, $shortcut:tt, {$($operands:tt)*})?;)*) => {$(
        const _: () = {
            unsafe extern "C" fn handler(a: u64, b: u64, c: u64, _: u64, _: u64, _: u64, site: CallSite) -> u64 {
                // SAFETY: the arguments are the program's, for the function of this name.
                unsafe { forward(&$next, $effect, [a, b, c, 0, 0, 0], site) }
            }
            stub!(#[unsafe(no_mangle)] $name => handler $(, $shortcut, $($operands)*)?);
        };
    )*};
}

// glibc's `reallocarray` and `strdup` call these, and are seen here.
export! {
    // The shortcuts do what `sampling::picks` and `sampling::releases` would, as far as their answer is no.
    malloc => MALLOC, Effect::Alloc(Size::At(0)), [
        "cmp byte ptr [rip + {quick}], 0",
        "je 2f",
        "mov rax, qword ptr [rip + memtrace_local@GOTTPOFF]",
        "mov r10, qword ptr fs:[rax + {budget}]",
        "stc",
        "sbb r10, rdi",
        "jbe 2f",
        "mov qword ptr fs:[rax + {budget}], r10",
        "jmp qword ptr [rip + {next}]"
    ], { quick = sym sampling::QUICK, budget = const offset_of!(thread::Local, budget), next = sym MALLOC };
    free => FREE, Effect::Free, [
        "cmp byte ptr [rip + {quick}], 0",
        "je 2f",
        "mov rax, qword ptr [rip + {golden}]",
        "imul rax, rdi",
        "shr rax, 64 - {bits}",
        "lea r10, [rip + {image} + {counts}]",
        "cmp byte ptr [r10 + rax], 0",
        "jne 2f",
        "jmp qword ptr [rip + {next}]"
    ], {
        quick = sym sampling::QUICK, golden = sym sampling::GOLDEN, bits = const sampling::BUCKET_BITS,
        image = sym process::IMAGE, counts = const offset_of!(process::Image, watched), next = sym FREE
    };
    calloc => CALLOC, Effect::Alloc(Size::Product(0));
    realloc => REALLOC, Effect::Resize(Size::At(1));
    posix_memalign => POSIX_MEMALIGN, Effect::AllocInto;
    aligned_alloc => ALIGNED_ALLOC, Effect::Alloc(Size::At(1));
    memalign => MEMALIGN, Effect::Alloc(Size::At(1));
    valloc => VALLOC, Effect::Alloc(Size::At(0));
    pvalloc => PVALLOC, Effect::Alloc(Size::At(0));
    __libc_malloc => LIBC_MALLOC, Effect::Alloc(Size::At(0));
    __libc_calloc => LIBC_CALLOC, Effect::Alloc(Size::Product(0));
    __libc_realloc => LIBC_REALLOC, Effect::Resize(Size::At(1));
    __libc_free => LIBC_FREE, Effect::Free;
    __libc_memalign => LIBC_MEMALIGN, Effect::Alloc(Size::At(1));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: u64) -> c_int {
    // SAFETY: the program's own call.
    let status = unsafe { DLCLOSE.call([handle, 0, 0, 0, 0, 0]) };
    if process::is_recording() {
        modules::retire_unloaded();
    }
    status as c_int
}
