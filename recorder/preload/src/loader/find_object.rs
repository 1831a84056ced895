//! glibc's `_dl_find_object`, which finds the module at an address without a lock.

use core::ffi::c_int;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

type DlFindObject = unsafe extern "C" fn(u64, *mut FoundObject) -> c_int;

/// It is set before any other thread can be in this library, so relaxed ordering is enough.
static FUNCTION: AtomicU64 = AtomicU64::new(0);

/// glibc's `struct dl_find_object`. A module with gaps between its segments is reported one segment at a time.
#[repr(C)]
#[derive(Default)]
pub struct FoundObject {
    flags: u64,
    pub start: u64,
    pub end: u64,
    pub link_map: u64,
    /// The address of `.eh_frame_hdr`, or 0 if the module has none.
    pub eh_frame_header: u64,
    reserved: [u64; 7],
}

/// # Safety
/// `address` is that of `_dl_find_object`.
pub unsafe fn set_function(address: u64) {
    FUNCTION.store(address, Relaxed);
}

/// `None` for an address outside all modules, and before [`set_function`].
#[inline(always)]
pub fn find_object(address: u64) -> Option<FoundObject> {
    let mut found = FoundObject::default();
    // SAFETY: the value is 0 or `_dl_find_object`, which takes any address and is safe in signal handlers.
    let status = unsafe {
        let function = core::mem::transmute::<u64, Option<DlFindObject>>(FUNCTION.load(Relaxed))?;
        function(address, &mut found)
    };
    (status == 0).then_some(found)
}
