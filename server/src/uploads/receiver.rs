//! Writes the bodies of requests to drafts, within the limits on size and free space.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::{Stream, StreamExt};
use memtrace_binaries::sha256_of;
use memtrace_model::units;
use tempfile::NamedTempFile;
use tokio_util::bytes::Bytes;

use crate::error::RequestError;
use crate::runtime::blocking;
use crate::storage::FileStore;

const WRITE_BYTES: usize = 256 << 10;

/// A request's bytes as they come. Its connection ends it with an error if the sender stalls.
pub trait Body: Stream<Item = Result<Bytes, Self::Error>> + Unpin {
    type Error: Display;
}

impl<E: Display, S: Stream<Item = Result<Bytes, E>> + Unpin> Body for S {
    type Error = E;
}

/// A whole upload.
pub struct ReceivedFile {
    pub draft: NamedTempFile,
    pub sha256: String,
}

impl ReceivedFile {
    pub async fn hash(draft: NamedTempFile) -> Result<Self> {
        blocking(move || Ok(Self { sha256: sha256_of(draft.reopen()?)?, draft })).await
    }
}

/// When to end a chunk although the body goes on.
#[derive(Clone, Copy)]
pub(super) struct ChunkLimits {
    pub max_bytes: u64,
    pub max_pause: Duration,
    /// Counted from the chunk's first bytes.
    pub max_age: Duration,
}

/// Consecutive bytes of a body.
pub(super) struct Chunk {
    pub draft: NamedTempFile,
    pub length: u64,
    /// `None` if the body goes on. Otherwise, whether it came to its proper end.
    pub end: Option<Result<(), RequestError>>,
}

fn broken_off(cause: impl Display) -> RequestError {
    RequestError::Invalid(format!("the upload broke off ({cause}); send it again"))
}

pub struct Receiver {
    files: Arc<FileStore>,
    max_upload: u64,
    min_free: u64,
}

impl Receiver {
    pub fn new(files: Arc<FileStore>, max_upload: u64, min_free: u64) -> Self {
        Self { files, max_upload, min_free }
    }

    /// Checks that a file of `size` bytes is allowed, and that the disk has room for the `unwritten` ones among them.
    pub fn check_room(&self, size: u64, unwritten: u64) -> Result<()> {
        if size > self.max_upload {
            let limit = units::bytes(self.max_upload);
            let message = format!("uploads are limited to {limit}; start the server with a larger --max-upload");
            bail!(RequestError::TooLarge(message));
        }
        if self.files.free_bytes()? < unwritten.saturating_add(self.min_free) {
            bail!(std::io::Error::from(ErrorKind::StorageFull));
        }
        Ok(())
    }

    /// The size of the largest file that would be taken now.
    pub fn max_file_bytes(&self) -> Result<u64> {
        Ok(self.files.free_bytes()?.saturating_sub(self.min_free).min(self.max_upload))
    }

    pub fn new_draft(&self) -> Result<NamedTempFile> {
        self.files.new_draft()
    }

    /// Receives a body that is a whole file.
    pub async fn receive(&self, mut body: impl Body) -> Result<ReceivedFile> {
        let unlimited = ChunkLimits { max_bytes: u64::MAX, max_pause: Duration::MAX, max_age: Duration::MAX };
        let chunk = self.receive_chunk(&mut body, 0, unlimited).await?;
        chunk.end.transpose()?;
        ReceivedFile::hash(chunk.draft).await
    }

    /// Receives the next bytes of a body, which belong at `offset` of their file. The chunk holds all that has come,
    /// even if the connection was then cut.
    pub(super) async fn receive_chunk(&self, body: &mut impl Body, offset: u64, limits: ChunkLimits) -> Result<Chunk> {
        let mut chunk = Chunk { draft: self.new_draft()?, length: 0, end: None };
        let mut buffer = Vec::new();
        let mut first_bytes_at: Option<Instant> = None;
        let time_left = |since: Instant| limits.max_age.saturating_sub(since.elapsed());
        loop {
            let timeout = first_bytes_at.map_or(Duration::MAX, |since| time_left(since).min(limits.max_pause));
            let mut has_paused = false;
            match tokio::time::timeout(timeout, body.next()).await {
                Ok(Some(Ok(bytes))) => {
                    first_bytes_at.get_or_insert_with(Instant::now);
                    buffer.extend_from_slice(&bytes);
                    chunk.length += bytes.len() as u64;
                }
                Ok(Some(Err(error))) => chunk.end = Some(Err(broken_off(error))),
                Ok(None) => chunk.end = Some(Ok(())),
                Err(_) => has_paused = true,
            }
            let is_old = first_bytes_at.is_some_and(|since| time_left(since).is_zero());
            let is_done = chunk.end.is_some() || has_paused || is_old || chunk.length >= limits.max_bytes;
            if is_done || buffer.len() >= WRITE_BYTES {
                self.check_room(offset + chunk.length, buffer.len() as u64)?;
                chunk.draft = append(chunk.draft, std::mem::take(&mut buffer)).await?;
            }
            if is_done {
                return Ok(chunk);
            }
        }
    }
}

async fn append(draft: NamedTempFile, bytes: Vec<u8>) -> Result<NamedTempFile> {
    blocking(move || {
        draft.as_file().write_all(&bytes)?;
        Ok(draft)
    })
    .await
}
