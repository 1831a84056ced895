//! `memtrace backup`, `restore` and `move`.

use std::path::Path;

use anyhow::{Result, ensure};
use memtrace_client::say;
use memtrace_model::units::counted;

use crate::storage::{StorageLocation, TransferScope, transfer};

pub async fn back_up(storage: &StorageLocation, folder: &Path) -> Result<()> {
    copy(storage, &StorageLocation::folder(folder), TransferScope::Essentials).await
}

pub async fn restore(folder: &Path, storage: &StorageLocation) -> Result<()> {
    copy(&StorageLocation::folder(folder), storage, TransferScope::Essentials).await
}

pub async fn move_folder(folder: &Path, storage: &StorageLocation) -> Result<()> {
    ensure!(!storage.is_local(), "say where to, with --database and --store");
    copy(&StorageLocation::folder(folder), storage, TransferScope::Everything).await
}

async fn copy(from: &StorageLocation, to: &StorageLocation, scope: TransferScope) -> Result<()> {
    let count = transfer(from, to, scope).await?;
    say(&format!("copied the catalogue and {} to {to}, and verified them", counted(count as u64, "file")));
    Ok(())
}
