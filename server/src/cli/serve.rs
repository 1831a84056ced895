//! `memtrace serve` and `memtrace worker`, which run until a signal stops them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use memtrace_model::names::shell_word;

use super::listening::{ListenAddress, StopSignals, serve_until_signal};
use crate::http::{ProxyOptions, router};
use crate::node::Node;
use crate::settings::{Settings, parse_duration};
use crate::storage::StorageLocation;

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// What a server and a worker both take.
#[derive(Args)]
pub struct NodeOptions {
    #[command(flatten)]
    storage: StorageLocation,
    /// How the log on standard error is written
    #[arg(long, env = "MEMTRACE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    settings: Settings,
}

impl NodeOptions {
    /// Starts the log, and opens the storage.
    async fn open(&self) -> Result<Arc<Node>> {
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
        match self.log_format {
            LogFormat::Text => log.init(),
            LogFormat::Json => log.json().flatten_event(true).init(),
        }
        ensure!(self.settings.lease_time >= Duration::from_secs(1), "--lease-time is at least 1s");
        Node::open(&self.storage, self.settings.clone()).await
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
    #[arg(long, env = "MEMTRACE_SHUTDOWN_TIME", value_name = "TIME")]
    #[arg(value_parser = parse_duration, default_value = "20s")]
    shutdown_time: Duration,
    #[command(flatten)]
    proxy: ProxyOptions,
}

pub async fn work(options: NodeOptions) -> Result<()> {
    ensure!(
        options.storage.is_shared(),
        "a worker needs the --database and --store of its servers; a single server indexes by itself"
    );
    let node = options.open().await?;
    let mut signals = StopSignals::install()?;
    let workers = node.start_workers();
    println!("memtrace: indexing for {}", options.storage);
    signals.next().await;
    workers.stop().await;
    Ok(())
}

pub async fn serve(options: ServeOptions) -> Result<()> {
    let storage = &options.node.storage;
    let address = ListenAddress::resolve(&options.listen).await?;
    let has_workers = options.node.settings.jobs != Some(0) || storage.is_shared();
    ensure!(has_workers, "with --jobs 0 nothing would be indexed; workers need --database and --store");
    let node = options.node.open().await?;
    ensure!(
        address.is_loopback() || options.proxy.is_enabled() || !node.catalogue.tokens.list().await?.is_empty(),
        "others could reach {}, so it needs a token first: memtrace token create {} --role admin NAME",
        options.listen,
        catalogue_flag(storage),
    );
    let listener = address.bind().await?;
    let announcement = format!("memtrace: serving {storage} at http://{}", listener.local_addr()?);
    let app = router(node.clone(), options.proxy, address.is_loopback());
    serve_until_signal(listener, &node, app, options.shutdown_time, || println!("{announcement}")).await
}

/// The flag that leads another command to the same catalogue. A database's URL may hold a password, and is not shown.
fn catalogue_flag(storage: &StorageLocation) -> String {
    match storage.database {
        Some(_) => "--database URL".into(),
        None => format!("--data {}", shell_word(&storage.data.to_string_lossy())),
    }
}
