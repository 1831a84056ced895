//! The labels that an upload gets without being asked: the commit, the branch and the host.

use std::process::{Command, Stdio};

use crate::cli::Options;
use crate::procfs;

/// Adds those that are known and that the user has not given.
pub fn add_defaults(labels: &mut Vec<(String, String)>) {
    add_default(labels, "commit", commit);
    add_default(labels, "branch", branch);
    add_default(labels, "host", procfs::host_name);
}

fn add_default(labels: &mut Vec<(String, String)>, key: &str, find_value: fn() -> Option<String>) {
    if !labels.iter().any(|(given, _)| given == key) {
        labels.extend(find_value().map(|value| (key.into(), value)));
    }
}

/// Those of a continuous recording. A service's working folder says nothing of its build, so only the host is added.
pub fn of_instance(options: &Options) -> Vec<(String, String)> {
    let mut labels = options.destination.labels.clone();
    add_default(&mut labels, "host", procfs::host_name);
    labels
}

fn commit() -> Option<String> {
    first_variable(&["GITHUB_SHA", "CI_COMMIT_SHA"]).or_else(|| git(&["rev-parse", "HEAD"]))
}

/// CI checks out a detached commit, so there only its variables know the branch.
fn branch() -> Option<String> {
    first_variable(&["GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME"])
        .or_else(|| git(&["symbolic-ref", "--short", "HEAD"]))
}

fn first_variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}
