//! Files on their way in: whole, or in parts that outlast a cut connection and a restart.

use std::fmt::Display;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::{Stream, StreamExt};
use memtrace_binaries::sha256_of;
use memtrace_model::units;
use tempfile::NamedTempFile;
use tokio_util::bytes::Bytes;

use super::parts::Writable;
use super::{Refusal, Service, blocking, locked};

/// A connection that sends nothing for this long is taken for cut. A slow one has no limit.
const MAX_SILENCE: Duration = Duration::from_secs(120);
const WRITE_BYTES: usize = 256 << 10;

/// A request's bytes as they come.
pub trait Body: Stream<Item = Result<Bytes, Self::Failure>> + Unpin {
    type Failure: Display;
}

impl<E: Display, S: Stream<Item = Result<Bytes, E>> + Unpin> Body for S {
    type Failure = E;
}

pub struct Received {
    pub file: NamedTempFile,
    pub sha256: String,
}

fn hashed(file: NamedTempFile) -> Result<Received> {
    Ok(Received { sha256: sha256_of(file.reopen()?)?, file })
}

impl Service {
    /// For a file of `size` bytes, of which `coming` are still to be written.
    pub fn check_room(&self, size: u64, coming: u64) -> Result<()> {
        if size > self.settings.max_upload {
            let limit = units::bytes(self.settings.max_upload);
            bail!(Refusal::TooLarge(format!(
                "uploads are limited to {limit}; start the server with a larger --max-upload"
            )));
        }
        if self.store.free_bytes()? < coming.saturating_add(self.settings.min_free) {
            bail!(std::io::Error::from(ErrorKind::StorageFull));
        }
        Ok(())
    }

    /// What has come before a cut is written too. Returns the end.
    async fn write_body(&self, file: Writable, mut offset: u64, mut body: impl Body) -> Result<u64> {
        let (mut buffer, mut end) = (Vec::new(), None);
        loop {
            // A pause is a reason to write what there is, as the next request may come by another connection.
            let patience = if buffer.is_empty() { MAX_SILENCE } else { Duration::from_millis(200) };
            match tokio::time::timeout(patience, body.next()).await {
                Ok(Some(Ok(piece))) if buffer.len() + piece.len() < WRITE_BYTES => {
                    buffer.extend_from_slice(&piece);
                    continue;
                }
                Ok(Some(Ok(piece))) => buffer.extend_from_slice(&piece),
                Ok(Some(Err(error))) => end = Some(Err(error.to_string())),
                Ok(None) => end = Some(Ok(())),
                Err(_) if buffer.is_empty() => end = Some(Err("nothing came for two minutes".into())),
                Err(_) => {}
            }
            let (file, at, bytes) = (Arc::clone(&file), offset, std::mem::take(&mut buffer));
            offset += bytes.len() as u64;
            self.check_room(offset, bytes.len() as u64)?;
            blocking(move || match &*locked(&file) {
                Some(file) => Ok(file.write_all_at(&bytes, at)?),
                None => bail!(Refusal::Conflict(
                    "another request has completed this upload; ask for its offset again".into()
                )),
            })
            .await?;
            match end {
                Some(Ok(())) => return Ok(offset),
                Some(Err(cause)) => bail!(Refusal::Invalid(format!("the upload broke off ({cause}); send it again"))),
                None => {}
            }
        }
    }

    /// The draft holds what has come, even if the inner result is a failure.
    pub(super) async fn spool(&self, body: impl Body) -> Result<(NamedTempFile, Result<u64>)> {
        let draft = self.store.draft()?;
        let end = self.write_body(Arc::new(Mutex::new(Some(draft.reopen()?))), 0, body).await;
        Ok((draft, end))
    }

    pub async fn receive(&self, body: impl Body) -> Result<Received> {
        let (draft, end) = self.spool(body).await?;
        end?;
        blocking(move || hashed(draft)).await
    }

    pub async fn arrived(&self, project: &str, sha256: &str) -> Result<u64> {
        if self.store.blobs.is_remote {
            self.length_of_segments(project, sha256).await
        } else {
            Ok(self.parts.length(project, sha256))
        }
    }

    /// Returns how much of the file there is now.
    pub async fn receive_part(&self, project: &str, sha256: &str, offset: u64, body: impl Body) -> Result<u64> {
        let length = self.arrived(project, sha256).await?;
        if offset > length {
            bail!(Refusal::Conflict(format!("only {length} bytes have arrived; go on from there")));
        }
        if self.store.blobs.is_remote {
            return Ok(self.receive_segment(project, sha256, offset, body).await?.max(length));
        }
        let path = self.parts.path(project, sha256);
        let result = self.write_body(self.parts.writable(path.clone())?, offset, body).await;
        // It could not be finished, and its room is needed.
        if result
            .as_ref()
            .is_err_and(|error| !matches!(error.downcast_ref(), Some(Refusal::Invalid(_) | Refusal::Conflict(_))))
        {
            let _ = self.parts.withdraw(&path, None);
        }
        Ok(result?.max(length))
    }

    pub async fn complete_parts(&self, project: &str, sha256: &str) -> Result<Received> {
        let draft = self.store.draft()?;
        let is_there = match self.store.blobs.is_remote {
            true => self.join_segments(project, sha256, &draft).await?,
            false => match self.parts.withdraw(&self.parts.path(project, sha256), Some(draft.path())) {
                Err(error) if error.kind() == ErrorKind::NotFound => false,
                other => other.map(|()| true)?,
            },
        };
        ensure!(is_there, Refusal::Conflict("nothing of that upload is here; send it".into()));
        // By its path, since another file has taken that.
        let draft = NamedTempFile::from_parts(File::open(draft.path())?, draft.into_temp_path());
        match blocking(move || hashed(draft)).await? {
            received if received.sha256 == sha256 => Ok(received),
            _ => bail!(Refusal::Conflict(
                "what has arrived does not have that SHA-256, and was dropped; send it again".into()
            )),
        }
    }
}
