//! Why ptrace is refused, and what would permit it.

use std::io;

use anyhow::anyhow;
use rustix::thread::{CapabilitySet, capabilities};

use crate::procfs::{self, Status};

/// Whether the recorder may trace the processes of other users too.
pub fn can_trace_any_process() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_PTRACE))
}

/// The setting of the Yama security module. From 1 on it restricts attaching, and from 2 on also tracing one's
/// children.
pub fn yama_scope() -> Option<i64> {
    procfs::setting("kernel/yama/ptrace_scope")
}

/// Says why Yama forbids this user to attach, with the remedy, if it does.
pub fn yama_obstacle() -> Option<String> {
    match yama_scope()? {
        3.. => Some("kernel.yama.ptrace_scope is 3, which only a reboot undoes".into()),
        scope @ 1.. if !can_trace_any_process() => Some(format!(
            "kernel.yama.ptrace_scope is {scope}; use sudo, or run `sudo sysctl kernel.yama.ptrace_scope=0`"
        )),
        _ => None,
    }
}

/// Turns a failure to trace a process into its likeliest cause and remedy.
pub fn explain(pid: u32, error: &io::Error) -> anyhow::Error {
    let Some(status) = Status::of(pid) else { return anyhow!("it has ended") };
    if let Some(tracer) = status.tracer() {
        return anyhow!("process {tracer} is tracing it; detach that first");
    }
    let is_same_user = Status::of(std::process::id()).is_some_and(|own| own.field("Uid") == status.field("Uid"));
    if !is_same_user && !can_trace_any_process() {
        return anyhow!("it belongs to another user; use sudo");
    }
    anyhow!(yama_obstacle().unwrap_or_else(|| {
        format!("ptrace is not permitted ({error}); use sudo, or start the container with `--cap-add SYS_PTRACE`")
    }))
}
