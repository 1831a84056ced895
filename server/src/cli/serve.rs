//! The two commands that start a server.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use memtrace_ingest::{Keep, Trace};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::source::{as_link, read_file};
use super::upload::copy_of_stream;
use crate::service::{Limits, Service};

#[derive(Args)]
pub struct ServeOptions {
    /// The folder for traces, symbols and the catalogue
    #[arg(long, value_name = "DIR", env = "MEMTRACE_DATA", default_value = "memtrace-data")]
    data: PathBuf,
    /// The address and port to listen on
    #[arg(long, value_name = "ADDRESS", env = "MEMTRACE_LISTEN", default_value = "127.0.0.1:7878")]
    listen: String,
    #[command(flatten)]
    limits: Limits,
}

#[derive(Args)]
pub struct ViewOptions {
    /// A file, - for standard input, or the link of an uploaded trace
    trace: PathBuf,
    /// The address and port to listen on [default: a free port on loopback]
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", hide_default_value = true)]
    listen: String,
    /// Only print the link, without starting a browser
    #[arg(long)]
    no_open: bool,
}

#[tokio::main]
pub async fn serve(options: ServeOptions) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let listener = listen(&options.listen).await?;
    let service = Service::open(&options.data, options.limits).await?;
    println!("memtrace: serving {} at http://{}", options.data.display(), listener.local_addr()?);
    run(listener, service).await
}

#[tokio::main]
pub async fn view(options: ViewOptions) -> Result<()> {
    if let Some(link) = as_link(&options.trace) {
        show(link, options.no_open);
        return Ok(());
    }
    let listener = listen(&options.listen).await?;
    let data = tempfile::Builder::new().prefix("memtrace-view-").tempdir()?;
    let service = Service::open(data.path(), Limits::default()).await?;
    let copy = copy_of_stream(&options.trace, data.path())?;
    let file = copy.as_ref().map_or(options.trace.as_path(), |copy| copy.path());
    // Indexed here instead of as a job, since only this command may use the binaries on this machine.
    let index = service.store.draft()?;
    let (trace, _) = read_file(file, |input, files| Trace::read(input, Keep::Index(index.path()), files))?;
    let id = service.adopt(file, index, trace.summary().clone()).await?;
    drop(trace);
    show(&format!("http://{}/traces/{id}", listener.local_addr()?), options.no_open);
    eprintln!("memtrace: serving the viewer until Ctrl-C");
    run(listener, service).await
}

fn show(link: &str, no_open: bool) {
    println!("{link}");
    if !no_open && ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some()) {
        // The link is printed either way.
        let _ =
            Command::new("xdg-open").arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}

async fn listen(address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {address} (choose another HOST:PORT with --listen)"))?;
    if !listener.local_addr()?.ip().is_loopback() {
        eprintln!(
            "memtrace: warning: there is no sign-in; anyone who can reach {address} can read, add and delete traces"
        );
    }
    Ok(listener)
}

/// Stopping at any moment is safe: what was acknowledged is on disk, and jobs resume at the next start.
async fn run(listener: TcpListener, service: Arc<Service>) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    service.start_workers();
    tokio::select! {
        served = axum::serve(listener, crate::http::router(service)) => Ok(served?),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}
