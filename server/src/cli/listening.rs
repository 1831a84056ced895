//! Listening on an address, and serving there until a signal comes.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::http::serve_connections;
use crate::node::Node;

/// All that the value of `--listen` resolves to.
pub struct ListenAddress(Vec<SocketAddr>);

impl ListenAddress {
    pub async fn resolve(address: &str) -> Result<Self> {
        let found = tokio::net::lookup_host(address).await;
        Ok(Self(found.with_context(|| format!("cannot listen on {address}; write it as HOST:PORT"))?.collect()))
    }

    pub fn is_loopback(&self) -> bool {
        self.0.iter().all(|address| address.ip().is_loopback())
    }

    pub async fn bind(&self) -> Result<TcpListener> {
        let first = self.0.first().map(ToString::to_string).unwrap_or_default();
        let listener = TcpListener::bind(&self.0[..]).await;
        listener.with_context(|| format!("cannot listen on {first} (choose another HOST:PORT with --listen)"))
    }
}

pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    pub fn install() -> Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

/// Serves requests, and runs jobs and the upkeep. `announce` is called once a signal would be handled.
///
/// Stopping at any moment is safe: what was acknowledged is on disk, and jobs resume at the next start. Requests that
/// are running get `grace` to end, or until a second signal.
pub async fn serve_until_signal(
    listener: TcpListener,
    node: &Node,
    app: axum::Router,
    grace: Duration,
    announce: impl FnOnce(),
) -> Result<()> {
    let mut signals = StopSignals::install()?;
    let workers = node.start_workers();
    node.start_upkeep();
    announce();

    let stop = CancellationToken::new();
    let server = serve_connections(listener, app, stop.clone());
    let deadline = async {
        signals.next().await;
        tracing::info!("stopping");
        stop.cancel();
        let _ = tokio::time::timeout(grace, signals.next()).await;
    };
    tokio::select! {
        () = server => {}
        () = deadline => {}
    }
    workers.stop().await;
    Ok(())
}
