//! The command line: one file for each command, and `input`, `joining`, `source`, `query`, `findings`, `holders`,
//! `listening` and `output` for their parts.

mod backup;
mod check;
mod diff;
mod export;
mod findings;
mod holders;
mod input;
mod joining;
mod listening;
mod output;
mod processes;
mod query;
mod report;
mod serve;
mod source;
mod symbols;
mod tokens;
mod upload;
mod view;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{CommandFactory, Parser};
use memtrace_client::Destination;

use crate::jobs::{indexer, service_child};
use crate::runtime::block_on;
use crate::storage::StorageLocation;

/// Shows where a program's memory and time went. Record a trace with `memtrace-record -- COMMAND`.
#[derive(Parser)]
#[command(name = "memtrace", version)]
pub enum Command {
    /// Run the server that traces are uploaded to
    Serve(Box<serve::ServeOptions>),
    /// Index traces for the servers that share a database and a store
    // It takes a server's options, so that one set serves both, but has no use for these.
    #[command(mut_arg("max_queue", |arg| arg.hide(true)), mut_arg("upkeep_interval", |arg| arg.hide(true)))]
    Worker(Box<serve::NodeOptions>),
    /// Open a trace in the viewer, on a temporary local server
    View(view::ViewOptions),
    /// Print one screen about a trace
    Report(report::ReportOptions),
    /// Show what changed between two traces, by function
    Diff(diff::DiffOptions),
    /// Fail with status 1 if a trace is over a limit or has an unwanted finding, and with 2 if that cannot be judged
    Check(check::CheckOptions),
    /// List a trace's processes and threads
    Processes(processes::ProcessesOptions),
    /// Write a trace in another tool's format
    Export(export::ExportOptions),
    /// Send traces, and the binaries that the server lacks, and print their links
    Upload {
        /// Files in any format that memtrace reads, or - for standard input; one process's heap dumps make one trace
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        destination: Destination,
    },
    /// Work with a server's binaries and debug files
    #[command(subcommand)]
    Symbols(symbols::SymbolsCommand),
    /// Manage who may use a server
    Token {
        #[command(subcommand)]
        command: tokens::TokenCommand,
        #[command(flatten)]
        storage: StorageLocation,
    },
    /// Copy a server's data to a new folder, also while it runs
    Backup {
        /// A new or empty folder
        to: PathBuf,
        #[command(flatten)]
        storage: StorageLocation,
    },
    /// Fill a new data folder, or database and store, from a backup
    Restore {
        /// The backup
        from: PathBuf,
        #[command(flatten)]
        storage: StorageLocation,
    },
    /// Copy a stopped server's data folder to an empty database and store, and verify the copy
    Move {
        /// The data folder, which is left as it is
        from: PathBuf,
        #[command(flatten)]
        storage: StorageLocation,
    },
    /// Point to memtrace-record
    #[command(hide = true, disable_help_flag = true)]
    Record {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<std::ffi::OsString>,
    },
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manuals { folder: PathBuf },
    /// Print the OpenAPI document
    #[command(hide = true)]
    Openapi,
    /// Index one upload for the server that started this process
    #[command(hide = true)]
    IndexJob(indexer::IndexerOptions),
    /// Do one step on a service for the server that started this process
    #[command(hide = true)]
    ServiceJob(service_child::ServiceChildOptions),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        let result = match self {
            Self::Serve(options) => block_on(serve::serve(*options)),
            Self::Worker(options) => block_on(serve::work(*options)),
            Self::View(options) => block_on(view::run(options)),
            Self::Report(options) => report::run(&options),
            Self::Diff(options) => diff::run(&options),
            Self::Check(options) => return check::run(&options),
            Self::Processes(options) => processes::run(&options),
            Self::Export(options) => export::run(&options),
            Self::Upload { files, destination } => upload::run(&files, &destination),
            Self::Symbols(command) => symbols::run(command),
            Self::Token { command, storage } => block_on(tokens::run(command, &storage)),
            Self::Backup { to, storage } => block_on(backup::back_up(&storage, &to)),
            Self::Restore { from, storage } => block_on(backup::restore(&from, &storage)),
            Self::Move { from, storage } => block_on(backup::move_folder(&from, &storage)),
            Self::Record { .. } => bail!("recording is a program of its own: memtrace-record -- COMMAND"),
            Self::Manuals { folder } => memtrace_client::write_manuals(Self::command(), &folder),
            Self::Openapi => output::print_json(&crate::http::openapi_document()),
            Self::IndexJob(options) => indexer::run(&options),
            Self::ServiceJob(options) => service_child::run(&options),
        };
        result.map(|()| ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_are_consistent() {
        Command::command().debug_assert();
    }
}
