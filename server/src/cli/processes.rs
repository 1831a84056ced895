//! `memtrace processes`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use memtrace_analysis::ReadMode;
use memtrace_model::api::Query;
use memtrace_model::summary::{ProcessInfo, ThreadInfo};
use memtrace_model::units::{bytes, count, duration};

use super::output::{print_json, print_lines, truncate};
use super::source::TraceSource;

#[derive(Args)]
pub struct ProcessesOptions {
    /// A file, - for standard input, or the link of an uploaded trace
    trace: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Column {
    title: &'static str,
    /// The column is left out unless this holds for some thread.
    has_value: fn(&ThreadInfo) -> bool,
    cell: fn(&ThreadInfo) -> String,
}

const COLUMNS: [Column; 5] = [
    Column {
        title: "ALLOCATIONS",
        has_value: |thread| thread.allocations > 0,
        cell: |thread| count(thread.allocations),
    },
    Column { title: "BYTES", has_value: |thread| thread.allocations > 0, cell: |thread| bytes(thread.allocated_bytes) },
    Column { title: "SAMPLES", has_value: |thread| thread.samples > 0, cell: |thread| count(thread.samples) },
    Column {
        title: "CPU",
        has_value: |thread| thread.cpu_ns.is_some(),
        cell: |thread| duration(thread.cpu_ns.unwrap_or(0)),
    },
    Column {
        title: "BLOCKED",
        has_value: |thread| thread.wait_ns.is_some(),
        cell: |thread| duration(thread.wait_ns.unwrap_or(0)),
    },
];

pub fn run(options: &ProcessesOptions) -> Result<()> {
    let source = TraceSource::open(&options.trace, ReadMode::Totals)?;
    let processes = source.processes()?;
    if options.json {
        return print_json(&processes);
    }
    if processes.is_empty() {
        return print_lines(&["this trace does not tell processes and threads apart".into()]);
    }
    let mut lines = table(&processes);
    if source.summary(&Query::default())?.estimated {
        lines.push("! heap figures are estimates".into());
    }
    print_lines(&lines)
}

fn row(pid: &str, tid: &str, name: &str, cells: impl Iterator<Item = String>, command: &str) -> String {
    let cells: String = cells.map(|cell| format!(" {cell:>12}")).collect();
    format!("{pid:>8} {tid:>8}  {name:<18}{cells}  {command}")
}

/// One row for each thread. Only a process's first row names the process.
fn table(processes: &[ProcessInfo]) -> Vec<String> {
    let threads = processes.iter().flat_map(|process| &process.threads);
    let columns: Vec<_> = COLUMNS.into_iter().filter(|column| threads.clone().any(column.has_value)).collect();
    let mut lines = vec![row("PID", "TID", "NAME", columns.iter().map(|column| column.title.into()), "COMMAND")];
    for process in processes {
        for (index, thread) in process.threads.iter().enumerate() {
            let pid = if index == 0 { process.pid.to_string() } else { String::new() };
            let command = if index == 0 { truncate(&process.command, 100) } else { String::new() };
            let cells = columns.iter().map(|column| (column.cell)(thread));
            lines.push(row(&pid, &thread.tid.to_string(), &thread.name, cells, &command));
        }
    }
    lines
}
