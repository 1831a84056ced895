//! The options of `memtrace check`.

use std::path::PathBuf;

use clap::Args;
use memtrace_client::DEFAULT_SERVER;
use memtrace_model::limit::Limit;

use crate::cli::query::SelectionFlags;

#[derive(Args)]
pub struct CheckOptions {
    /// A file, - for standard input, or the link of an uploaded trace
    pub(super) trace: PathBuf,
    /// A metric, peak_rss_bytes or duration_ns, and its limit: absolute as 1MB, or over the baseline as +1MB or +10%
    #[arg(long, required = true, value_name = "FIGURE=LIMIT", value_parser = Limit::parse)]
    pub(super) max: Vec<Limit>,
    /// A file, a link, or branch:NAME for the project's latest other trace with that branch label
    #[arg(long, value_name = "TRACE")]
    pub(super) baseline: Option<PathBuf>,
    /// Judge a run that failed or died of a signal too
    #[arg(long)]
    pub(super) allow_failed: bool,
    #[command(flatten)]
    pub(super) selection: SelectionFlags,
    /// Where to look for a branch's trace, unless TRACE is a link
    #[arg(long, value_name = "URL", env = "MEMTRACE_SERVER", default_value = DEFAULT_SERVER)]
    pub(super) server: String,
    /// The project of that trace [default: the linked trace's, the token's own, or default]
    #[arg(long, value_name = "NAME", env = "MEMTRACE_PROJECT")]
    pub(super) project: Option<String>,
    /// A further label that the branch's trace must have; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE")]
    pub(super) labels: Vec<String>,
}
