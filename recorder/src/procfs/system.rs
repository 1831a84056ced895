//! The kernel's settings under `/proc/sys`.

use std::fs;

pub fn host_name() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/hostname").ok().map(|name| name.trim().into())
}

/// A setting that is one number, such as `kernel/yama/ptrace_scope`.
pub fn setting(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().parse().ok()
}
