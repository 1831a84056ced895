//! What the loader, the recorder and sanitizers call, and the ways to exit without destructors.

use core::ffi::{c_char, c_int};

use crate::arch::stubs::{clone_stub, entry_stub, exit_stub};
use crate::hooks::next::EXIT;
use crate::hooks::process_calls;
use crate::{attach, events, init};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = init::initialize;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: unsafe extern "C" fn() = destructor;

/// Each library calls this before its constructors, if anyone defines it. Before glibc 2.34, libpthread takes the place
/// of the first constructor, and other libraries could allocate before the patches are on.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    init::initialize();
}

entry_stub!(#[unsafe(no_mangle)] memtrace_start => init::start_static_program);
// For snapshots, since a static program need not have a `clone` of its own.
clone_stub!(
    #[unsafe(no_mangle)]
    memtrace_clone
);

exit_stub!(destructor => report_exit);
exit_stub!(#[unsafe(no_mangle)] _exit => exit_at_once);
exit_stub!(#[unsafe(no_mangle)] _Exit => exit_at_once);

extern "C" fn report_exit(_: u64, own_frames_end: u64) {
    events::exiting(own_frames_end);
}

extern "C" fn exit_at_once(status: u64, own_frames_end: u64) {
    let next = init::ensure_initialized(&EXIT);
    process_calls::before_exit(own_frames_end);
    // SAFETY: every C library defines the function, which takes any status and does not return.
    unsafe { next.call([status]) };
}

/// # Safety
/// As for [`attach::attach`].
#[unsafe(no_mangle)]
unsafe extern "C" fn memtrace_attach(descriptor: c_int) {
    // SAFETY: passed on to the caller.
    unsafe { attach::attach(descriptor) }
}

/// # Safety
/// As for [`attach::begin_recording`].
#[unsafe(no_mangle)]
unsafe extern "C" fn memtrace_begin(with_patches: c_int) {
    // SAFETY: passed on to the caller.
    unsafe { attach::begin_recording(with_patches != 0) }
}

#[unsafe(no_mangle)]
extern "C" fn memtrace_detach() {
    attach::detach();
}

/// AddressSanitizer refuses to start behind a preloaded library unless told that this is intended.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
