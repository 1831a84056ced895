//! Which failures of a request may pass, and how long to wait before the next attempt.

use std::time::Duration;

use ureq::http::StatusCode;

/// Pauses double from the first, so these attempts take half a minute.
const MAX_ATTEMPTS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// How long an upload waits for a server that keeps asking it to come back later.
const MAX_QUEUEING: Duration = Duration::from_secs(30 * 60);
const MIN_PROXY_TIMEOUT: Duration = Duration::from_secs(20);

/// A failure that may pass if the request is made again.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RetryableError {
    #[error("{}; start one with `memtrace serve`, or name yours with --server", self.cause())]
    NoAnswer { url: String, error: ureq::Error },
    #[error("{message}")]
    Status { status: StatusCode, message: String, retry_after: Option<Duration> },
}

impl RetryableError {
    /// Whether an answer with this status is such a failure.
    pub fn is_retryable_status(status: StatusCode) -> bool {
        matches!(status.as_u16(), 408 | 409 | 429 | 502..=504)
    }

    /// How long the server asks to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::NoAnswer { .. } => None,
            Self::Status { retry_after, .. } => *retry_after,
        }
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Status { status: StatusCode::CONFLICT, .. })
    }

    /// Whether a proxy has, or may have, stopped waiting for a server that is still at work on the request. `waited` is
    /// how long the request took. Some proxies do not answer then, but close the connection.
    pub fn is_proxy_timeout(&self, waited: Duration) -> bool {
        match self {
            Self::NoAnswer { .. } => waited >= MIN_PROXY_TIMEOUT,
            Self::Status { status, .. } => *status == StatusCode::GATEWAY_TIMEOUT,
        }
    }

    /// The message without its remedy, which is of no use while the client is still trying by itself.
    pub fn cause(&self) -> String {
        match self {
            Self::NoAnswer { url, error } => format!("no answer from the server at {url} ({error})"),
            // The server writes its messages as "cause; remedy".
            Self::Status { message, .. } => message.split(';').next().unwrap_or_default().into(),
        }
    }
}

/// Counts the failures since an upload last made progress.
#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    /// The pause before the next attempt, or `None` to give up. `stalled` is the time since the last progress.
    pub fn next_pause(&mut self, retry_after: Option<Duration>, stalled: Duration) -> Option<Duration> {
        // A server that names a time is alive, so that does not count as a failure.
        if let Some(pause) = retry_after {
            return (stalled.saturating_add(pause) < MAX_QUEUEING).then(|| pause.max(FIRST_PAUSE));
        }
        self.failures += 1;
        (self.failures < MAX_ATTEMPTS).then(|| FIRST_PAUSE * (1 << (self.failures - 1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_until_the_attempts_run_out() {
        let mut backoff = Backoff::default();
        let pauses = std::iter::from_fn(|| backoff.next_pause(None, Duration::ZERO));
        let milliseconds: Vec<_> = pauses.map(|pause| pause.as_millis()).collect();
        assert_eq!(milliseconds, [250, 500, 1000, 2000, 4000, 8000, 16_000]);
    }

    #[test]
    fn a_connection_that_closes_late_is_taken_for_a_proxys_timeout() {
        let closed = RetryableError::NoAnswer { url: String::new(), error: ureq::Error::ConnectionFailed };
        assert!(closed.is_proxy_timeout(Duration::from_secs(60)));
        assert!(!closed.is_proxy_timeout(Duration::from_secs(1)));
    }

    #[test]
    fn a_busy_server_is_waited_for_up_to_half_an_hour() {
        let mut backoff = Backoff::default();
        let seconds = Duration::from_secs;
        for _ in 0..100 {
            assert_eq!(backoff.next_pause(Some(seconds(2)), seconds(1797)), Some(seconds(2)));
        }
        assert_eq!(backoff.next_pause(Some(seconds(2)), seconds(1798)), None);
        assert_eq!(backoff.next_pause(Some(Duration::MAX), seconds(1)), None);
        assert_eq!(backoff.next_pause(Some(Duration::ZERO), seconds(1)), Some(FIRST_PAUSE));
    }
}
