//! Blobs as local files: drafts on their way in, and for a remote store, cached copies on their way out.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use tempfile::{NamedTempFile, TempDir, TempPath};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio_util::io::ReaderStream;

use super::blob_key::{BlobKey, DRAFTS_FOLDER};
use super::blobs::BlobStore;
use super::cache::{BlobCache, Weighted};
use crate::runtime::blocking;

/// A local blob is moved into a draft in blocks of this size.
const MOVE_BLOCK_BYTES: u64 = 256 << 10;
const CONCURRENT_DOWNLOADS: usize = 16;

/// A blob's file, which stays for as long as this is held.
#[derive(Clone)]
pub struct LocalFile {
    pub path: PathBuf,
    /// A cached copy is deleted when the cache and all its users have let go of it.
    _copy: Option<Arc<TempPath>>,
}

pub struct FileStore {
    blobs: BlobStore,
    drafts: PathBuf,
    cache: BlobCache<Arc<TempPath>>,
    cleanup: RwLock<()>,
}

impl FileStore {
    /// `folder` is where the blobs are if they are local, so that a draft can become one by a rename.
    pub fn open(folder: &Path, blobs: BlobStore, cache_bytes: u64) -> Result<Self> {
        let drafts = folder.join(DRAFTS_FOLDER);
        // What is left there is a copy, or was never acknowledged.
        let _ = fs::remove_dir_all(&drafts);
        fs::create_dir_all(&drafts)?;
        Ok(Self { blobs, drafts: drafts.canonicalize()?, cache: BlobCache::new(cache_bytes), cleanup: RwLock::new(()) })
    }

    pub fn blobs(&self) -> &BlobStore {
        &self.blobs
    }

    /// A file that can become a blob. It is removed if it does not.
    pub fn new_draft(&self) -> Result<NamedTempFile> {
        Ok(NamedTempFile::new_in(&self.drafts)?)
    }

    /// For a child that makes several files. It is removed when it is dropped.
    pub fn new_draft_folder(&self) -> Result<TempDir> {
        Ok(TempDir::new_in(&self.drafts)?)
    }

    /// Makes a draft a blob. Returns once that would survive a power cut, unless it is a piece.
    pub async fn persist(&self, draft: NamedTempFile, key: &BlobKey) -> Result<()> {
        let file = File::open(&draft)?;
        if self.blobs.is_remote() {
            let content = ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 20);
            return self.blobs.write(key, content.err_into()).await;
        }
        if !key.is_piece() {
            blocking(move || Ok(file.sync_all()?)).await?;
        }
        self.blobs.rename(&draft_key(draft.path())?, key).await
    }

    /// Puts a blob's bytes at `offset` of a draft. A local blob is used up, so that the disk never holds its bytes
    /// twice, and is not even copied if it can become the draft. A remote blob stays.
    pub async fn move_into(&self, key: &BlobKey, draft: &mut NamedTempFile, offset: u64) -> Result<()> {
        let mut target = draft.reopen()?;
        if self.blobs.is_remote() {
            target.seek(SeekFrom::Start(offset))?;
            self.blobs.download(key, target).await?;
            return Ok(());
        }
        // After the rename, no other request can see the blob while it shrinks.
        let source_path = self.new_draft()?.into_temp_path();
        self.blobs.rename(key, &draft_key(&source_path)?).await?;
        let source = NamedTempFile::from_parts(File::options().read(true).write(true).open(&source_path)?, source_path);
        if offset == 0 && target.metadata()?.len() == 0 {
            *draft = source;
            return Ok(());
        }
        blocking(move || move_bytes(source.as_file(), &target, offset)).await
    }

    /// Lets a file elsewhere on this machine stand as a blob.
    pub fn link(&self, file: &Path, key: &BlobKey) -> Result<()> {
        let path = self.blobs.local_path(key).context("a remote store cannot link to a file")?;
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        Ok(std::os::unix::fs::symlink(file.canonicalize()?, path)?)
    }

    /// For readers that need a real file: SQLite, and memory maps.
    pub async fn local_file(&self, key: &BlobKey) -> Result<LocalFile> {
        if let Some(path) = self.blobs.local_path(key) {
            return Ok(LocalFile { path, _copy: None });
        }
        let download = async {
            let file = tempfile::Builder::new().prefix("cached-").tempfile_in(&self.drafts)?;
            let size = self.blobs.download(key, file.reopen()?).await?;
            anyhow::Ok(Weighted { value: Arc::new(file.into_temp_path()), weight: size })
        };
        let copy = self.cache.get_or_load(key, download).await?;
        Ok(LocalFile { path: copy.to_path_buf(), _copy: Some(copy) })
    }

    /// The files of a service's blobs, in the order of their names.
    pub async fn service_files(&self, names: impl IntoIterator<Item = &String>) -> Result<Vec<LocalFile>> {
        let keys: Vec<_> = names.into_iter().map(|name| BlobKey::of_service(name)).collect();
        let files = stream::iter(keys).map(|key| async move { self.local_file(&key).await });
        files.buffered(CONCURRENT_DOWNLOADS).try_collect().await
    }

    pub async fn remove(&self, key: &BlobKey) {
        self.cache.remove(key);
        self.blobs.remove(key).await;
    }

    /// The room on the local disk.
    pub fn free_bytes(&self) -> Result<u64> {
        let status = rustix::fs::statvfs(&self.drafts)?;
        Ok(status.f_bavail.saturating_mul(status.f_frsize))
    }

    /// Hold this from storing a blob until the catalogue names it. In that time the clean-up would remove the blob.
    pub async fn block_cleanup(&self) -> RwLockReadGuard<'_, ()> {
        self.cleanup.read().await
    }

    /// While this is held, no blob of this process is on its way into the catalogue.
    pub async fn begin_cleanup(&self) -> RwLockWriteGuard<'_, ()> {
        self.cleanup.write().await
    }
}

