//! The labels that are filled in when known.

use std::process::{Command, Stdio};

pub fn fill_in(labels: &mut Vec<(String, String)>) {
    let sources: [(&str, &dyn Fn() -> Option<String>); 3] = [
        ("commit", &|| variable(&["GITHUB_SHA", "CI_COMMIT_SHA"]).or_else(|| git(&["rev-parse", "HEAD"]))),
        ("branch", &|| {
            // CI checks out a detached commit.
            variable(&["GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME"])
                .or_else(|| git(&["symbolic-ref", "--short", "HEAD"]))
        }),
        ("host", &crate::procfs::host_name),
    ];
    for (key, source) in sources {
        if !labels.iter().any(|(given, _)| given == key) {
            labels.extend(source().map(|value| (key.into(), value)));
        }
    }
}

fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}
