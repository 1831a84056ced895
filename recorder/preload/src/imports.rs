//! All that this library takes from the C library and the loader.
//!
//! It names no library as a dependency, and each import is weak and without a version. So one file loads under any
//! glibc and under musl, and also works in a static program, where none of these is there.

use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::AtomicPtr;

use libc::{clockid_t, dl_phdr_info, pthread_t, ucontext_t};
use memtrace_shm::MutexFunctions;

use crate::arch::elf::weak_address;
use crate::arch::tls::thread_pointer;

pub type Visitor = unsafe extern "C" fn(*mut dl_phdr_info, usize, *mut c_void) -> c_int;
pub type ForkHandler = Option<unsafe extern "C" fn()>;

/// Defines a function for each import, which gives `None` if the process lacks it.
macro_rules! imports {
    ($($(#[$doc:meta])* $getter:ident = $symbol:literal: $kind:ty;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $getter() -> Option<$kind> {
            // SAFETY: the address is 0, which is `None`, or that of the symbol, which has this type.
            unsafe { core::mem::transmute::<u64, Option<$kind>>(weak_address!($symbol)) }
        }
    )*};
}

imports! {
    /// libc defines it as a plain pointer, so there is nothing that an ordering could pair with.
    environ = "environ": &'static AtomicPtr<*const c_char>;
    getauxval = "getauxval": extern "C" fn(u64) -> u64;
    dl_iterate_phdr = "dl_iterate_phdr": unsafe extern "C" fn(Visitor, *mut c_void) -> c_int;
    makecontext = "makecontext": unsafe extern "C" fn(*mut ucontext_t, extern "C" fn(), c_int, ...);
    libc_pthread_self = "pthread_self": extern "C" fn() -> u64;
    pthread_getcpuclockid = "pthread_getcpuclockid": unsafe extern "C" fn(pthread_t, *mut clockid_t) -> c_int;

    glibc_debug_interface = "_r_debug": core::ptr::NonNull<c_void>;
    glibc_initial_stack = "__libc_stack_end": &'static u64;
    /// From glibc 2.32 on. It is cleared before a second thread starts.
    glibc_single_threaded = "__libc_single_threaded": core::ptr::NonNull<u8>;
    /// From glibc 2.35 on.
    glibc_find_object = "_dl_find_object": unsafe extern "C" fn(u64, *mut c_void) -> c_int;
    glibc_register_atfork = "__register_atfork": unsafe extern "C" fn(ForkHandler, ForkHandler, ForkHandler, u64);

    musl_debug_interface = "_dl_debug_addr": &'static u64;
    musl_atfork = "pthread_atfork": unsafe extern "C" fn(ForkHandler, ForkHandler, ForkHandler);
}

/// Without the function, this is the thread pointer, which is the same on x86-64 and no thread's descriptor elsewhere.
pub fn pthread_self() -> u64 {
    libc_pthread_self().map_or_else(thread_pointer, |function| function())
}

/// Before glibc 2.34, only a program that is linked with libpthread has these.
pub fn glibc_mutex_functions() -> Option<MutexFunctions> {
    /// # Safety
    /// `address` is 0 or that of a function of the type `F`.
    unsafe fn function<F>(address: u64) -> Option<F> {
        // SAFETY: passed on to the caller.
        (address != 0).then(|| unsafe { core::mem::transmute_copy(&address) })
    }
    glibc_initial_stack()?;
    // SAFETY: each field has the type of its symbol.
    unsafe {
        Some(MutexFunctions {
            init_attributes: function(weak_address!("pthread_mutexattr_init"))?,
            set_shared: function(weak_address!("pthread_mutexattr_setpshared"))?,
            set_robust: function(weak_address!("pthread_mutexattr_setrobust"))?,
            init: function(weak_address!("pthread_mutex_init"))?,
            try_lock: function(weak_address!("pthread_mutex_trylock"))?,
        })
    }
}

/// The id that the C library keeps for a thread. Only the id of the thread's CPU clock tells it.
///
/// # Safety
/// `thread` has not been joined.
pub unsafe fn tid_of(thread: libc::pthread_t) -> Option<u32> {
    const CLOCK_KIND_BITS: u32 = 3;
    let mut clock = 0;
    // SAFETY: it reads the thread's descriptor, and writes within `clock`.
    let status = unsafe { pthread_getcpuclockid()?(thread, &raw mut clock) };
    (status == 0).then_some(!(clock >> CLOCK_KIND_BITS) as u32)
}
