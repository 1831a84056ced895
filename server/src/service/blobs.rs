//! Blobs, in a folder or in S3: uploads as they were sent, symbol files, and indexes. A blob never changes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Error, Result};
use futures_util::{Stream, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, GetResult, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::io::AsyncWriteExt;
use tokio_util::bytes::Bytes;

use super::Refusal;

pub const KINDS: [&str; 3] = ["traces", "indexes", "symbols"];
pub const SEGMENTS: &str = "segments";

/// The server makes every part of a key itself.
#[derive(Clone, PartialEq, Eq, Hash)]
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

    pub fn segment(upload: &str, offset: u64, length: u64) -> Self {
        Self(Key::from_iter([SEGMENTS, upload, &format!("{offset}-{length}")]))
    }

    pub fn draft(name: &str) -> Self {
        Self(Key::from_iter(["drafts", name]))
    }

    pub fn identity() -> Self {
        Self("identity".into())
    }

    pub fn name(&self) -> &str {
        self.0.filename().unwrap_or_default()
    }

    pub fn path_in(&self, data: &Path) -> PathBuf {
        data.join("blobs").join(self.0.as_ref())
    }
}

impl std::fmt::Display for Blob {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

pub struct Blobs {
    store: Arc<dyn ObjectStore>,
    pub is_remote: bool,
}

/// A missing bucket has the same status, but says nothing about the blob.
pub fn is_missing(error: &Error) -> bool {
    matches!(error.downcast_ref(), Some(object_store::Error::NotFound { .. }))
        && !error.to_string().contains("<Code>NoSuchBucket")
}

/// The cause, without the XML of S3's answer, and the remedy where it is a setting.
fn explain(error: &Error) -> String {
    // The message stops short of the cause, such as a certificate that is not trusted.
    let (message, root) = (error.to_string(), error.root_cause().to_string());
    let cause = if message.contains(&root) { message } else { format!("{message}: {root}") };
    let field = |name: &str| Some(cause.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    match field("Code") {
        Some("NoSuchBucket") => "there is no such bucket; create it, or correct --store".into(),
        Some(code @ ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "AccessDenied")) => {
            format!("it answers {code}; check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and their rights")
        }
        Some(code) => format!("it answers {code}: {}", field("Message").unwrap_or_default()),
        None if cause.contains("URL scheme is not allowed") => {
            "AWS_ENDPOINT has no TLS; set AWS_ALLOW_HTTP=true to accept that".into()
        }
        None => cause,
    }
}

impl Blobs {
    pub fn in_folder(data: &Path) -> Result<Self> {
        std::fs::create_dir_all(data.join("blobs"))?;
        std::fs::File::open(data)?.sync_all()?;
        Ok(Self {
            store: Arc::new(LocalFileSystem::new_with_prefix(data.join("blobs"))?.with_fsync(true)),
            is_remote: false,
        })
    }

    /// The endpoint, region and keys come from the usual `AWS_` variables.
    pub fn in_s3(url: &str) -> Result<Self> {
        let place = url.strip_prefix("s3://").map(|place| place.split_once('/').unwrap_or((place, "")));
        let (bucket, prefix) =
            place.filter(|(bucket, _)| !bucket.is_empty()).context("write --store like s3://BUCKET/PREFIX")?;
        // A large blob takes its time, but a silent connection is given up.
        let s3 = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "2h")
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ReadTimeout), "60s")
            .with_retry(RetryConfig {
                max_retries: 4,
                retry_timeout: Duration::from_secs(10),
                ..RetryConfig::default()
            });
        Ok(Self { store: Arc::new(PrefixStore::new(s3.build()?, prefix)), is_remote: true })
    }

    /// A remote store's failure may pass, unless it says that the blob is not there.
    fn sorted(&self, error: impl Into<Error>) -> Error {
        match error.into() {
            error if self.is_remote && !is_missing(&error) => {
                Refusal::Unavailable(format!("the store is out of reach ({})", explain(&error))).into()
            }
            error => error,
        }
    }

    pub async fn read(&self, blob: &Blob) -> Result<GetResult> {
        self.store.get(&blob.0).await.map_err(|error| self.sorted(error))
    }

    pub async fn stream(&self, blob: &Blob) -> Result<impl Stream<Item = Result<Bytes>> + Unpin> {
        Ok(self.read(blob).await?.into_stream().map_err(|error| self.sorted(error)))
    }

    /// Returns once the blob is durable. It is there whole, or not at all.
    pub async fn write(&self, blob: &Blob, mut content: impl Stream<Item = Result<Bytes>> + Unpin) -> Result<()> {
        let mut writer = BufWriter::new(Arc::clone(&self.store), blob.0.clone()).with_max_concurrency(2);
        while let Some(piece) = content.try_next().await? {
            writer.put(piece).await.map_err(|error| self.sorted(error))?;
        }
        writer.shutdown().await.map_err(|error| self.sorted(error))
    }

    pub async fn rename(&self, from: &Blob, to: &Blob) -> Result<()> {
        self.store.rename(&from.0, &to.0).await.map_err(|error| self.sorted(error))
    }

    /// With their ages.
    pub async fn list(&self, prefix: &str) -> Result<Vec<(Blob, Duration)>> {
        let entry = |it: object_store::ObjectMeta| {
            (Blob(it.location), SystemTime::from(it.last_modified).elapsed().unwrap_or_default())
        };
        self.store.list(Some(&prefix.into())).map_ok(entry).try_collect().await.map_err(|error| self.sorted(error))
    }

    /// Nothing refers to the blob any more, so a failure only wastes space.
    pub async fn remove(&self, blob: &Blob) {
        match self.store.delete(&blob.0).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => tracing::warn!(%error, "a blob was not removed"),
        }
    }
}
