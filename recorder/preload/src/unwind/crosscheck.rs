//! `--check-stacks`: compares a stack with the one that libgcc's unwinder finds.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;

use memtrace_shm::Control;

use super::cached_stack::CachedStack;
use super::cfi;
use crate::arch::frame::{Frame, is_in_stub};
use crate::{config, loader, plans, sys};

/// The stack that libgcc may take. On aarch64 it needs about 8 KiB.
const LIBGCC_STACK_BYTES: u64 = 12 << 10;
const URC_NO_REASON: c_int = 0;
const URC_END_OF_STACK: c_int = 5;

// Linked statically, so that a recording without the check loads nothing more into the program.
#[cfg_attr(feature = "standalone", link(name = "gcc_eh", kind = "static", modifiers = "-bundle"))]
#[allow(improper_ctypes, reason = "libgcc only passes the state on")]
unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, &mut Comparison) -> c_int,
        state: &mut Comparison,
    ) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, was_interrupted: &mut c_int) -> u64;
}

/// Takes the place of libgcc's own search, which needs a recent glibc and a loader. `bases` are those of the module's
/// text and data, which neither architecture uses, and of the function.
#[cfg(all(feature = "standalone", panic = "abort"))]
extern "C" fn find_entry(address: u64, bases: &mut [u64; 3]) -> u64 {
    // SAFETY: libgcc asks for code on the calling thread's stack.
    let module = unsafe { loader::find(address) };
    let [entry, function] = module.and_then(|module| cfi::find_entry(&module, address)).unwrap_or([0, 0]);
    *bases = [0, 0, function];
    entry
}

#[cfg(all(feature = "standalone", panic = "abort"))]
crate::arch::builtins::alias!("_Unwind_Find_FDE" => find_entry);

struct Comparison<'a> {
    /// Our frames that libgcc has yet to reach, outermost first.
    remaining: &'a [Frame],
    is_truncated: bool,
    differs: bool,
}

impl Comparison<'_> {
    /// Takes the innermost remaining return address that is not in this library.
    fn next_expected(&mut self) -> Option<u64> {
        let index = self.remaining.iter().rposition(|frame| !is_own_code(frame.return_address))?;
        let return_address = self.remaining[index].return_address;
        self.remaining = &self.remaining[..index];
        Some(return_address)
    }

    /// Compares libgcc's next return address with ours, and returns whether to go on.
    fn check(&mut self, return_address: u64) -> bool {
        let Some(expected) = self.next_expected() else {
            self.differs = self.is_truncated && return_address != 0;
            return false;
        };
        self.differs = expected != return_address;
        // libgcc ends at code without unwind tables.
        if !has_unwind_table(return_address) {
            self.remaining = &[];
            return false;
        }
        // Past a root that has no rule, libgcc would use the rule of whatever code precedes it.
        let is_at_root = self.remaining.is_empty() && !self.is_truncated;
        !self.differs && !is_at_root
    }
}

fn has_unwind_table(return_address: u64) -> bool {
    // SAFETY: the code is on the calling thread's stack.
    let module = unsafe { loader::find(return_address - 1) };
    let lacks_entry =
        |module| plans::has_generated_code(return_address) && cfi::find_entry(&module, return_address - 1).is_none();
    // SAFETY: it is in the module's code.
    let has_entry = |module| !lacks_entry(module) && !unsafe { is_in_stub(return_address - 1) };
    plans::inferred_rule(return_address).is_none() && module.is_some_and(has_entry)
}

fn is_own_code(address: u64) -> bool {
    config::get().own_range.contains(&address)
}

/// # Safety
/// `context` is the one that libgcc passes to its callback.
unsafe extern "C" fn visit_frame(context: *mut c_void, comparison: &mut Comparison) -> c_int {
    let mut was_interrupted = 0;
    // SAFETY: passed on to the caller.
    let address = unsafe { _Unwind_GetIPInfo(context, &mut was_interrupted) };
    let return_address = address + was_interrupted as u64;
    if is_own_code(return_address) || comparison.check(return_address) { URC_NO_REASON } else { URC_END_OF_STACK }
}

/// No guard page is smaller than the stride, so one of the probes meets any that is too near.
fn has_room_for_libgcc() -> bool {
    const STRIDE_BYTES: u64 = 4096;
    let local = 0u64;
    let sp = &raw const local as u64;
    (1..=LIBGCC_STACK_BYTES / STRIDE_BYTES).all(|step| sys::is_readable(sp - step * STRIDE_BYTES))
}

/// Compares `stack` with the calling thread's, and counts the outcome in `control`. It does nothing near a stack's end.
pub fn compare(stack: &CachedStack, control: &Control) {
    if !has_room_for_libgcc() {
        return;
    }
    let mut comparison = Comparison { remaining: stack.frames(), is_truncated: stack.is_truncated, differs: false };
    // SAFETY: libgcc calls `visit_frame` with its context and this `Comparison`.
    unsafe { _Unwind_Backtrace(visit_frame, &mut comparison) };
    let differs = comparison.differs || comparison.next_expected().is_some();
    control.stacks_checked.fetch_add(1, Relaxed);
    control.stacks_differing.fetch_add(differs.into(), Relaxed);
}
