//! Why a job on a trace or a service has failed.

use memtrace_model::names::printable;
use memtrace_model::units;
use serde::{Deserialize, Serialize};

use crate::error::{RequestError, is_disk_full};
use crate::storage::catalogue::MAX_CRASHES;

/// Its message is what the trace shows if it fails for good.
#[derive(Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum JobError {
    /// The upload is at fault.
    #[error("{0}")]
    Unreadable(String),
    #[error("indexing needs over {} of memory; start the server with a larger --index-memory", units::bytes(*limit))]
    OutOfMemory { limit: u64 },
    /// A failed allocation aborts the indexer, but so would a fault such as a stack overflow.
    #[error(
        "indexing aborted, most likely because it needs over {} of memory; start the server with a larger \
         --index-memory, or see its log",
        units::bytes(*limit)
    )]
    Aborted { limit: u64 },
    #[error("indexing took over {}; start the server with a larger --index-time", units::duration(*limit_ns))]
    TimedOut { limit_ns: u64 },
    #[error("the server's disk was too full to index it; it is tried again once there is room")]
    DiskFull,
    #[error("indexing died of signal {signal} {MAX_CRASHES} times; is the server short of memory?")]
    Killed { signal: i32 },
    /// The database or the store is out of reach, which is no fault of the trace.
    #[error("{0}")]
    Unavailable(String),
    /// The child has ended without a word of its own, as after a panic.
    #[error("indexing failed: {0}")]
    Exited(String),
    #[error("indexing failed: {0}")]
    Other(String),
}

impl From<anyhow::Error> for JobError {
    fn from(error: anyhow::Error) -> Self {
        if let Some(memtrace_analysis::Error::Input(cause)) = error.downcast_ref() {
            Self::Unreadable(cause.clone())
        } else if let Some(RequestError::Unavailable(cause)) = error.downcast_ref() {
            Self::Unavailable(cause.clone())
        } else if is_disk_full(&error) {
            Self::DiskFull
        } else {
            Self::Other(printable(&format!("{error:#}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;

    use anyhow::anyhow;

    use super::*;

    #[test]
    fn an_error_is_classified_by_its_type_whatever_it_says() {
        let words = "No space left, out of memory";
        let classify = JobError::from;
        assert_eq!(
            classify(anyhow!(memtrace_analysis::Error::Input(words.into()))),
            JobError::Unreadable(words.into())
        );
        assert_eq!(classify(anyhow!(RequestError::Unavailable(words.into()))), JobError::Unavailable(words.into()));
        assert_eq!(classify(anyhow!(words)), JobError::Other(words.into()));
        assert_eq!(classify(anyhow!(std::io::Error::from(ErrorKind::QuotaExceeded))), JobError::DiskFull);
    }
}
