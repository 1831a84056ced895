//! Partial uploads in the data folder. Each is named by its content, so two connections for one write the same bytes
//! to the same places.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::Result;

use super::{hash, locked};

pub const PARTS_KEPT: Duration = Duration::from_secs(24 * 3600);

/// Empty once the file has been handed on, so that a connection that lingers cannot change it.
pub type Writable = Arc<Mutex<Option<File>>>;

pub struct Parts {
    folder: PathBuf,
    open: Mutex<HashMap<PathBuf, Weak<Mutex<Option<File>>>>>,
}

impl Parts {
    pub fn open(data: &Path) -> Result<Self> {
        let folder = data.join("blobs/partial");
        fs::create_dir_all(&folder)?;
        Ok(Self { folder, open: Mutex::default() })
    }

    pub fn path(&self, project: &str, sha256: &str) -> PathBuf {
        self.folder.join(hash(&[project, sha256]))
    }

    pub fn length(&self, project: &str, sha256: &str) -> u64 {
        self.path(project, sha256).metadata().map_or(0, |status| status.len())
    }

    pub fn writable(&self, path: PathBuf) -> Result<Writable> {
        let mut open = locked(&self.open);
        open.retain(|_, file| file.strong_count() > 0);
        if let Some(file) = open.get(&path).and_then(Weak::upgrade) {
            return Ok(file);
        }
        let file = Arc::new(Mutex::new(Some(File::options().write(true).create(true).truncate(false).open(&path)?)));
        open.insert(path, Arc::downgrade(&file));
        Ok(file)
    }

    /// Moves it to `to`, or without that, removes it.
    pub fn withdraw(&self, path: &Path, to: Option<&Path>) -> std::io::Result<()> {
        let mut open = locked(&self.open);
        open.remove(path).and_then(|file| file.upgrade()).into_iter().for_each(|file| *locked(&file) = None);
        to.map_or_else(|| fs::remove_file(path), |to| fs::rename(path, to))
    }

    pub fn remove_abandoned(&self) -> Result<()> {
        for entry in fs::read_dir(&self.folder)?.flatten() {
            if entry
                .metadata()
                .and_then(|status| status.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > PARTS_KEPT))
            {
                self.withdraw(&entry.path(), None)?;
            }
        }
        Ok(())
    }
}
