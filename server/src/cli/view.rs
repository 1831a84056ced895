//! `memtrace view`: the viewer on a temporary local server.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use memtrace_analysis::{ReadMode, Trace};
use memtrace_client::{parse_folder, read_sources};
use tempfile::NamedTempFile;

use super::serve::{is_loopback, listen, resolve, run};
use super::source::{as_link, read_file};
use super::upload::copy_of_stream;
use crate::http::{ProxyOptions, router};
use crate::service::{Service, Settings, Storage};

#[derive(Args)]
pub struct ViewOptions {
    /// A file, - for standard input, or the link of an uploaded trace
    trace: PathBuf,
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

pub async fn view(options: ViewOptions) -> Result<()> {
    let has_link = options.baseline.iter().chain([&options.trace]).any(|argument| as_link(argument).is_some());
    ensure!(
        !has_link || options.baseline.is_none(),
        "--baseline is for two files; compare uploaded traces on their server's page"
    );
    if let Some(link) = as_link(&options.trace) {
        show(link, options.no_open);
        return Ok(());
    }
    let addresses = resolve(&options.listen).await?;
    ensure!(
        is_loopback(&addresses),
        "the viewer has no sign-in, so it stays on loopback; use `ssh -L`, or `memtrace serve`"
    );
    let listener = listen(&addresses).await?;
    let data = tempfile::Builder::new().prefix("memtrace-view-").tempdir()?;
    let service = Service::open(&Storage::folder(data.path()), Settings::default()).await?;
    let (id, _copy) = take_in(&service, &options.trace, options.sources.as_deref(), data.path()).await?;
    let (page, _other_copy) = match &options.baseline {
        Some(baseline) => take_in(&service, baseline, None, data.path())
            .await
            .map(|(before, copy)| (format!("compare?before={before}&after={id}"), copy))?,
        None => (format!("traces/{id}"), None),
    };
    let link = format!("http://{}/{page}", listener.local_addr()?);
    let announce = || {
        show(&link, options.no_open);
        eprintln!("memtrace: serving the viewer until Ctrl-C");
    };
    run(listener, Arc::clone(&service), router(service, ProxyOptions::default(), true), Duration::ZERO, announce).await
}

/// Returns the trace's id, and the copy that must be kept if it came as a stream.
async fn take_in(
    service: &Service,
    path: &Path,
    sources: Option<&Path>,
    folder: &Path,
) -> Result<(String, Option<NamedTempFile>)> {
    let copy = copy_of_stream(path, folder)?;
    let file = copy.as_ref().map_or(path, |copy| copy.path());
    // Indexed here instead of as a job, since only this command may use the binaries on this machine.
    let index = service.store.draft()?;
    let (trace, _) = read_file(file, |input, files| Trace::read(input, ReadMode::Index(index.path()), files))?;
    let id = service.adopt(file, index, trace.summary().clone()).await?;
    for source in sources.map(|root| read_sources(root, trace.source_files(), trace.summary())).unwrap_or_default() {
        service.catalogue.add_source(id.clone(), source).await?;
    }
    Ok((id, copy))
}

fn show(link: &str, no_open: bool) {
    println!("{link}");
    if !no_open && ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some()) {
        // The link is printed either way.
        let _ =
            Command::new("xdg-open").arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}
