//! The command line. The doc comments of [`Options`] are the text of `--help` and of the manual page.

#![cfg_attr(not(can_record), allow(dead_code, reason = "other targets only parse the options and print manuals"))]

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use memtrace_client::Destination;
use memtrace_model::units::{parse_size, parse_time};

/// The exit status for a failure of the recorder itself, as in `env`.
pub const FAILURE: u8 = 125;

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
pub struct Options {
    /// The trace file [default: COMMAND.PID.mtrace]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Send the trace, and the binaries that the server lacks, and print its link
    #[arg(long)]
    pub upload: bool,
    #[command(flatten)]
    pub destination: Destination,
    /// Sample the CPU, this many times a second [default: 997]
    #[arg(long, value_name = "HZ", num_args = 0..=1, require_equals = true, default_missing_value = "997")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=20_000))]
    pub cpu: Option<u32>,
    /// Record how long each thread is blocked, and where
    #[arg(long)]
    pub waits: bool,
    /// Record one block for this many allocated bytes, such as 512KiB; heap figures become estimates
    #[arg(long, value_name = "BYTES", value_parser = parse_sample_bytes)]
    pub heap_sample: Option<u64>,
    /// Leave out the heap, mappings and RSS
    #[arg(long, conflicts_with_all = ["heap_sample", "check_stacks"])]
    pub no_heap: bool,
    /// Record every call and return
    #[arg(long, value_name = "HOW")]
    pub flow: Option<FlowMode>,
    /// With step, only the calls of this function; with pt, the moments up to the end of its first call
    #[arg(long, value_name = "NAME", requires = "flow")]
    pub flow_function: Option<String>,
    /// With step: let the program run freely after this many instructions [default: 5000000]
    #[arg(long, value_name = "COUNT", requires = "flow", value_parser = clap::value_parser!(u64).range(1..))]
    pub flow_limit: Option<u64>,
    /// With pt: the size of each CPU's buffer, which is how much a snapshot holds [default: 4MiB]
    #[arg(long, value_name = "SIZE", requires = "flow", value_parser = parse_size)]
    pub flow_buffer: Option<u64>,
    /// With pt: keep everything and not a snapshot; that is hundreds of MB a second for each busy core
    #[arg(long, requires = "flow", conflicts_with = "flow_function")]
    pub flow_stream: bool,
    /// Attach to a running process until Ctrl-C or a limit, and then leave it as it was
    #[arg(long, conflicts_with = "command", value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub pid: Option<u32>,
    /// List what this machine lets you record, and how to permit the rest
    #[arg(long, conflicts_with_all = ["command", "pid"])]
    pub doctor: bool,
    /// Write the man page and shell completions
    #[arg(long, hide = true, value_name = "FOLDER")]
    pub manuals: Option<PathBuf>,
    /// Close the trace after this time, such as 30s; the program runs on
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub duration: Option<u64>,
    /// Close the trace once it reaches this size, such as 2GB; the program runs on
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub max_size: Option<u64>,
    /// Compare every stack with the system unwinder's; slow, and meant for finding faults in memtrace
    #[arg(long)]
    pub check_stacks: bool,
    /// The program and its arguments
    #[arg(required_unless_present_any = ["pid", "doctor", "manuals"], trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum FlowMode {
    /// With Intel Processor Trace: the last moments before the exit, a crash or Ctrl-C
    Pt,
    /// By single-stepping: on any CPU, at some 30,000 instructions a second, and without heap, CPU and waits
    Step,
}

impl Options {
    /// Refuses the combinations of flags that clap's attributes cannot express.
    pub fn validate(&self) -> Result<()> {
        let uses_sampling = self.cpu.is_some() || self.waits;
        ensure!(
            uses_sampling || self.flow.is_some() || !self.no_heap,
            "--no-heap leaves nothing to record; add --cpu, --waits or --flow"
        );
        if self.is_stepped() {
            ensure!(
                !uses_sampling && self.heap_sample.is_none() && !self.check_stacks,
                "a stepped trace counts instructions and not time, so it has no heap, CPU samples or waits; record \
                 those apart"
            );
            ensure!(
                !self.flow_stream && self.flow_buffer.is_none(),
                "--flow-stream and --flow-buffer are for --flow pt"
            );
        } else {
            ensure!(self.flow_limit.is_none(), "--flow-limit is for --flow step");
        }
        Ok(())
    }

    pub fn is_stepped(&self) -> bool {
        self.flow == Some(FlowMode::Step)
    }

    pub fn records_heap(&self) -> bool {
        !self.no_heap && !self.is_stepped()
    }
}

fn parse_sample_bytes(text: &str) -> Result<u64, String> {
    match parse_size(text)? {
        bytes @ 1..=0x1_0000_0000 => Ok(bytes),
        _ => Err("choose between 1 byte and 4GiB, such as 512KiB".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn validate(flags: &str) -> Result<Options> {
        let options = Options::try_parse_from(format!("memtrace-record {flags} -- true").split_whitespace())?;
        options.validate()?;
        Ok(options)
    }

    #[test]
    fn contradictory_flags_are_refused() {
        for (flags, start_of_message) in [
            ("--no-heap", "--no-heap leaves nothing"),
            ("--flow step --cpu", "a stepped trace counts instructions"),
            ("--flow step --heap-sample 4KiB", "a stepped trace counts instructions"),
            ("--flow step --flow-stream", "--flow-stream and --flow-buffer"),
            ("--flow pt --flow-limit 5", "--flow-limit is for"),
        ] {
            let message = validate(flags).err().expect(flags).to_string();
            assert!(message.starts_with(start_of_message), "{flags}: {message}");
        }
    }

    #[test]
    fn the_heap_is_recorded_unless_it_is_left_out_or_the_program_is_stepped() {
        let records_heap = |flags| validate(flags).unwrap().records_heap();
        assert_eq!(["", "--flow pt", "--no-heap --waits", "--flow step"].map(records_heap), [true, true, false, false]);
    }
}