fn draft_key(draft: &Path) -> Result<BlobKey> {
    let name = draft.file_name().and_then(|name| name.to_str()).context("a draft has a plain name")?;
    Ok(BlobKey::draft(name))
}

/// Empties `source` into `target` at `offset`. It works backwards, since a file can only give up room at its end.
fn move_bytes(source: &File, target: &File, offset: u64) -> Result<()> {
    let mut buffer = vec![0; MOVE_BLOCK_BYTES as usize];
    let mut end = source.metadata()?.len();
    while end > 0 {
        let start = end.saturating_sub(MOVE_BLOCK_BYTES);
        let block = &mut buffer[..(end - start) as usize];
        source.read_exact_at(block, start)?;
        source.set_len(start)?;
        target.write_all_at(block, offset + start)?;
        end = start;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    #[test]
    fn moving_bytes_empties_their_source() {
        let content: Vec<u8> = (0..2 * MOVE_BLOCK_BYTES + 7).map(|position| (position % 251) as u8).collect();
        let source = NamedTempFile::new().unwrap();
        let target = NamedTempFile::new().unwrap();
        fs::write(&source, &content[3..]).unwrap();
        fs::write(&target, &content[..5]).unwrap();
        move_bytes(source.as_file(), target.as_file(), 3).unwrap();
        assert!(fs::read(&target).unwrap() == content);
        assert_eq!(source.as_file().metadata().unwrap().len(), 0);
    }

    #[tokio::test]
    async fn the_cache_keeps_to_its_size_but_spares_files_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let files = FileStore::open(folder.path(), BlobStore::remote(InMemory::new()), 250).unwrap();
        let keys: Vec<_> = (0..5).map(|number| BlobKey::trace(&number.to_string())).collect();
        let mut in_use = Vec::new();
        for (number, key) in keys.iter().enumerate() {
            let draft = files.new_draft().unwrap();
            fs::write(&draft, [number as u8; 100]).unwrap();
            files.persist(draft, key).await.unwrap();
            in_use.push(files.local_file(key).await.unwrap());
        }
        for (number, file) in in_use.iter().enumerate() {
            assert_eq!(fs::read(&file.path).unwrap(), [number as u8; 100]);
        }
        assert_eq!(files.local_file(&keys[4]).await.unwrap().path, in_use[4].path, "it is not downloaded again");

        drop(in_use);
        let copies = || fs::read_dir(&files.drafts).unwrap().count();
        assert_eq!(copies(), 2);
        files.remove(&keys[4]).await;
        assert_eq!(copies(), 1);
    }
}
