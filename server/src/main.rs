//! `memtrace`: reports on traces, and serves them to a team.

mod cli;
mod http;
mod service;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;
use memtrace_model::names::printable;

fn main() -> ExitCode {
    let command = cli::Command::parse();
    let is_gate = matches!(command, cli::Command::Check(_));
    let error = match command.run() {
        Ok(status) => return status,
        Err(error) => error,
    };
    let io_kind = |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref() {
        Some(memtrace_analysis::Error::Io(error)) => Some(error.kind()),
        _ => cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind),
    };
    // `memtrace export | head`
    if !is_gate && error.chain().any(|cause| io_kind(cause) == Some(ErrorKind::BrokenPipe)) {
        return ExitCode::SUCCESS;
    }
    eprintln!("memtrace: {}", printable(&format!("{error:#}")));
    ExitCode::from(2)
}
