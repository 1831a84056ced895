//! `memtrace-record`: runs a program or attaches to one, drains what it reports into a file, and uploads that.
//!
//! `run` chooses between `launch` and `attach`, and both start a `recording`. There a drain reads the `sources`, which
//! keep one table of `processes` and write one `trace`, and takes the `snapshots` that are due. It also answers the
//! processes' `requests`, among them those for the `plans` that patch their allocators. `python` merges an interpreter's
//! frames into the stacks. The `output` is a file, for which `report` prints the summary and does the upload, or the `segments` of a
//! continuous recording.

mod cli;
mod console;
mod named_function;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use cli::{FAILURE, Options};

// The build script sets `can_record` for the targets that have a preload library. On the others the program still
// prints its help and writes its manuals, so that the workspace builds everywhere.
cfg_if::cfg_if! {
    if #[cfg(can_record)] {
        mod arch;
        mod attach;
        mod clock;
        mod cores;
        mod doctor;
        mod injection;
        mod launch;
        mod module_cache;
        mod module_names;
        mod os;
        mod output;
        mod perf;
        mod plans;
        mod preload;
        mod processes;
        mod procfs;
        mod python;
        mod recording;
        mod report;
        mod requests;
        mod run;
        mod segments;
        mod snapshots;
        mod sources;
        mod trace;
        mod tracee;
        #[cfg(test)]
        mod tests;

        use run::run;
    } else {
        fn run(_: Options) -> anyhow::Result<ExitCode> {
            anyhow::bail!("recording needs a build for x86_64-unknown-linux-gnu or aarch64-unknown-linux-gnu")
        }
    }
}

fn main() -> ExitCode {
    memtrace_client::use_built_in_name_lookup();
    let options = match Options::try_parse() {
        Ok(options) => options,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { FAILURE } else { 0 });
        }
    };
    let result = match &options.manuals {
        Some(folder) => memtrace_client::write_manuals(Options::command(), folder).map(|()| ExitCode::SUCCESS),
        None => run(options),
    };
    result.unwrap_or_else(|error| {
        console::say(&format!("{error:#}"));
        ExitCode::from(FAILURE)
    })
}
