//! Where a server keeps things: all in its data folder, or the catalogue in PostgreSQL and the blobs in S3.

use std::fs::File;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::stream;

use super::Catalogue;
use super::blobs::{Blob, Blobs, KINDS, is_missing};
use super::database::{Address, parse_url};

pub const CATALOGUE_FILE: &str = "catalogue.sqlite";

#[derive(clap::Args, Clone, Default)]
pub struct Storage {
    /// The server's own folder. Without --database and --store, it holds everything
    #[arg(long, value_name = "DIR", env = "MEMTRACE_DATA", default_value = "memtrace-data", global = true)]
    pub data: PathBuf,
    /// Keep the catalogue in PostgreSQL: postgres://USER:PASSWORD@HOST/NAME
    #[arg(long, value_name = "URL", env = "MEMTRACE_DATABASE", hide_env_values = true, global = true)]
    pub database: Option<String>,
    /// Keep traces, symbols and indexes in S3: s3://BUCKET/PREFIX, with the AWS_ variables
    #[arg(long, value_name = "URL", env = "MEMTRACE_STORE", global = true)]
    pub store: Option<String>,
}

/// Traces hold command lines and paths, which are not for every user of the machine.
pub fn create_private(folder: &Path) -> Result<()> {
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.with_context(|| format!("cannot create {}", folder.display()))
}

impl std::fmt::Display for Storage {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let folder = self.data.display();
        match (&self.database, &self.store) {
            (None, None) => write!(f, "{folder}"),
            (None, Some(store)) => write!(f, "{folder} and {store}"),
            (Some(_), None) => write!(f, "PostgreSQL and {folder}"),
            (Some(_), Some(store)) => write!(f, "PostgreSQL and {store}"),
        }
    }
}

impl Storage {
    pub fn folder(data: &Path) -> Self {
        Self { data: data.into(), ..Self::default() }
    }

    pub fn is_local(&self) -> bool {
        self.database.is_none() && self.store.is_none()
    }

    /// Nothing lasting is in the data folder.
    pub fn is_shared(&self) -> bool {
        self.database.is_some() && self.store.is_some()
    }

    pub fn check_exists(&self) -> Result<()> {
        let exists = self.database.is_some() || self.data.join(CATALOGUE_FILE).is_file();
        ensure!(exists, "there is no memtrace data folder {}; name the server's with --data", self.data.display());
        Ok(())
    }

    /// One process uses a folder at a time, for as long as it holds this.
    pub async fn lock(&self, remedy: &str) -> Result<File> {
        create_private(&self.data)?;
        let file = File::create(self.data.join("lock"))?;
        // A server that was just killed takes a moment to let go.
        for _ in 0..40 {
            if file.try_lock().is_ok() {
                return Ok(file);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        bail!("another memtrace server or worker is using {}; {remedy}", self.data.display())
    }

    pub async fn catalogue(&self) -> Result<Catalogue> {
        if let Some(url) = &self.database {
            return Catalogue::open(Address::Postgres(parse_url(url)?.into())).await;
        }
        create_private(&self.data)?;
        // With a new catalogue, the clean-up would remove them all.
        let has_traces = self.data.join("blobs/traces").read_dir().is_ok_and(|mut entries| entries.next().is_some());
        let file = self.data.join(CATALOGUE_FILE);
        ensure!(!has_traces || file.exists(), "it has traces but no {CATALOGUE_FILE}; restore that");
        Catalogue::open(Address::Sqlite(file)).await
    }

    pub fn blobs(&self) -> Result<Blobs> {
        self.store.as_deref().map_or_else(|| Blobs::in_folder(&self.data), Blobs::in_s3)
    }
}

/// The word of the catalogue that these blobs belong to.
pub async fn owner_of(blobs: &Blobs) -> Result<Option<String>> {
    match blobs.read(&Blob::identity()).await {
        Ok(found) => Ok(Some(String::from_utf8_lossy(&found.bytes().await?).into_owned())),
        Err(error) if is_missing(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

pub async fn set_owner(blobs: &Blobs, catalogue: &Catalogue) -> Result<()> {
    blobs.write(&Blob::identity(), stream::iter([Ok(catalogue.identity().await?.into())])).await
}

/// Refuses a catalogue and a store that do not belong together: traces would be missing, or cleaned up.
pub async fn pair(storage: &Storage, catalogue: &Catalogue, blobs: &Blobs) -> Result<()> {
    let remedy = "check --database and --store, or fill them with `memtrace move`";
    if let Some(owner) = owner_of(blobs).await? {
        ensure!(owner == catalogue.identity().await?, "the store belongs to another catalogue; {remedy}");
    } else if !storage.is_local() {
        ensure!(catalogue.blobs().await?.is_empty(), "the catalogue has traces, which are not in this store; {remedy}");
        for kind in KINDS {
            ensure!(
                blobs.list(kind).await?.is_empty(),
                "the store has {kind} that this catalogue does not know; {remedy}"
            );
        }
        set_owner(blobs, catalogue).await?;
    }
    Ok(())
}
