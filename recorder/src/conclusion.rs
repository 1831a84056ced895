//! What follows a recording: its summary, and the upload.

use std::path::{Path, PathBuf};

use anyhow::bail;
use memtrace_client::NamedModule;
use memtrace_model::names::{printable, shell_word};
use memtrace_model::units::{self, counted};

use crate::cli::Options;
use crate::console::say;
use crate::drain::{Outcome, Totals};
use crate::labels;

/// False if the file could not be written or sent.
pub fn conclude(options: &mut Options, outcome: &Outcome, path: &Path) -> bool {
    if !summarize(outcome, path) {
        return false;
    }
    if !options.upload {
        say(&format!("next: memtrace view {}", shell_word(&path.to_string_lossy())));
    }
    !options.upload || upload(options, outcome, path)
}

fn describe(totals: &Totals) -> String {
    let heap = match totals.sample_bytes {
        0 => format!("{} ({})", counted(totals.allocations, "allocation"), units::bytes(totals.allocated_bytes)),
        _ => format!("{} for estimates", counted(totals.allocations, "heap sample")),
    };
    let (samples, waits) =
        (totals.cpu_samples.map(|it| counted(it, "CPU sample")), totals.waits.map(|it| counted(it, "wait")));
    let packets = totals.packet_bytes.map(|bytes| format!("{} of control flow", units::bytes(bytes)));
    let flow = totals.steps.map(|steps| counted(steps, "instruction")).or(packets);
    let parts: Vec<_> = [totals.has_heap.then_some(heap), samples, waits, flow].into_iter().flatten().collect();
    if parts.is_empty() {
        return format!("nothing was recorded in {}", units::duration(totals.duration_ns));
    }
    format!(
        "{} by {} in {}{}",
        parts.join(", "),
        counted(totals.pids.len() as u64, "process"),
        units::duration(totals.duration_ns),
        totals.peak_rss.map(|bytes| format!(", peak RSS {}", units::bytes(bytes))).unwrap_or_default(),
    )
}

fn summarize(outcome: &Outcome, path: &Path) -> bool {
    let path = printable(&path.to_string_lossy());
    let file_bytes = match &outcome.file_bytes {
        Ok(bytes) => *bytes,
        Err(error) => {
            say(&format!("cannot write {path}: {error}. Recording stopped there, and the program was left to run on."));
            say("what was written opens as an incomplete trace; make room, or choose another file with -o");
            return false;
        }
    };
    say(&describe(&outcome.totals));
    for (message, is_data_missing) in &outcome.diagnostics {
        say(&format!(
            "{}{}",
            if *is_data_missing { "WARNING, the trace is incomplete: " } else { "" },
            printable(message)
        ));
    }
    say(&format!("wrote {path} ({})", units::bytes(file_bytes)));
    true
}

fn upload(options: &mut Options, outcome: &Outcome, path: &Path) -> bool {
    labels::fill_in(&mut options.destination.labels);
    let send = || {
        if !path.is_file() {
            bail!("{} is not a regular file", path.display());
        }
        let named = |(path, id): &(PathBuf, String)| NamedModule {
            files: memtrace_binaries::find(path, id).files,
            path: path.clone(),
            id: id.clone(),
            is_known_by_path: false,
        };
        let modules: Vec<_> =
            outcome.modules.iter().filter(|(path, id)| !id.is_empty() && path.is_absolute()).map(named).collect();
        options.destination.upload(path, &modules)
    };
    let result = send();
    match &result {
        Ok(link) => say(link),
        Err(error) => {
            say(&format!("the upload failed: {error:#}"));
            say(&format!("the trace is kept; retry with: {}", options.destination.command_for(path)));
        }
    }
    result.is_ok()
}
