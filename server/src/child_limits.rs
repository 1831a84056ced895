//! The start and the limits of a child process that reads an upload.

use std::path::Path;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use tokio::process::Command;

/// Runs one of this program's hidden commands on some files. The child gets no environment, which may hold credentials,
/// and is killed when its handle is dropped.
pub fn child_command(words: &[&str], paths: &[&Path], max_memory: u64) -> Command {
    // By this name it is still the running release after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("memtrace").args(words).args(paths).arg(format!("--max-memory={max_memory}"));
    command.env_clear().kill_on_drop(true);
    command
}

/// This process then ends with the server, leaves no core, and has limited memory.
pub fn limit_child(max_memory: u64) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // The limit on data leaves mapped symbol files out. A lower limit that is set already stays.
    for (resource, limit) in [(Resource::Core, 0), (Resource::Data, max_memory)] {
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    Ok(())
}
