//! Tells which processes and threads a stop or an injected call would harm.

use anyhow::{Result, ensure};

use super::idle_threads::is_idle;
use crate::arch::registers::{Registers, has_shadow_stack};
use crate::os::system_calls;
use crate::procfs::{self, Mapping, Status};
use crate::tracee::Tracee;

const MIN_FREE_STACK_BYTES: u64 = 48 << 10;

/// Refuses a process that an injected call would kill.
pub fn check_survives_injection(pid: u32) -> Result<()> {
    let Some(status) = Status::of(pid) else { return Ok(()) };
    ensure!(status.field("Seccomp") != Some("1"), "it runs under strict seccomp");
    ensure!(!has_shadow_stack(pid), "it has a shadow stack");
    Ok(())
}

/// A filter that the recorder has too permits `clone`, or the recorder could have started nothing. Any other may kill.
pub fn check_may_call(thread: &Tracee) -> Result<()> {
    let filters_of = |id| {
        Status::of(id).map(|status| ["Seccomp", "Seccomp_filters"].map(|name| status.field(name).map(String::from)))
    };
    let has_own_filter = filters_of(thread.tid()) != filters_of(std::process::id())
        && Status::of(thread.tid()).is_some_and(|status| status.field("Seccomp") != Some("0"));
    ensure!(
        !has_own_filter || thread.suspend_seccomp().is_ok(),
        "it has a seccomp filter that may forbid the recorder's system calls; run the recorder as root"
    );
    check_survives_injection(thread.tid())
}

/// Whether the thread is blocked in a system call that a stop would cut short.
pub fn is_harmed_by_stop(pid: u32, tid: u32) -> bool {
    procfs::blocked_thread(pid, tid).is_some_and(|thread| {
        system_calls::is_harmed_by_stop(thread.system_call)
            || (system_calls::awaits_whole_message(thread.system_call, thread.arguments) && !is_idle(tid))
    })
}

/// A coroutine's stack may be tiny, so only a thread's own stack will do. That is recognised by the thread's descriptor
/// on top of it. The first thread's stack grows on demand.
pub fn has_room_on_stack(mappings: &[Mapping], registers: &Registers) -> bool {
    let (sp, descriptor) = (registers.sp(), registers.thread_pointer());
    let Some(stack) = mappings.iter().find(|mapping| mapping.range.contains(&sp)) else { return false };
    let is_own_stack = stack.range.contains(&descriptor) && sp < descriptor;
    stack.is_main_stack() || (is_own_stack && sp - stack.range.start > MIN_FREE_STACK_BYTES)
}
