//! `memtrace view`: the viewer on a temporary local server.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use memtrace_analysis::{ReadMode, Trace};
use memtrace_client::{parse_folder, read_sources, say};

use super::input::{RegularFile, TraceArgument, TracePaths};
use super::listening::{ListenAddress, serve_until_signal};
use super::query::as_link;
use crate::http::{ProxyOptions, router};
use crate::node::Node;
use crate::settings::Settings;
use crate::storage::StorageLocation;
use crate::storage::catalogue::{IndexResult, TraceMetadata};

const PROJECT: &str = "local";

#[derive(Args)]
pub struct ViewOptions {
    #[command(flatten)]
    trace: TraceArgument,
    /// Compare it with this earlier file
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Show the source files under this folder
    #[arg(long, value_name = "DIR", value_parser = parse_folder)]
    sources: Option<PathBuf>,
    /// The address and port to listen on [default: a free port on loopback]
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", hide_default_value = true)]
    listen: String,
    /// Only print the link, without starting a browser
    #[arg(long)]
    no_open: bool,
}

pub async fn run(options: ViewOptions) -> Result<()> {
    if let Some(baseline) = &options.baseline {
        let are_files = as_link(baseline).is_none() && as_link(options.trace.paths().first()).is_none();
        ensure!(are_files, "--baseline is for two files; compare uploaded traces on their server's page");
    }
    if let Some(link) = as_link(options.trace.paths().first()) {
        show(link, options.no_open);
        return Ok(());
    }
    let address = ListenAddress::resolve(&options.listen).await?;
    ensure!(
        address.is_loopback(),
        "the viewer has no sign-in, so it stays on loopback; use `ssh -L`, or `memtrace serve`"
    );
    let listener = address.bind().await?;
    let data = tempfile::Builder::new().prefix("memtrace-view-").tempdir()?;
    let node = Node::open(&StorageLocation::folder(data.path()), Settings::default()).await?;

    // The server links to these files, so they must stay for as long as it runs.
    let trace = RegularFile::of(options.trace.paths(), data.path())?;
    let id = add_trace(&node, &trace, options.sources.as_deref()).await?;
    let baseline =
        options.baseline.as_ref().map(|path| RegularFile::of(TracePaths::one(path), data.path())).transpose()?;
    let page = match &baseline {
        Some(baseline) => format!("compare?before={}&after={id}", add_trace(&node, baseline, None).await?),
        None => format!("traces/{id}"),
    };

    let link = format!("http://{}/{page}", listener.local_addr()?);
    let announce = || {
        show(&link, options.no_open);
        say("serving the viewer until Ctrl-C");
    };
    let app = router(node.clone(), ProxyOptions::default(), true);
    serve_until_signal(listener, &node, app, Duration::ZERO, announce).await
}

/// Returns the trace's id. It is indexed here and not as a job, since only this command may use the binaries on this
/// machine.
async fn add_trace(node: &Node, file: &RegularFile<'_>, sources: Option<&Path>) -> Result<String> {
    let index = node.files.new_draft()?;
    let (trace, _) = file.read(|input, binaries| Trace::read(input, ReadMode::Index(index.path()), binaries))?;
    let metadata = TraceMetadata { project: PROJECT.into(), ..TraceMetadata::default() };
    let result = IndexResult { summary: trace.summary().clone(), functions: Default::default() };
    let id = node.traces.add_indexed(file.path(), metadata, index, result).await?;
    if let Some(root) = sources {
        for source in read_sources(root, trace.source_files(), trace.summary()) {
            node.catalogue.sources.add(&id, source).await?;
        }
    }
    Ok(id)
}

/// Prints the link, and opens it in a browser if there is a display.
fn show(link: &str, no_open: bool) {
    println!("{link}");
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    if has_display && !no_open {
        // If this fails, the user still has the printed link.
        let _ =
            Command::new("xdg-open").arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}
