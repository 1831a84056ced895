//! The names of blobs. The server makes every part of a key itself, so none can lead out of the store.

use object_store::path::Path;

/// The folders of the blobs of traces and symbol files.
pub const CATALOGUED_FOLDERS: [&str; 3] = ["traces", "indexes", "symbols"];
/// Holds the segments, the blocks and the dictionaries of services.
pub const SERVICES_FOLDER: &str = "services";
/// Holds a folder for each unfinished upload. Despite its name, it has no segment of a service.
pub const PIECES_FOLDER: &str = "segments";
/// Holds the files that are being written. It exists only on the local disk.
pub const DRAFTS_FOLDER: &str = "drafts";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BlobKey(pub(super) Path);

impl BlobKey {
    /// An upload as it was sent.
    pub fn trace(id: &str) -> Self {
        Self(Path::from_iter(["traces", id]))
    }

    /// The index that one run of a trace's job made.
    pub fn index(id: &str, run: i64) -> Self {
        Self(Path::from_iter(["indexes", &format!("{id}.{run}.sqlite")]))
    }

    pub fn symbol_file(name: &str) -> Self {
        Self(Path::from_iter(["symbols", name]))
    }

    /// Services have millions of blobs, so those are spread over subfolders by the first two characters of their names.
    pub fn of_service(name: &str) -> Self {
        Self(Path::from_iter([SERVICES_FOLDER, name.get(..2).unwrap_or(name), name]))
    }

    pub fn piece(upload: &str, offset: u64, length: u64) -> Self {
        Self(Path::from_iter([PIECES_FOLDER, upload, &format!("{offset}-{length}")]))
    }

    pub(super) fn draft(name: &str) -> Self {
        Self(Path::from_iter([DRAFTS_FOLDER, name]))
    }

    /// Holds the identity of the catalogue that the store belongs to.
    pub(super) fn identity() -> Self {
        Self("identity".into())
    }

    /// The last part of the key.
    pub fn name(&self) -> &str {
        self.0.filename().unwrap_or_default()
    }

    /// All but the last part.
    pub fn folder(&self) -> &str {
        self.0.as_ref().rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    /// For a piece, the bytes of its upload that it holds.
    pub fn piece_range(&self) -> Option<std::ops::Range<u64>> {
        let (offset, length) = self.name().split_once('-')?;
        let offset: u64 = offset.parse().ok()?;
        Some(offset..offset.checked_add(length.parse().ok()?)?)
    }

    pub(super) fn is_of_service(&self) -> bool {
        self.0.prefix_matches(&SERVICES_FOLDER.into())
    }

    pub(super) fn is_piece(&self) -> bool {
        self.0.prefix_matches(&PIECES_FOLDER.into())
    }
}

impl std::fmt::Display for BlobKey {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}
