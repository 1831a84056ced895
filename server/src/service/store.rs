//! Blobs: uploads as they were sent, symbol files, and indexes. A blob never changes.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{GetResult, ObjectStore, ObjectStoreExt};
use tempfile::NamedTempFile;

use super::blocking;

const DRAFTS: &str = "drafts";
const KINDS: [&str; 3] = ["traces", "indexes", "symbols"];

/// The server makes every part of a key itself.
#[derive(PartialEq, Eq, Hash)]
pub struct Blob(Key);

impl Blob {
    pub fn trace(id: &str) -> Self {
        Self(Key::from_iter(["traces", id]))
    }

    pub fn index(id: &str, run: i64) -> Self {
        Self(Key::from_iter(["indexes", &format!("{id}.{run}.sqlite")]))
    }

    pub fn symbols(name: &str) -> Self {
        Self(Key::from_iter(["symbols", name]))
    }

    pub fn name(&self) -> &str {
        self.0.filename().unwrap_or_default()
    }

    /// It can be made again from the others.
    pub fn is_derived(&self) -> bool {
        self.0.prefix_matches(&Key::from("indexes"))
    }

    pub fn path_in(&self, data: &Path) -> PathBuf {
        data.join("blobs").join(self.0.as_ref())
    }
}

pub struct Store {
    blobs: LocalFileSystem,
    drafts: PathBuf,
}

impl Store {
    pub fn open(data: &Path) -> Result<Self> {
        let root = data.canonicalize()?.join("blobs");
        let drafts = root.join(DRAFTS);
        // What is left there was never acknowledged.
        let _ = fs::remove_dir_all(&drafts);
        fs::create_dir_all(&drafts)?;
        fs::File::open(data)?.sync_all()?;
        Ok(Self { blobs: LocalFileSystem::new_with_prefix(root)?.with_fsync(true), drafts })
    }

    /// A file that can become a blob without being copied. It is removed if it does not.
    pub fn draft(&self) -> Result<NamedTempFile> {
        Ok(NamedTempFile::new_in(&self.drafts)?)
    }

    /// Returns once the blob would survive a power cut.
    pub async fn keep(&self, draft: NamedTempFile, blob: &Blob) -> Result<()> {
        let draft = blocking(move || Ok(draft.as_file().sync_all().map(|()| draft)?)).await?;
        let name = draft.path().file_name().and_then(|name| name.to_str()).context("a draft has a plain name")?;
        Ok(self.blobs.rename(&Key::from_iter([DRAFTS, name]), &blob.0).await?)
    }

    /// Lets a file elsewhere stand as a blob.
    pub fn link(&self, file: &Path, blob: &Blob) -> Result<()> {
        let path = self.local_path(blob)?;
        path.parent().map(fs::create_dir_all).transpose()?;
        Ok(std::os::unix::fs::symlink(file.canonicalize()?, path)?)
    }

    pub async fn read(&self, blob: &Blob) -> Result<GetResult> {
        Ok(self.blobs.get(&blob.0).await?)
    }

    /// For readers that need a real file: SQLite, and memory maps.
    pub fn local_path(&self, blob: &Blob) -> Result<PathBuf> {
        Ok(self.blobs.path_to_filesystem(&blob.0)?)
    }

    pub async fn list(&self) -> Result<Vec<Blob>> {
        let mut all = Vec::new();
        for kind in KINDS {
            all.extend(
                self.blobs.list(Some(&kind.into())).map_ok(|it| Blob(it.location)).try_collect::<Vec<_>>().await?,
            );
        }
        Ok(all)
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

    /// Nothing refers to the blob any more, so a failure only wastes space.
    pub async fn remove(&self, blob: &Blob) {
        if let Err(error) = self.blobs.delete(&blob.0).await {
            tracing::warn!(%error, "a blob was not removed");
        }
    }
}
