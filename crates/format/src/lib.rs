//! The two formats of a recording: the [`pool`] of rings that a traced program shares with the recorder, and the
//! `.mtrace` [`file`] that the recorder writes (specified in `docs/format.md`).

#![cfg_attr(not(any(test, feature = "file")), no_std)]

#[cfg(feature = "file")]
pub mod file;
pub mod pool;
