//! `memtrace check`: pass, fail with the culprit, or "cannot judge".
//!
//! Whatever would make a figure misleading is an error, and not a pass: an incomplete trace, a misspelt function, or a
//! metric that one side lacks.

mod baseline;
mod options;
mod run;
#[cfg(test)]
mod tests;
mod verdict;

use std::process::ExitCode;

use anyhow::{Context, Result};
use memtrace_analysis::ReadMode;

use super::output::print_lines;
use super::source::TraceSource;
use baseline::open_baseline;
use run::Run;
use verdict::{Verdict, judge};

pub use options::CheckOptions;

/// Prints nothing on standard output unless every limit can be judged.
pub fn run(options: &CheckOptions) -> Result<ExitCode> {
    let verdict = judge_all(options).context("cannot judge")?;
    print_lines(&verdict.lines)?;
    Ok(if verdict.passes { ExitCode::SUCCESS } else { ExitCode::from(1) })
}

fn judge_all(options: &CheckOptions) -> Result<Verdict> {
    let query = options.selection.query_for(&options.trace)?;
    let source = TraceSource::open(&options.trace, ReadMode::for_query(&query))?;
    let candidate = Run::new(source, &options.trace, "the trace", &query, options.allow_failed)?;
    let baseline = open_baseline(options, &candidate, &query)?;

    let mut all = Verdict { passes: true, lines: Vec::new() };
    if let Some(Run { name, summary, .. }) = &baseline {
        all.lines.push(format!("Baseline: {name}  {}", summary.command.as_deref().unwrap_or_default()));
    }
    for run in [&candidate].into_iter().chain(&baseline) {
        if let Some(cause) = run.summary.partial_run() {
            all.lines.push(format!("! {} covers only a part of the run: {}", run.name, cause.message));
        }
    }
    for limit in &options.max {
        let verdict = judge(limit, &candidate, baseline.as_ref(), &query);
        let verdict = verdict.with_context(|| format!("{}={}", limit.figure, limit.amount))?;
        all.passes &= verdict.passes;
        all.lines.extend(verdict.lines);
    }
    Ok(all)
}
