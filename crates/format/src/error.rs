//! The error of every stage that decodes a chunk's content.

/// The data does not follow the specification although its checksum holds.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("a record is malformed")]
pub struct Malformed;
