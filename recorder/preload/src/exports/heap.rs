//! malloc and its relatives, and `dlclose`. glibc's `reallocarray` and `strdup` call these, and are seen here.

use core::ffi::c_int;
use core::mem::offset_of;

use memtrace_shm::effect::{Effect, Size};

use crate::arch::call_site::CallSite;
use crate::arch::stubs::stub;
use crate::hooks::{heap, next};
use crate::tls::ThreadLocals;
use crate::{init, sampling, session, unwind};

/// Exports `$name`, which takes this many arguments, forwards to `$next` and has this effect. Any further tokens are
/// a fast path for `stub!`.
macro_rules! export {
    ($name:ident($arguments:literal) => $next:path, $effect:expr $(, $($fast_path:tt)+)?) => {
        const _: () = {
            unsafe extern "C" fn handler(
                first: u64,
                second: u64,
                third: u64,
                _: u64,
                _: u64,
                _: u64,
                site: &CallSite,
            ) -> u64 {
                let next = init::ensure_initialized(&$next);
                // Arguments that the function does not take would only tie up registers.
                let [second, third] = if $arguments > 1 { [second, third] } else { [0, 0] };
                // SAFETY: the arguments are the program's, for the function of this name.
                unsafe { heap::forward(next, $effect, [first, second, third, 0, 0, 0], site) }
            }
            stub!(#[unsafe(no_mangle)] $name => handler $(, $($fast_path)+)?);
        };
    };
}

export!(malloc(1) => next::MALLOC, Effect::Alloc(Size::At(0)), fast_path malloc {
    enabled: sampling::FAST_PATH_ENABLED,
    countdown_offset: offset_of!(ThreadLocals, sample_countdown),
    next: next::MALLOC,
});
export!(free(1) => next::FREE, Effect::Free, fast_path free {
    enabled: sampling::FAST_PATH_ENABLED,
    hash_multiplier: sampling::HASH_MULTIPLIER,
    bucket_bits: sampling::BUCKET_BITS,
    bucket_counts: sampling::TRACKED_ADDRESSES,
    next: next::FREE,
});
export!(calloc(2) => next::CALLOC, Effect::Alloc(Size::Product(0)));
export!(realloc(2) => next::REALLOC, Effect::Resize(Size::At(1)));
export!(posix_memalign(3) => next::POSIX_MEMALIGN, Effect::AllocInto);
export!(aligned_alloc(2) => next::ALIGNED_ALLOC, Effect::Alloc(Size::At(1)));
export!(memalign(2) => next::MEMALIGN, Effect::Alloc(Size::At(1)));
export!(valloc(1) => next::VALLOC, Effect::Alloc(Size::At(0)));
export!(pvalloc(1) => next::PVALLOC, Effect::Alloc(Size::At(0)));
export!(__libc_malloc(1) => next::LIBC_MALLOC, Effect::Alloc(Size::At(0)));
export!(__libc_calloc(2) => next::LIBC_CALLOC, Effect::Alloc(Size::Product(0)));
export!(__libc_realloc(2) => next::LIBC_REALLOC, Effect::Resize(Size::At(1)));
export!(__libc_free(1) => next::LIBC_FREE, Effect::Free);
export!(__libc_memalign(2) => next::LIBC_MEMALIGN, Effect::Alloc(Size::At(1)));

#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: u64) -> c_int {
    // SAFETY: this is the program's own call.
    let status = unsafe { init::ensure_initialized(&next::DLCLOSE).call([handle]) };
    if session::is_recording() {
        unwind::forget_unloaded_modules();
    }
    status as c_int
}
