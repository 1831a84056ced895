//! The flags that make a query.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};
use clap::Args;
use memtrace_model::api::{Query, given};
use memtrace_model::suppressions::Suppressions;
use memtrace_model::units::parse_moment;

use super::source::query_of_link;

#[derive(Args)]
pub struct Narrowing {
    /// The start of the range, such as 1s
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The end of the range, such as 2.5s
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Only the processes with this id or name
    #[arg(long, value_name = "PID|NAME")]
    process: Option<String>,
    /// Only the threads with this id or name
    #[arg(long, value_name = "TID|NAME")]
    thread: Option<String>,
    /// Only the stacks through this function, such as Cache::put
    #[arg(long, value_name = "FUNCTION")]
    focus: Option<String>,
}

#[derive(Args)]
pub struct View {
    /// What to count, such as leaked_bytes or allocations [default: the trace's first, peak_bytes for a heap]
    #[arg(long)]
    metric: Option<String>,
    #[command(flatten)]
    narrowing: Narrowing,
    /// Hide allocator and standard library frames [default: for heap and waits, except in JSON and exports]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    fold: Option<bool>,
    /// Let this function's callers bear its cost; may be repeated
    #[arg(long, value_name = "FUNCTION")]
    hide: Vec<String>,
    /// Set aside the leaks that this file names, in LeakSanitizer's syntax
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,
}

impl Narrowing {
    /// What is not given as a flag is taken from a link's own parameters, so that a copied view gives the same figures.
    pub fn query(&self, trace: &Path) -> Result<Query> {
        let linked = query_of_link(trace)?;
        let query = Query {
            from: self.from.clone().or(linked.from),
            to: self.to.clone().or(linked.to),
            process: self.process.clone().or(linked.process),
            thread: self.thread.clone().or(linked.thread),
            focus: self.focus.clone().or(linked.focus),
            ..linked
        };
        // Before a long read, as far as it can be told without the trace.
        for moment in [&query.from, &query.to].into_iter().filter_map(given) {
            parse_moment(moment).map_err(Error::msg)?;
        }
        Ok(query)
    }
}

/// Without comments, since the lines may travel in a URL.
fn read_suppressions(path: &Path) -> Result<String> {
    let context = || format!("cannot use {}", path.display());
    let bytes = std::fs::read(path).with_context(context)?;
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    let text = text.trim_start_matches('\u{feff}');
    Suppressions::parse(text).map_err(Error::msg).with_context(context)?;
    Ok(text.lines().map(str::trim).filter(|line| line.starts_with("leak:")).collect::<Vec<_>>().join("\n"))
}

impl View {
    pub fn query(&self, trace: &Path) -> Result<Query> {
        let linked = self.narrowing.query(trace)?;
        Ok(Query {
            metric: self.metric.clone().or(linked.metric),
            fold: self.fold.or(linked.fold),
            hide: (!self.hide.is_empty()).then(|| self.hide.join("\n")).or(linked.hide),
            suppress: self.suppressions.as_deref().map(read_suppressions).transpose()?.or(linked.suppress),
            ..linked
        })
    }
}
