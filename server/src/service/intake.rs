//! Files on their way in: whole, or in parts that outlast a cut connection and a restart.
//!
//! A partial file is named by its content, so two connections for it write the same bytes to the same places.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::{Stream, StreamExt};
use memtrace_model::units;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::{Refusal, Service, blocking, hash};

/// A connection that sends nothing for this long is taken for cut. A slow one has no limit.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
pub const PARTS_KEPT: Duration = Duration::from_secs(24 * 3600);
const WRITE_BYTES: usize = 256 << 10;

/// Empty once the file has been handed on, so that a connection that lingers cannot change it.
type Writable = Arc<Mutex<Option<File>>>;

pub struct Parts {
    folder: PathBuf,
    open: Mutex<HashMap<PathBuf, Weak<Mutex<Option<File>>>>>,
}

pub struct Received {
    pub file: NamedTempFile,
    pub sha256: String,
}

fn locked<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Parts {
    pub fn open(data: &Path) -> Result<Self> {
        let folder = data.join("blobs/partial");
        fs::create_dir_all(&folder)?;
        Ok(Self { folder, open: Mutex::default() })
    }

    fn path(&self, project: &str, sha256: &str) -> PathBuf {
        self.folder.join(hash(&[project, sha256]))
    }

    fn length(&self, project: &str, sha256: &str) -> u64 {
        self.path(project, sha256).metadata().map_or(0, |status| status.len())
    }

    fn writable(&self, path: PathBuf) -> Result<Writable> {
        let mut open = locked(&self.open);
        open.retain(|_, file| file.strong_count() > 0);
        if let Some(file) = open.get(&path).and_then(Weak::upgrade) {
            return Ok(file);
        }
        let file = Arc::new(Mutex::new(Some(File::options().write(true).create(true).truncate(false).open(&path)?)));
        open.insert(path, Arc::downgrade(&file));
        Ok(file)
    }

    /// Moves it to `to`, or without that, removes it.
    fn withdraw(&self, path: &Path, to: Option<&Path>) -> std::io::Result<()> {
        let mut open = locked(&self.open);
        open.remove(path).and_then(|file| file.upgrade()).into_iter().for_each(|file| *locked(&file) = None);
        to.map_or_else(|| fs::remove_file(path), |to| fs::rename(path, to))
    }

    pub fn remove_abandoned(&self) -> Result<()> {
        for entry in fs::read_dir(&self.folder)?.flatten() {
            if entry
                .metadata()
                .and_then(|status| status.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > PARTS_KEPT))
            {
                self.withdraw(&entry.path(), None)?;
            }
        }
        Ok(())
    }
}

fn hashed(file: NamedTempFile) -> Result<Received> {
    let (mut reader, mut hasher, mut buffer) = (file.reopen()?, Sha256::new(), vec![0; WRITE_BYTES]);
    while let length @ 1.. = reader.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(Received { file, sha256: hex::encode(hasher.finalize()) })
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
    pub(super) async fn write_body<B: AsRef<[u8]>, E: std::fmt::Display>(
        &self,
        file: Writable,
        mut offset: u64,
        mut body: impl Stream<Item = Result<B, E>> + Unpin,
    ) -> Result<u64> {
        let (mut buffer, mut end) = (Vec::new(), None);
        loop {
            // A pause is a reason to write what there is, as the next request may come by another connection.
            let patience = if buffer.is_empty() { LONGEST_SILENCE } else { Duration::from_millis(200) };
            match tokio::time::timeout(patience, body.next()).await {
                Ok(Some(Ok(piece))) if buffer.len() + piece.as_ref().len() < WRITE_BYTES => {
                    buffer.extend_from_slice(piece.as_ref());
                    continue;
                }
                Ok(Some(Ok(piece))) => buffer.extend_from_slice(piece.as_ref()),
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

    pub async fn receive<B: AsRef<[u8]>, E: std::fmt::Display>(
        &self,
        body: impl Stream<Item = Result<B, E>> + Unpin,
    ) -> Result<Received> {
        let draft = self.store.draft()?;
        self.write_body(Arc::new(Mutex::new(Some(draft.reopen()?))), 0, body).await?;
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
    pub async fn receive_part<B: AsRef<[u8]>, E: std::fmt::Display>(
        &self,
        project: &str,
        sha256: &str,
        offset: u64,
        body: impl Stream<Item = Result<B, E>> + Unpin,
    ) -> Result<u64> {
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
