//! `memtrace-record`: runs a program with the preload library, drains its rings into a file, and uploads that.

#[cfg(can_record)]
mod recording;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use memtrace_client::Destination;
use memtrace_model::units::{parse_size, parse_time};

/// The status for a failure of the recorder itself, as in `env`.
const FAILURE: u8 = 125;

/// Records every heap allocation, direct mapping and the RSS of a program and all that it starts.
///
/// The program keeps its input, output, signals and exit status. The recorder exits with 125 if it fails itself, 126
/// if the program cannot be run and 127 if it is not found.
#[derive(Parser)]
#[command(version, override_usage = "memtrace-record [OPTIONS] -- COMMAND [ARG...]")]
#[cfg_attr(not(can_record), allow(dead_code))]
struct Options {
    /// The trace file [default: COMMAND.PID.mtrace]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Send the trace, and the binaries that the server lacks, and print its link
    #[arg(long)]
    upload: bool,
    #[command(flatten)]
    destination: Destination,
    /// Close the trace after this time, such as 30s; the program runs on
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    duration: Option<u64>,
    /// Close the trace once it reaches this size, such as 2GB; the program runs on
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Compare every stack with the system unwinder's; slow, and meant for finding faults in memtrace
    #[arg(long)]
    check_stacks: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn main() -> ExitCode {
    let options = match Options::try_parse() {
        Ok(options) => options,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { FAILURE } else { 0 });
        }
    };
    run(options).unwrap_or_else(|error| {
        say(&format!("{error:#}"));
        ExitCode::from(FAILURE)
    })
}

#[cfg(can_record)]
use recording::run;

#[cfg(not(can_record))]
fn run(_: Options) -> anyhow::Result<ExitCode> {
    anyhow::bail!("recording needs x86-64 Linux with glibc, and this is {}", std::env::consts::ARCH)
}

/// Unlike `eprintln!`, survives a closed stderr.
fn say(message: &str) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("memtrace: {message}\n").as_bytes());
}
