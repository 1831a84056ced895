//! Blobs as local files: drafts on their way in, and for a remote store, a cache on their way out.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use tempfile::{NamedTempFile, TempPath};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio::sync::OnceCell;
use tokio_util::io::ReaderStream;

use super::blobs::{Blob, Blobs};
use super::blocking;

/// A copy and its size. The file goes when the last holder lets go.
type Slot = Arc<OnceCell<(TempPath, u64)>>;

/// A blob's file, which stays for as long as this is held.
pub struct LocalFile {
    pub path: PathBuf,
    _copy: Option<Slot>,
}

pub struct Store {
    pub blobs: Blobs,
    data: PathBuf,
    drafts: PathBuf,
    /// The most recently used is last.
    cache: Mutex<Vec<(Blob, Slot)>>,
    cache_bytes: u64,
}

impl Store {
    pub fn open(data: &Path, blobs: Blobs, cache_bytes: u64) -> Result<Self> {
        let data = data.canonicalize()?;
        let drafts = data.join("blobs/drafts");
        // What is left there is a copy, or was never acknowledged.
        let _ = fs::remove_dir_all(&drafts);
        fs::create_dir_all(&drafts)?;
        Ok(Self { blobs, data, drafts, cache: Mutex::default(), cache_bytes })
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

    fn cache(&self) -> MutexGuard<'_, Vec<(Blob, Slot)>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For readers that need a real file: SQLite, and memory maps.
    pub async fn local_file(&self, blob: &Blob) -> Result<LocalFile> {
        if !self.blobs.is_remote {
            return Ok(LocalFile { path: blob.path_in(&self.data), _copy: None });
        }
        let slot = {
            let mut cache = self.cache();
            let slot =
                cache.iter().position(|(known, _)| known == blob).map(|at| cache.remove(at).1).unwrap_or_default();
            cache.push((blob.clone(), Arc::clone(&slot)));
            slot
        };
        let fetch = async || {
            let file = tempfile::Builder::new().prefix("cached-").tempfile_in(&self.drafts)?;
            self.download(blob, &file, 0).await.map(|size| (file.into_temp_path(), size))
        };
        let path = slot.get_or_try_init(fetch).await?.0.to_path_buf();
        let mut cache = self.cache();
        let size_of = |slot: &Slot| slot.get().map_or(0, |(_, size)| *size);
        let mut excess = cache.iter().map(|(_, slot)| size_of(slot)).sum::<u64>().saturating_sub(self.cache_bytes);
        while excess > 0 {
            excess = excess.saturating_sub(size_of(&cache.remove(0).1));
        }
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
        self.cache().retain(|(known, _)| known != blob);
        self.blobs.remove(blob).await;
    }
}
