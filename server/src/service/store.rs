//! Blobs as local files: drafts on their way in, and for a remote store, a cache on their way out.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use tempfile::{NamedTempFile, TempPath};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::blobs::{Blob, Blobs};
use super::blocking;
use super::recent::{Recent, Slot};

/// A copy and its size. The file goes when the last holder lets go.
type Cached = (TempPath, u64);

/// A blob's file, which stays for as long as this is held.
pub struct LocalFile {
    pub path: PathBuf,
    _copy: Option<Slot<Cached>>,
}

pub struct Store {
    pub blobs: Blobs,
    data: PathBuf,
    drafts: PathBuf,
    cache: Recent<Cached>,
    cache_bytes: u64,
}

impl Store {
    pub fn open(data: &Path, blobs: Blobs, cache_bytes: u64) -> Result<Self> {
        let data = data.canonicalize()?;
        let drafts = data.join("blobs/drafts");
        // What is left there is a copy, or was never acknowledged.
        let _ = fs::remove_dir_all(&drafts);
        fs::create_dir_all(&drafts)?;
        Ok(Self { blobs, data, drafts, cache: Recent::default(), cache_bytes })
    }

    /// A file that can become a blob. It is removed if it does not.
    pub fn draft(&self) -> Result<NamedTempFile> {
        Ok(NamedTempFile::new_in(&self.drafts)?)
    }

    /// Returns once the blob would survive a power cut.
    pub async fn keep(&self, draft: NamedTempFile, blob: &Blob) -> Result<()> {
        if self.blobs.is_remote {
            let content = ReaderStream::with_capacity(tokio::fs::File::from_std(draft.reopen()?), 1 << 20);
            return self.blobs.write(blob, content.err_into()).await;
        }
        let draft = blocking(move || Ok(draft.as_file().sync_all().map(|()| draft)?)).await?;
        let name = draft.path().file_name().and_then(|name| name.to_str()).context("a draft has a plain name")?;
        self.blobs.rename(&Blob::draft(name), blob).await
    }

    /// Lets a file elsewhere stand as a local blob.
    pub fn link(&self, file: &Path, blob: &Blob) -> Result<()> {
        let path = blob.path_in(&self.data);
        path.parent().map(fs::create_dir_all).transpose()?;
        Ok(std::os::unix::fs::symlink(file.canonicalize()?, path)?)
    }

    /// Writes the blob into `file` at `offset`, and returns where it ends.
    pub async fn download(&self, blob: &Blob, file: &NamedTempFile, offset: u64) -> Result<u64> {
        let (mut content, mut file) = (self.blobs.stream(blob).await?, tokio::fs::File::from_std(file.reopen()?));
        file.seek(std::io::SeekFrom::Start(offset)).await?;
        while let Some(piece) = content.try_next().await? {
            file.write_all(&piece).await?;
        }
        file.flush().await?;
        Ok(file.stream_position().await?)
    }

    /// For readers that need a real file: SQLite, and memory maps.
    pub async fn local_file(&self, blob: &Blob) -> Result<LocalFile> {
        if !self.blobs.is_remote {
            return Ok(LocalFile { path: blob.path_in(&self.data), _copy: None });
        }
        let slot = self.cache.slot_for(blob);
        let fetch = async || {
            let file = tempfile::Builder::new().prefix("cached-").tempfile_in(&self.drafts)?;
            self.download(blob, &file, 0).await.map(|size| (file.into_temp_path(), size))
        };
        let path = slot.get_or_try_init(fetch).await?.0.to_path_buf();
        self.cache.trim(self.cache_bytes, 0, |(_, size)| *size);
        Ok(LocalFile { path, _copy: Some(slot) })
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let (folder, mut status) = (fs::File::open(&self.drafts)?, std::mem::MaybeUninit::uninit());
        // SAFETY: `status` is read only if the call has filled it.
        unsafe {
            anyhow::ensure!(
                libc::fstatvfs(folder.as_raw_fd(), status.as_mut_ptr()) == 0,
                std::io::Error::last_os_error()
            );
            Ok(status.assume_init().f_bavail.saturating_mul(status.assume_init().f_frsize))
        }
    }

    pub async fn remove(&self, blob: &Blob) {
        self.cache.forget(blob);
        self.blobs.remove(blob).await;
    }
}
