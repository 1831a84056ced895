//! What can go wrong in reading or querying a trace.

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file is empty, foreign, damaged or over a limit.
    #[error("{0}")]
    Input(String),
    /// The question does not fit the trace.
    #[error("{0}")]
    Query(String),
    #[error("the trace's index failed: {0}")]
    Index(#[from] rusqlite::Error),
    #[error("the trace's index is damaged or from another release; index the trace again")]
    StaleIndex,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<memtrace_format::Malformed> for Error {
    fn from(_: memtrace_format::Malformed) -> Self {
        Self::StaleIndex
    }
}
