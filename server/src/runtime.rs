//! The two crossings between blocking and asynchronous code.

use std::time::Duration;

use anyhow::Result;

/// Runs a command on a new runtime. At its end, a query or a download that still runs on a thread of its own is not
/// waited for.
pub fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    // The clients of S3 and PostgreSQL take their TLS from this provider.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but aws-lc doubles the time to install")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    runtime.shutdown_timeout(Duration::from_millis(200));
    result
}

/// Runs work that blocks on a thread where that holds up no request.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
