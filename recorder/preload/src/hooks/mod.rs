//! The functions that this library stands in for.
//!
//! Names that every glibc has are exported. The rest (`mallocx`, `mi_malloc`, `operator new`) are redirected at
//! start-up where they exist: programs test for them by weak reference, and would take an export for the allocator.

mod allocators;
mod environment;
mod exec;
mod heap;
mod late;
mod mappings;
mod names;
mod reports;

use core::sync::atomic::{AtomicU64, Ordering};

use crate::loader::{Library, Name};
use crate::startup;

pub use allocators::{is_allocator, redirect, report_unredirected};
pub use late::{install, remove};

/// The integer arguments of a C call. Forwarding all six suits any function that is hooked here.
type Arguments = [u64; 6];

/// The definition that a name would have without this library.
#[repr(C)]
pub struct Next {
    address: AtomicU64,
    name: Name,
}

impl Next {
    const fn new(name: &'static str) -> Self {
        Self { name: Name::new(name), address: AtomicU64::new(0) }
    }

    /// C++ exceptions and thread cancellation may unwind through the caller, so it must hold nothing to clean up.
    ///
    /// # Safety
    /// The arguments suit the function.
    #[inline(always)]
    unsafe fn call(&self, [a, b, c, d, e, f]: Arguments) -> u64 {
        if self.address.load(Ordering::Relaxed) == 0 {
            startup::initialize();
        }
        let address = self.address.load(Ordering::Relaxed);
        // SAFETY: passed on to the caller; glibc defines every name that is called before it is resolved.
        unsafe {
            core::mem::transmute::<u64, unsafe extern "C" fn(u64, u64, u64, u64, u64, u64) -> u64>(address)(
                a, b, c, d, e, f,
            )
        }
    }
}

/// Declares the next definitions of exported names, and `ALL` of them for [`resolve`].
macro_rules! next_definitions {
    ($($constant:ident = $name:literal),* $(,)?) => {
        $(pub(super) static $constant: super::Next = super::Next::new($name);)*
        pub(super) static ALL: &[&super::Next] = &[$(&$constant),*];
    };
}
use next_definitions;

/// A function that calls `$handler` with its own six arguments, a [`CallSite`](crate::unwind::CallSite) and `r11`.
/// It is assembly because Rust cannot name its caller's registers.
macro_rules! stub {
    ($(#[$attribute:meta])* $name:ident => $handler:path) => {
        stub!($(#[$attribute])* $name => $handler, [], );
    };
    // The shortcut runs first, and jumps to the label 2 to go on.
    ($(#[$attribute:meta])* $name:ident => $handler:path, [$($shortcut:literal),*], $($operands:tt)*) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                $($shortcut,)*
                "2: push rbp",
                ".cfi_def_cfa_offset 16",
                ".cfi_offset rbp, -16",
                "mov rbp, rsp",
                ".cfi_def_cfa_register rbp",
                "push r11",
                "push rbp",
                "call {handler}",
                "leave",
                ".cfi_def_cfa rsp, 8",
                "ret",
                ".cfi_endproc",
                handler = sym $handler,
                $($operands)*
            )
        }
    };
}
use stub;

pub fn resolve(others: impl Iterator<Item = Library>) {
    for table in others.filter_map(Library::symbols) {
        for next in [heap::ALL, mappings::ALL, exec::ALL, names::ALL].into_iter().flatten() {
            if next.address.load(Ordering::Relaxed) == 0 {
                next.address.store(table.function(next.name).unwrap_or(0), Ordering::Relaxed);
            }
        }
    }
}

/// AddressSanitizer refuses to start behind a preloaded library unless told that this is intended.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const core::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}
