//! The failures that callers act on. They travel inside `anyhow::Error`, and are told apart by their types.

use std::error::Error;
use std::io::ErrorKind;

use anyhow::{Result, ensure};

/// A request that cannot be met, through no fault of this program.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("there is no trace {0:?}; it may have been deleted")]
    NoSuchTrace(String),
    /// The limits of retention leave no room for an upload.
    #[error("{0}")]
    NoRoom(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    /// It may work later, or after another request.
    #[error("{0}")]
    Conflict(String),
    /// An uploaded file is not what it should be.
    #[error("{0}")]
    Unprocessable(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0} traces are waiting to be indexed, which is the server's --max-queue; try again shortly")]
    QueueFull(u64),
    /// The database or the store is out of reach.
    #[error("{0}")]
    Unavailable(String),
}

/// Checks the name of a token or a project. `kind` says which, for the message.
pub fn check_name(kind: &str, name: &str) -> Result<()> {
    let is_valid = (1..=200).contains(&name.chars().count()) && !name.contains(char::is_control);
    ensure!(is_valid, RequestError::Invalid(format!("a {kind}'s name is 1 to 200 printable characters")));
    Ok(())
}

/// Whether an I/O error of this kind is among the causes.
pub fn has_io_error(error: &anyhow::Error, kind: ErrorKind) -> bool {
    let kind_of = |cause: &(dyn Error + 'static)| match cause.downcast_ref() {
        // That variant is transparent, so the chain of causes skips what it holds.
        Some(memtrace_analysis::Error::Io(error)) => Some(error.kind()),
        _ => cause.downcast_ref().map(std::io::Error::kind),
    };
    error.chain().any(|cause| kind_of(cause) == Some(kind))
}

fn has_sqlite_error(error: &anyhow::Error, code: rusqlite::ErrorCode) -> bool {
    error.chain().any(|cause| cause.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) == Some(code))
}

pub fn is_disk_full(error: &anyhow::Error) -> bool {
    has_io_error(error, ErrorKind::StorageFull)
        || has_io_error(error, ErrorKind::QuotaExceeded)
        || has_sqlite_error(error, rusqlite::ErrorCode::DiskFull)
}

pub fn is_out_of_memory(error: &anyhow::Error) -> bool {
    has_io_error(error, ErrorKind::OutOfMemory) || has_sqlite_error(error, rusqlite::ErrorCode::OutOfMemory)
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use rusqlite::ffi;

    use super::*;

    fn sqlite_error(code: i32) -> memtrace_analysis::Error {
        rusqlite::Error::SqliteFailure(ffi::Error::new(code), None).into()
    }

    #[test]
    fn a_full_disk_is_known_by_its_type_at_any_depth() {
        let full = || std::io::Error::from(ErrorKind::StorageFull);
        assert!(is_disk_full(&anyhow!(full()).context("writing")));
        assert!(is_disk_full(&memtrace_analysis::Error::Io(full()).into()));
        assert!(is_disk_full(&object_store::Error::Generic { store: "local", source: full().into() }.into()));
        assert!(is_disk_full(&sqlite_error(ffi::SQLITE_FULL).into()));
        assert!(!is_disk_full(&anyhow!("line 1 (\"No space left on device\") is damaged")));
    }

    #[test]
    fn a_lack_of_memory_is_known_by_its_type() {
        assert!(is_out_of_memory(&sqlite_error(ffi::SQLITE_NOMEM).into()));
        assert!(!is_out_of_memory(&sqlite_error(ffi::SQLITE_FULL).into()));
        assert!(!is_out_of_memory(&anyhow!("out of memory")));
    }
}
