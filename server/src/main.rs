//! `memtrace`: reports on traces, and serves them to a team.
//!
//! From the top, each layer imports only from those below it:
//!
//! - `cli` has the commands, and `http` the routes.
//! - `node` puts a server together.
//! - `jobs` indexes traces and rolls services up, and `upkeep` expires them by the limits in `retention`.
//! - `services` takes in the segments of continuous recordings, and reads their sums.
//! - `traces` and `symbols` keep the catalogue and the blobs in step, and `uploads` receives their files.
//! - `queries` runs the questions about traces and services within a memory budget.
//! - `storage` has the catalogue and the blobs.

#![forbid(unsafe_code)]

mod child_limits;
mod cli;
mod error;
mod http;
mod ids;
mod jobs;
mod node;
mod queries;
mod retention;
mod runtime;
mod services;
mod settings;
mod storage;
mod symbols;
#[cfg(test)]
mod test_app;
mod traces;
mod upkeep;
mod uploads;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;
use memtrace_client::say;
use memtrace_model::names::printable;

fn main() -> ExitCode {
    memtrace_client::use_built_in_name_lookup();
    let command = cli::Command::parse();
    let is_check = matches!(command, cli::Command::Check(_));
    match command.run() {
        Ok(status) => status,
        // A reader that has seen enough, as in `memtrace export | head`, is no failure. For `check` it must not be a
        // success, since that would mean that the trace has passed.
        Err(error) if !is_check && error::has_io_error(&error, ErrorKind::BrokenPipe) => ExitCode::SUCCESS,
        Err(error) => {
            say(&printable(&format!("{error:#}")));
            ExitCode::from(2)
        }
    }
}
