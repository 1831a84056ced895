//! `memtrace-record`: runs a program or attaches to one, drains what it reports into a file, and uploads that.

#[cfg(can_record)]
mod arch;
#[cfg(can_record)]
mod attach;
#[cfg(can_record)]
mod clock;
#[cfg(can_record)]
mod code;
#[cfg(can_record)]
mod conclusion;
#[cfg(can_record)]
mod doctor;
#[cfg(can_record)]
mod drain;
#[cfg(can_record)]
mod files;
#[cfg(can_record)]
mod flow;
#[cfg(can_record)]
mod labels;
#[cfg(can_record)]
mod library;
#[cfg(can_record)]
mod output;
#[cfg(can_record)]
mod perf;
#[cfg(can_record)]
mod procfs;
#[cfg(can_record)]
mod program;
#[cfg(can_record)]
mod record;
#[cfg(can_record)]
mod segment;
#[cfg(can_record)]
mod signals;
#[cfg(can_record)]
mod tracee;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, ValueEnum};
use memtrace_client::Destination;
use memtrace_model::units::{parse_size, parse_time};

/// The status for a failure of the recorder itself, as in `env`.
const FAILURE: u8 = 125;

/// Records every heap allocation, direct mapping and the RSS of a program and all that it starts, and on request its
/// CPU time, waits and calls.
///
/// The program keeps its input, output, signals and exit status. The recorder exits with 125 if it fails itself, 126
/// if the program cannot be run and 127 if it is not found.
#[derive(Parser)]
#[command(
    name = "memtrace-record",
    version,
    override_usage = "memtrace-record [OPTIONS] -- COMMAND [ARG...]\n       memtrace-record [OPTIONS] --pid PID"
)]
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
    /// Sample the CPU, this many times a second [default: 997]
    #[arg(long, value_name = "HZ", num_args = 0..=1, require_equals = true, default_missing_value = "997")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=20_000))]
    cpu: Option<u32>,
    /// Record how long each thread is blocked, and where
    #[arg(long)]
    waits: bool,
    /// Record one block for this many allocated bytes, such as 512KiB; heap figures become estimates
    #[arg(long, value_name = "BYTES", value_parser = parse_sample_bytes)]
    heap_sample: Option<u64>,
    /// Leave out the heap, mappings and RSS
    #[arg(long, conflicts_with_all = ["heap_sample", "check_stacks"])]
    no_heap: bool,
    /// Record every call and return
    #[arg(long, value_name = "HOW")]
    flow: Option<Flow>,
    /// With step, only the calls of this function; with pt, the moments up to the end of its first call
    #[arg(long, value_name = "NAME", requires = "flow")]
    flow_function: Option<String>,
    /// With step: let the program run freely after this many instructions [default: 5000000]
    #[arg(long, value_name = "COUNT", requires = "flow", value_parser = clap::value_parser!(u64).range(1..))]
    flow_limit: Option<u64>,
    /// With pt: the size of each CPU's buffer, which is how much a snapshot holds [default: 4MiB]
    #[arg(long, value_name = "SIZE", requires = "flow", value_parser = parse_size)]
    flow_buffer: Option<u64>,
    /// With pt: keep everything and not a snapshot; that is hundreds of MB a second for each busy core
    #[arg(long, requires = "flow", conflicts_with = "flow_function")]
    flow_stream: bool,
    /// Attach to a running process until Ctrl-C or a limit, and then leave it as it was
    #[arg(long, conflicts_with = "command", value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: Option<u32>,
    /// List what this machine lets you record, and how to permit the rest
    #[arg(long, conflicts_with_all = ["command", "pid"])]
    doctor: bool,
    /// Write the man page and shell completions
    #[arg(long, hide = true, value_name = "FOLDER")]
    manuals: Option<PathBuf>,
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
    #[arg(required_unless_present_any = ["pid", "doctor", "manuals"], trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Flow {
    /// With Intel Processor Trace: the last moments before the exit, a crash or Ctrl-C
    Pt,
    /// By single-stepping: on any CPU, at some 30,000 instructions a second, and without heap, CPU and waits
    Step,
}

fn parse_sample_bytes(text: &str) -> Result<u64, String> {
    match parse_size(text)? {
        bytes @ 1..=0x1_0000_0000 => Ok(bytes),
        _ => Err("choose between 1 byte and 4GiB, such as 512KiB".into()),
    }
}

fn main() -> ExitCode {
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
        say(&format!("{error:#}"));
        ExitCode::from(FAILURE)
    })
}

#[cfg(can_record)]
use record::run;

#[cfg(not(can_record))]
fn run(_: Options) -> anyhow::Result<ExitCode> {
    anyhow::bail!("recording needs x86-64 Linux with glibc, and this is {}", std::env::consts::ARCH)
}

/// Unlike `eprintln!`, survives a closed stderr.
fn say(message: &str) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("memtrace: {message}\n").as_bytes());
}
