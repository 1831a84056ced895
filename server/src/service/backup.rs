//! Copies a data folder, also while a server uses it. A backup is a data folder without indexes.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::Catalogue;
use super::catalogue::FILE;

/// Returns the number of files. `to` has no catalogue until all that it names is there.
pub async fn copy_data(from: &Path, to: &Path) -> Result<usize> {
    ensure!(from.join(FILE).is_file(), "{} is no memtrace data folder", from.display());
    ensure!(
        fs::read_dir(to).map_or(true, |mut entries| entries.next().is_none()),
        "{} is not empty; name a new folder",
        to.display()
    );
    let source = Catalogue::open(from)?;
    super::create_private(to)?;
    let staging = tempfile::tempdir_in(to)?;
    let copy = source.copy_into(staging.path()).await?;

    let mut count = 0;
    for blob in copy.blobs().await?.into_iter().filter(|blob| !blob.is_derived()) {
        let (original, path) = (blob.path_in(from), blob.path_in(to));
        path.parent().map(fs::create_dir_all).transpose()?;
        match fs::copy(&original, &path).and_then(|_| File::open(&path)?.sync_all()) {
            Ok(()) => count += 1,
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(error).with_context(|| format!("cannot copy {}", original.display()));
            }
            Err(_) if source.blobs().await?.contains(&blob) => {
                bail!("{} is missing, so the folder is damaged", original.display())
            }
            // It was deleted after the catalogue was copied.
            Err(_) => copy.forget_blob(&blob).await?,
        }
    }
    drop(copy);
    fs::rename(staging.path().join(FILE), to.join(FILE))?;
    for folder in
        ["blobs/traces", "blobs/symbols", "blobs", "."].map(|name| File::open(to.join(name))).into_iter().flatten()
    {
        folder.sync_all()?;
    }
    Ok(count)
}
