//! Copies all that a server keeps to an empty place: a backup, a restore, or a move.
//!
//! The catalogue is copied aside first, then the blobs that it names, and it reaches its place last.

use std::fs::{self, File};

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};

use super::Catalogue;
use super::blobs::{Blob, Blobs, is_missing};
use super::storage::{CATALOGUE_FILE, Storage, create_private, owner_of, pair, set_owner};

const AT_ONCE: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Without indexes and sign-ins. The source may be in use.
    Essentials,
    /// The source's server must be stopped, so that nothing is left behind.
    Everything,
}

/// The copy is read back and compared.
async fn copy_blob(from: &Blobs, to: &Blobs, blob: &Blob) -> Result<()> {
    let (mut sent, mut stored) = (Sha256::new(), Sha256::new());
    to.write(blob, from.stream(blob).await?.inspect_ok(|piece| sent.update(piece))).await?;
    let mut copy = to.stream(blob).await?;
    while let Some(piece) = copy.try_next().await? {
        stored.update(piece);
    }
    ensure!(sent.finalize() == stored.finalize(), "the copy differs from it");
    Ok(())
}

/// The target's catalogue if that is not a file, which is made later.
async fn open_empty(to: &Storage) -> Result<(Option<Catalogue>, Blobs)> {
    if !to.is_shared() {
        let is_empty = fs::read_dir(&to.data).map_or(true, |mut entries| entries.next().is_none());
        let how = if to.is_local() { "" } else { " with --data, for what --database or --store does not take" };
        ensure!(is_empty, "the destination {} is not empty; name a new folder{how}", to.data.display());
        create_private(&to.data)?;
    }
    let (blobs, mut catalogue, mut word) = (to.blobs()?, None, None);
    if to.database.is_some() {
        let shared = catalogue.insert(to.catalogue().await?);
        ensure!(shared.is_empty().await?, "the database is not empty; name a new one");
        word = Some(shared.identity().await?);
    }
    ensure!(
        owner_of(&blobs).await?.is_none_or(|owner| Some(owner) == word),
        "the store is in use; name another prefix"
    );
    Ok((catalogue, blobs))
}

/// Returns the number of blobs. Nothing in the source changes.
pub async fn transfer(from: &Storage, to: &Storage, scope: Scope) -> Result<usize> {
    from.check_exists()?;
    let _lock = if scope == Scope::Everything { Some(from.lock("stop the server first").await?) } else { None };
    let (source, source_blobs) = (from.catalogue().await?, from.blobs()?);
    pair(from, &source, &source_blobs).await?;
    let (target, blobs) = open_empty(to).await?;

    let aside = if target.is_some() { tempfile::tempdir()? } else { tempfile::tempdir_in(&to.data)? };
    let copy = Storage::folder(aside.path()).catalogue().await?;
    source.copy_into(&copy).await?;
    if scope == Scope::Essentials {
        copy.forget_derived().await?;
    }
    let copy_one = async |blob: Blob| match copy_blob(&source_blobs, &blobs, &blob).await {
        Ok(()) => Ok(1),
        Err(error) if !is_missing(&error) => Err(error.context(format!("cannot copy {blob}"))),
        Err(_) if source.blobs().await?.contains(&blob) => bail!("{blob} is missing, so {from} is damaged"),
        // It was deleted after the catalogue was copied.
        Err(_) => copy.forget_blob(&blob).await.map(|()| 0),
    };
    let counts: Vec<usize> =
        stream::iter(copy.blobs().await?).map(copy_one).buffer_unordered(AT_ONCE).try_collect().await?;

    if !to.is_local() {
        set_owner(&blobs, target.as_ref().unwrap_or(&copy)).await?;
    }
    if let Some(target) = target {
        copy.copy_into(&target).await?;
    } else {
        drop(copy);
        fs::rename(aside.path().join(CATALOGUE_FILE), to.data.join(CATALOGUE_FILE))?;
        File::open(&to.data)?.sync_all()?;
    }
    Ok(counts.into_iter().sum())
}
