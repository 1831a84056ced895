//! What the loader, the recorder and sanitizers call.

use core::ffi::{c_char, c_int};

use crate::{attach, events, init};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = init::initialize;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = report_exit;

extern "C" fn report_exit() {
    events::exiting();
}

/// # Safety
/// As for [`attach::attach`].
#[unsafe(no_mangle)]
unsafe extern "C" fn memtrace_attach(descriptor: c_int) {
    // SAFETY: passed on to the caller.
    unsafe { attach::attach(descriptor) }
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
