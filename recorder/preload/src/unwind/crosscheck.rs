//! `--check-stacks`: compares a stack with the one that libgcc's unwinder finds.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering;

use memtrace_shm::Control;

use super::trail::Trail;
use crate::startup;

// Linked statically, so that a recording without the check loads nothing more into the program.
#[cfg_attr(feature = "standalone", link(name = "gcc_eh", kind = "static", modifiers = "-bundle"))]
#[allow(improper_ctypes, reason = "libgcc only passes the state on")]
unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, &mut Comparison) -> c_int, state: &mut Comparison) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, was_interrupted: &mut c_int) -> u64;
}

struct Comparison<'a> {
    /// How many of our frames libgcc has yet to reach.
    left: usize,
    trail: &'a Trail,
    differs: bool,
}

impl Comparison<'_> {
    fn next_expected(&mut self) -> Option<u64> {
        let frames = self.trail.frames()[..self.left].iter().map(|frame| frame.return_address);
        let (index, address) = frames.enumerate().rfind(|(_, address)| !startup::get().own.contains(address))?;
        self.left = index;
        Some(address)
    }
}

extern "C" fn visit(context: *mut c_void, comparison: &mut Comparison) -> c_int {
    const CONTINUE: c_int = 0;
    const STOP: c_int = 5;
    let mut was_interrupted = 0;
    // SAFETY: libgcc passes its context.
    let address = unsafe { _Unwind_GetIPInfo(context, &mut was_interrupted) } + was_interrupted as u64;
    if startup::get().own.contains(&address) {
        return CONTINUE;
    }
    let expected = comparison.next_expected();
    comparison.differs = expected.map_or(comparison.trail.is_truncated && address != 0, |ours| ours != address);
    // Past a root that has no rule, libgcc would use the rule of whatever code precedes it.
    let is_done = expected.is_none() || (comparison.left == 0 && !comparison.trail.is_truncated);
    if is_done || comparison.differs { STOP } else { CONTINUE }
}

pub fn compare(trail: &Trail, control: &Control) {
    let mut comparison = Comparison { left: trail.frames().len(), trail, differs: false };
    // SAFETY: `visit` takes a `Comparison`.
    unsafe { _Unwind_Backtrace(visit, &mut comparison) };
    let differs = comparison.differs || comparison.next_expected().is_some();
    control.stacks_checked.fetch_add(1, Ordering::Relaxed);
    control.stacks_differing.fetch_add(differs.into(), Ordering::Relaxed);
}
