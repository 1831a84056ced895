//! Blobs: uploads as they were sent, symbol files, and indexes. A blob never changes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{GetResult, ObjectStoreExt};
use tempfile::NamedTempFile;

use super::blocking;

const DRAFTS: &str = "drafts";

/// The server makes every part of a key itself.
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

    /// Nothing refers to the blob any more, so a failure only wastes space.
    pub async fn remove(&self, blob: &Blob) {
        if let Err(error) = self.blobs.delete(&blob.0).await {
            tracing::warn!(%error, "a blob was not removed");
        }
    }
}
