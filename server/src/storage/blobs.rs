//! Blobs, in a folder or in S3: uploads as they were sent, symbol files, and indexes. A blob never changes.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Error, Result};
use futures_util::{Stream, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::{GetOptions, GetResult, GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use tokio_util::bytes::Bytes;

use super::blob_key::BlobKey;
use super::resumed_download::resume_when_cut;
use super::s3;
use crate::error::RequestError;
use crate::runtime::blocking;

/// Whether the store has said that the blob is not there.
pub fn is_not_found(error: &Error) -> bool {
    matches!(error.downcast_ref(), Some(object_store::Error::NotFound { .. }))
}

/// One row of a listing.
pub struct BlobEntry {
    pub key: BlobKey,
    pub modified: SystemTime,
}

impl BlobEntry {
    pub fn age(&self) -> Duration {
        self.modified.elapsed().unwrap_or_default()
    }
}

pub struct BlobStore {
    store: Arc<dyn ObjectStore>,
    /// The same place, without waiting for the disk. A piece that a power cut loses is simply sent again.
    piece_store: Arc<dyn ObjectStore>,
    /// `None` for S3.
    folder: Option<PathBuf>,
}

impl BlobStore {
    pub fn in_folder(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let folder = folder.canonicalize()?;
        // The folder's own entry must survive a power cut too.
        File::open(folder.join(".."))?.sync_all()?;
        Ok(Self {
            store: Arc::new(LocalFileSystem::new_with_prefix(&folder)?.with_fsync(true)),
            piece_store: Arc::new(LocalFileSystem::new_with_prefix(&folder)?),
            folder: Some(folder),
        })
    }

    pub fn in_s3(url: &str) -> Result<Self> {
        Ok(Self::remote(s3::open(url)?))
    }

    /// A store whose blobs are not files on this machine.
    pub fn remote(store: impl ObjectStore) -> Self {
        let store = Arc::new(store);
        Self { piece_store: store.clone(), store, folder: None }
    }

    pub fn is_remote(&self) -> bool {
        self.folder.is_none()
    }

    /// Where the blob's file is or would be, unless the store is remote.
    pub(super) fn local_path(&self, key: &BlobKey) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(key.0.as_ref()))
    }

    fn store_for(&self, key: &BlobKey) -> &dyn ObjectStore {
        if key.is_piece() { &*self.piece_store } else { &*self.store }
    }

    /// A remote store's failure may pass, unless it says that the blob is not there.
    fn classify_error(&self, error: impl Into<Error>) -> Error {
        let error = error.into();
        if self.is_remote() && !is_not_found(&error) {
            return RequestError::Unavailable(format!("the store is out of reach ({})", s3::explain(&error))).into();
        }
        error
    }

    pub async fn get(&self, key: &BlobKey) -> Result<GetResult> {
        let mut blob = self.store.get(&key.0).await.map_err(|error| self.classify_error(error))?;
        if let GetResultPayload::Stream(content) = blob.payload {
            let store = Arc::clone(&self.store);
            let path = key.0.clone();
            let same_version = GetOptions::new().with_if_match(blob.meta.e_tag.clone());
            let request = move |range: Range<u64>| {
                let store = Arc::clone(&store);
                let path = path.clone();
                let options = same_version.clone().with_range(Some(range));
                async move { store.get_opts(&path, options).await.map(GetResult::into_stream) }
            };
            blob.payload = GetResultPayload::Stream(resume_when_cut(content, blob.range.clone(), request));
        }
        Ok(blob)
    }

    pub async fn stream(&self, key: &BlobKey) -> Result<impl Stream<Item = Result<Bytes>> + Unpin> {
        Ok(self.get(key).await?.into_stream().map_err(|error| self.classify_error(error)))
    }

    /// Writes the blob into `file` at its current position, and returns the blob's size.
    pub async fn download(&self, key: &BlobKey, mut file: File) -> Result<u64> {
        let blob = self.get(key).await?;
        match blob.payload {
            GetResultPayload::File(mut source, _) => blocking(move || Ok(std::io::copy(&mut source, &mut file)?)).await,
            GetResultPayload::Stream(mut content) => {
                let mut file = tokio::fs::File::from_std(file);
                while let Some(bytes) = content.try_next().await.map_err(|error| self.classify_error(error))? {
                    file.write_all(&bytes).await?;
                }
                file.flush().await?;
                Ok(blob.meta.size)
            }
        }
    }

    /// Returns once the blob is durable. It is there whole, or not at all.
    pub async fn write(&self, key: &BlobKey, mut content: impl Stream<Item = Result<Bytes>> + Unpin) -> Result<()> {
        let mut writer = BufWriter::new(Arc::clone(&self.store), key.0.clone()).with_max_concurrency(2);
        while let Some(bytes) = content.try_next().await? {
            writer.put(bytes).await.map_err(|error| self.classify_error(error))?;
        }
        writer.shutdown().await.map_err(|error| self.classify_error(error))
    }

    pub(super) async fn rename(&self, from: &BlobKey, to: &BlobKey) -> Result<()> {
        let piece_or_target = if from.is_piece() { from } else { to };
        self.store_for(piece_or_target).rename(&from.0, &to.0).await.map_err(|error| self.classify_error(error))
    }

    /// The blobs in a folder and below it.
    pub async fn list(&self, folder: &str) -> Result<Vec<BlobEntry>> {
        let entry = |meta: ObjectMeta| BlobEntry { key: BlobKey(meta.location), modified: meta.last_modified.into() };
        let entries = self.store.list(Some(&folder.into())).map_ok(entry);
        entries.try_collect().await.map_err(|error| self.classify_error(error))
    }

    /// Nothing refers to the blob any more, so a failure only wastes space.
    pub(super) async fn remove(&self, key: &BlobKey) {
        match self.store_for(key).delete(&key.0).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => tracing::warn!(%error, "a blob was not removed"),
        }
        if key.is_piece()
            && let Some(folder) = &self.folder
        {
            // This succeeds only once the upload's last piece is gone.
            let _ = fs::remove_dir(folder.join(key.folder()));
        }
    }
}
