//! Why a process cannot be attached to, and what would permit it.

use std::io;

use anyhow::{Result, anyhow, bail};

use crate::procfs::{self, status_field};

const CAP_SYS_PTRACE: u32 = 19;

pub fn may_trace_anything() -> bool {
    let mask = status_field(std::process::id(), "CapEff").and_then(|digits| u64::from_str_radix(&digits, 16).ok());
    mask.is_some_and(|mask| mask >> CAP_SYS_PTRACE & 1 != 0)
}

/// What Yama forbids this user, with the remedy.
pub fn yama_obstacle() -> Option<String> {
    match procfs::setting("kernel/yama/ptrace_scope")? {
        3.. => Some("kernel.yama.ptrace_scope is 3, which only a reboot undoes".into()),
        scope @ 1.. if !may_trace_anything() => Some(format!(
            "kernel.yama.ptrace_scope is {scope}; use sudo, or run `sudo sysctl kernel.yama.ptrace_scope=0`"
        )),
        _ => None,
    }
}

pub fn explain(pid: u32, error: &io::Error) -> anyhow::Error {
    let users = |pid| status_field(pid, "Uid");
    let cause = match status_field(pid, "TracerPid") {
        None => "it has ended".into(),
        Some(tracer) if tracer != "0" => format!("process {tracer} is tracing it; detach that first"),
        _ if users(pid) != users(std::process::id()) && !may_trace_anything() => {
            "it belongs to another user; use sudo".into()
        }
        _ => yama_obstacle().unwrap_or_else(|| {
            format!("ptrace is not permitted ({error}); use sudo, or start the container with `--cap-add SYS_PTRACE`")
        }),
    };
    anyhow!(cause)
}

/// Refuses a process that our calls would kill.
pub fn check_guards(pid: u32) -> Result<()> {
    if status_field(pid, "Seccomp").is_some_and(|mode| mode == "1") {
        bail!("it runs under strict seccomp");
    }
    if status_field(pid, "x86_Thread_features").is_some_and(|features| features.contains("shstk")) {
        bail!("it has a shadow stack");
    }
    Ok(())
}
