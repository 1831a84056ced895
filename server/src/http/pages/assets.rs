//! The viewer's files, which the program carries: `web/`, the WebAssembly module with its glue, and `tables.js`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use include_dir::{Dir, include_dir};
use sha2::{Digest, Sha256};

use super::tables;

/// How many hexadecimal digits a version has.
const VERSION_LENGTH: usize = 12;

// build.rs has Cargo compile this again when a file is added to one of the folders, or removed.
static WEB_FOLDER: Dir = include_dir!("$CARGO_MANIFEST_DIR/../web");
static VIEWER_FOLDER: Dir = include_dir!("$OUT_DIR/viewer");
static TABLES_MODULE: LazyLock<String> = LazyLock::new(tables::javascript_module);

pub static ASSETS: LazyLock<Assets> = LazyLock::new(Assets::collect);

pub struct Assets {
    /// By the path below `/assets/`.
    files: BTreeMap<String, &'static [u8]>,
    version: String,
}

impl Assets {
    fn collect() -> Self {
        let mut files = BTreeMap::from([("tables.js".to_owned(), TABLES_MODULE.as_bytes())]);
        let mut folders = vec![&WEB_FOLDER, &VIEWER_FOLDER];
        while let Some(folder) = folders.pop() {
            folders.extend(folder.dirs());
            files.extend(folder.files().map(|file| (file.path().display().to_string(), file.contents())));
        }
        // Declarations of types are only for the type checker.
        files.retain(|path, _| !path.ends_with(".d.ts"));

        let mut hasher = Sha256::new();
        for (path, content) in &files {
            hasher.update(path);
            hasher.update(content);
        }
        Self { files, version: hex::encode(&hasher.finalize()[..VERSION_LENGTH / 2]) }
    }

    /// A hash of all the files. Pages name their files under it, so a browser may keep those for good, and never
    /// mixes two releases.
    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn get(&self, path: &str) -> Option<&'static [u8]> {
        self.files.get(path).copied()
    }

    pub fn text(&self, path: &str) -> Option<&'static str> {
        str::from_utf8(self.get(path)?).ok()
    }
}

/// Splits a path below `/assets/` into the version of any release, if it starts with one, and the file.
pub fn split_version(path: &str) -> (Option<&str>, &str) {
    let is_version = |text: &str| text.len() == VERSION_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    match path.split_once('/') {
        Some((version, file)) if is_version(version) => (Some(version), file),
        _ => (None, path),
    }
}
