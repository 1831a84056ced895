//! The commands that run until they are stopped: a server, and a worker.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use memtrace_model::names::shell_word;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::http::{ProxyOptions, router};
use crate::service::{Service, Settings, Storage, parse_duration};

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct NodeOptions {
    #[command(flatten)]
    storage: Storage,
    /// How the log on standard error is written
    #[arg(long, env = "MEMTRACE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    settings: Settings,
}

impl NodeOptions {
    async fn open(&self) -> Result<Arc<Service>> {
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
        match self.log_format {
            LogFormat::Text => log.init(),
            LogFormat::Json => log.json().flatten_event(true).init(),
        }
        ensure!(self.settings.lease_time >= Duration::from_secs(1), "--lease-time is at least 1s");
        Service::open(&self.storage, self.settings.clone()).await
    }
}

#[derive(Args)]
pub struct ServeOptions {
    /// The address and port to listen on
    #[arg(long, value_name = "ADDRESS", env = "MEMTRACE_LISTEN", default_value = "127.0.0.1:7878")]
    listen: String,
    #[command(flatten)]
    node: NodeOptions,
    /// How long running requests may take to end after SIGTERM
    #[arg(long, env = "MEMTRACE_SHUTDOWN_TIME", value_name = "TIME", value_parser = parse_duration, default_value = "20s")]
    shutdown_time: Duration,
    #[command(flatten)]
    proxy: ProxyOptions,
}

pub async fn work(options: NodeOptions) -> Result<()> {
    ensure!(
        options.storage.is_shared(),
        "a worker needs the --database and --store of its servers; a single server indexes by itself"
    );
    let (workers, mut signalled) = (options.open().await?.start_workers(), signals()?);
    println!("memtrace: indexing for {}", options.storage);
    signalled().await;
    workers.stop().await;
    Ok(())
}

pub async fn serve(options: ServeOptions) -> Result<()> {
    let (storage, addresses) = (&options.node.storage, resolve(&options.listen).await?);
    let has_workers = options.node.settings.jobs != Some(0) || storage.is_shared();
    ensure!(has_workers, "with --jobs 0 nothing would be indexed; workers need --database and --store");
    let service = options.node.open().await?;
    let is_on_loopback = is_loopback(&addresses);
    ensure!(
        is_on_loopback || options.proxy.proxy_secret.is_some() || !service.catalogue.tokens().await?.is_empty(),
        "others could reach {}, so it needs a token first: memtrace token create {} --role admin NAME",
        options.listen,
        if storage.database.is_some() {
            "--database URL".into()
        } else {
            format!("--data {}", shell_word(&storage.data.to_string_lossy()))
        },
    );
    let listener = listen(&addresses).await?;
    let announcement = format!("memtrace: serving {storage} at http://{}", listener.local_addr()?);
    let app = router(Arc::clone(&service), options.proxy, is_on_loopback);
    run(listener, service, app, options.shutdown_time, || println!("{announcement}")).await
}

pub async fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host(address)
        .await
        .with_context(|| format!("cannot listen on {address}; write it as HOST:PORT"))?
        .collect())
}

pub fn is_loopback(addresses: &[SocketAddr]) -> bool {
    addresses.iter().all(|address| address.ip().is_loopback())
}

pub async fn listen(addresses: &[SocketAddr]) -> Result<TcpListener> {
    let context = || {
        format!(
            "cannot listen on {} (choose another HOST:PORT with --listen)",
            addresses.first().map_or_else(String::new, ToString::to_string)
        )
    };
    TcpListener::bind(addresses).await.with_context(context)
}

/// Each call of the result waits for SIGINT or SIGTERM.
fn signals() -> Result<impl AsyncFnMut()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} })
}

/// Stopping at any moment is safe: what was acknowledged is on disk, and jobs resume at the next start. Requests that
/// are running get some time, or until a second signal.
pub async fn run(
    listener: TcpListener,
    service: Arc<Service>,
    app: axum::Router,
    grace: Duration,
    announce: impl FnOnce(),
) -> Result<()> {
    let (mut signalled, (stop, stopped)) = (signals()?, tokio::sync::oneshot::channel());
    let workers = service.start_workers();
    tokio::spawn(service.keep_up());
    announce();
    let stopping = async {
        signalled().await;
        tracing::info!("stopping");
        let _ = (stop.send(()), tokio::time::timeout(grace, signalled()).await);
    };
    tokio::select! {
        served = axum::serve(listener, app).with_graceful_shutdown(async { _ = stopped.await }) => served?,
        () = stopping => {}
    }
    workers.stop().await;
    Ok(())
}
