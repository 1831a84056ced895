//! The command line.

mod admin;
mod check;
mod diff;
mod export;
mod narrowing;
mod report;
mod serve;
mod source;
mod symbols;
mod upload;
mod view;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::builder::PossibleValuesParser;
use clap::{Args, CommandFactory, Parser};
use memtrace_analysis::ReadMode;
use memtrace_analysis::export::EXPORTERS;
use memtrace_client::Destination;
use memtrace_model::api::Query;

use crate::service::{Scope, Storage};
use narrowing::View;
use source::Source;

/// Shows where a program's memory and time went. Record a trace with `memtrace-record -- COMMAND`.
#[derive(Parser)]
#[command(name = "memtrace", version)]
pub enum Command {
    /// Run the server that traces are uploaded to
    Serve(Box<serve::ServeOptions>),
    /// Index traces for the servers that share a database and a store
    // It takes a server's options, so that one set serves both, but has no use for these.
    #[command(mut_arg("max_queue", |it| it.hide(true)), mut_arg("upkeep_interval", |it| it.hide(true)))]
    Worker(Box<serve::NodeOptions>),
    /// Open a trace in the viewer, on a temporary local server
    View(view::ViewOptions),
    /// Print one screen about a trace
    Report {
        #[command(flatten)]
        question: Question,
        /// Print the summary as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what changed between two traces, by function
    Diff(diff::DiffOptions),
    /// Fail with status 1 if a trace is over its limits, and with 2 if that cannot be judged
    Check(check::CheckOptions),
    /// List a trace's processes and threads
    Processes {
        /// A file, - for standard input, or the link of an uploaded trace
        trace: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Write a trace in another tool's format
    Export {
        #[command(flatten)]
        question: Question,
        /// Which format
        #[arg(long, value_parser = PossibleValuesParser::new(EXPORTERS.iter().map(|exporter| exporter.name)))]
        format: String,
        /// The file to write [default: standard output]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Send traces, and the binaries that the server lacks, and print their links
    Upload {
        /// Files in any format that memtrace reads, or - for standard input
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
        command: admin::TokenCommand,
        #[command(flatten)]
        storage: Storage,
    },
    /// Copy a server's data to a new folder, also while it runs
    Backup {
        /// A new or empty folder
        to: PathBuf,
        #[command(flatten)]
        storage: Storage,
    },
    /// Fill a new data folder, or database and store, from a backup
    Restore {
        /// The backup
        from: PathBuf,
        #[command(flatten)]
        storage: Storage,
    },
    /// Copy a stopped server's data folder to an empty database and store, and verify the copy
    Move {
        /// The data folder, which is left as it is
        from: PathBuf,
        #[command(flatten)]
        storage: Storage,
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
    IndexJob { trace: PathBuf, index: PathBuf },
}

#[derive(Args)]
pub struct Question {
    /// A file, - for standard input, or the link of an uploaded trace
    trace: PathBuf,
    #[command(flatten)]
    view: View,
}

impl Question {
    fn query(&self) -> Result<Query> {
        self.view.query(&self.trace)
    }
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

/// Does not wait for a query or a download that is still running on a thread of its own.
fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    // For S3 and PostgreSQL.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but aws-lc doubles the time to install")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    result
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        let done = match self {
            Self::Check(options) => return check::run(&options),
            Self::Diff(options) => diff::run(&options),
            Self::Serve(options) => block_on(serve::serve(*options)),
            Self::View(options) => block_on(view::view(options)),
            Self::Symbols(command) => symbols::run(command),
            Self::Worker(options) => block_on(serve::work(*options)),
            Self::Token { command, storage } => block_on(admin::token(command, &storage)),
            Self::Backup { to, storage } => block_on(admin::copy(&storage, &Storage::folder(&to), Scope::Essentials)),
            Self::Restore { from, storage } => {
                block_on(admin::copy(&Storage::folder(&from), &storage, Scope::Essentials))
            }
            Self::Move { storage, .. } if storage.is_local() => bail!("say where to, with --database and --store"),
            Self::Move { from, storage } => block_on(admin::copy(&Storage::folder(&from), &storage, Scope::Everything)),
            Self::Record { .. } => bail!("recording is a program of its own: memtrace-record -- COMMAND"),
            Self::Manuals { folder } => memtrace_client::write_manuals(Self::command(), &folder),
            Self::Openapi => print_json(&crate::http::openapi_document()),
            Self::Report { question, json } => {
                let query = question.query()?;
                let source = Source::open(&question.trace, ReadMode::for_query(&query))?;
                let summary = source.summary(&query)?;
                source::check_focus(&[(&source, &summary)], &query)?;
                if json { print_json(&summary) } else { report::print_summary(&source, summary, query) }
            }
            Self::Processes { trace, json } => {
                let source = Source::open(&trace, ReadMode::Totals)?;
                let (processes, is_estimated) = (source.processes()?, source.summary(&Query::default())?.estimated);
                if json { print_json(&processes) } else { report::print_processes(&processes, is_estimated) }
            }
            Self::Export { question, format, output } => {
                export::run(&question, memtrace_analysis::export::named(&format)?, output)
            }
            Self::Upload { files, destination } => upload::upload(&files, &destination),
            Self::IndexJob { trace, index } => crate::service::run_index_job(&trace, &index),
        };
        done.map(|()| ExitCode::SUCCESS)
    }
}
