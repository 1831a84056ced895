//! Uploads that are sent in parts.
//!
//! What arrives is stored as pieces: blobs in the upload's folder, each named for the range of bytes that it holds.
//! The store is the only state, so an upload outlasts a restart, and each of its requests may reach another replica. An
//! upload is named by the hash of its content, so two connections that overlap send the same bytes, and need no lock.
//! The last request joins the pieces, and checks the hash.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, stream};
use memtrace_model::api::SymbolReceipt;
use tempfile::NamedTempFile;

use super::completions::Completions;
use super::receiver::{Body, ChunkLimits, ReceivedFile, Receiver};
use crate::error::RequestError;
use crate::ids::hash;
use crate::storage::{BlobKey, FileStore, PIECES_FOLDER, is_not_found};

/// An upload is dropped when nothing of it has arrived for this long.
const MAX_IDLE: Duration = Duration::from_secs(24 * 3600);
/// The size bounds what a crash of the server loses. A pause ends a piece too, since the connection may be dead
/// without our knowing, and the client may be about to ask on another one how much has arrived. The age bounds
/// how far that answer lags on a link that is slow but steady.
const PIECE_LIMITS: ChunkLimits =
    ChunkLimits { max_bytes: 64 << 20, max_pause: Duration::from_millis(200), max_age: Duration::from_secs(3) };

const CONCURRENT_REMOVALS: usize = 8;

/// Names an upload. Projects do not share uploads, so that one cannot spoil or claim another's.
pub struct UploadId {
    name: String,
    sha256: String,
}

impl UploadId {
    pub fn new(project: &str, sha256: &str) -> Result<Self> {
        let is_valid = sha256.len() == 64 && sha256.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        ensure!(is_valid, RequestError::Invalid("an upload is named by its SHA-256 in lower-case hexadecimal".into()));
        Ok(Self { name: hash(&[project, sha256]), sha256: sha256.into() })
    }

    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    fn folder(&self) -> String {
        format!("{PIECES_FOLDER}/{}", self.name)
    }
}

struct Piece {
    key: BlobKey,
    range: Range<u64>,
    modified: SystemTime,
}

pub struct ResumableUploads {
    files: Arc<FileStore>,
    receiver: Arc<Receiver>,
    pub trace_completions: Completions<()>,
    pub symbol_completions: Completions<SymbolReceipt>,
}

impl ResumableUploads {
    pub fn new(files: Arc<FileStore>, receiver: Arc<Receiver>) -> Self {
        Self { files, receiver, trace_completions: Completions::default(), symbol_completions: Completions::default() }
    }

    /// The upload's pieces up to the first gap.
    async fn pieces(&self, upload: &UploadId) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        for entry in self.files.blobs().list(&upload.folder()).await? {
            if let Some(range) = entry.key.piece_range() {
                pieces.push(Piece { key: entry.key, range, modified: entry.modified });
            }
        }
        pieces.sort_by_key(|piece| piece.range.start);
        let mut contiguous = Vec::new();
        let mut end = 0;
        for piece in pieces {
            if piece.range.start > end {
                break;
            }
            end = end.max(piece.range.end);
            contiguous.push(piece);
        }
        Ok(contiguous)
    }

    /// How many bytes have arrived, from the start of the file and without a gap.
    pub async fn offset(&self, upload: &UploadId) -> Result<u64> {
        Ok(self.pieces(upload).await?.iter().map(|piece| piece.range.end).max().unwrap_or(0))
    }

    /// Fails unless all bytes before `offset` have arrived. Returns the upload's offset.
    async fn check_no_gap(&self, upload: &UploadId, offset: u64) -> Result<u64> {
        let arrived = self.offset(upload).await?;
        ensure!(
            offset <= arrived,
            RequestError::Conflict(format!("only {arrived} bytes have arrived; go on from there"))
        );
        Ok(arrived)
    }

    /// Stores a body that belongs at `offset`, and returns the upload's new offset. What has come before a cut is kept.
    pub async fn append(&self, upload: &UploadId, offset: u64, body: impl Body) -> Result<u64> {
        let arrived = self.check_no_gap(upload, offset).await?;
        let error = match self.store_pieces(upload, offset, body).await {
            Ok(end) => return Ok(end.max(arrived)),
            Err(error) => error,
        };
        let can_resume = matches!(error.downcast_ref(), Some(RequestError::Invalid(_) | RequestError::Conflict(_)));
        if !can_resume {
            self.delete_if_local(upload).await;
        }
        Err(error)
    }

    /// Returns the offset at which the body ended.
    async fn store_pieces(&self, upload: &UploadId, mut offset: u64, mut body: impl Body) -> Result<u64> {
        let mut limits = PIECE_LIMITS;
        loop {
            let chunk = self.receiver.receive_chunk(&mut body, offset, limits).await?;
            // An empty file needs a piece too.
            if chunk.length > 0 || offset == 0 {
                // Another connection may have completed the upload, and this piece would then lie unused for a day.
                self.check_no_gap(upload, offset).await?;
                self.files.persist(chunk.draft, &BlobKey::piece(&upload.name, offset, chunk.length)).await?;
            }
            offset += chunk.length;
            if let Some(end) = chunk.end {
                end?;
                return Ok(offset);
            }
            // A link that keeps pausing must not make several pieces a second.
            if chunk.length < limits.max_bytes {
                limits.max_pause = limits.max_age.min(2 * limits.max_pause);
            }
        }
    }

    /// Turns the pieces into one file, and gives that to `store`. They are gone afterwards, even if the file has the
    /// wrong hash. Remote pieces stay until `store` has ended, and through an outage, so that a request that is
    /// repeated meanwhile, at any replica, does not need the file again.
    pub async fn complete<T, F>(&self, upload: &UploadId, store: impl FnOnce(ReceivedFile) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let absent = || RequestError::Conflict("nothing of that upload is here; send it".into());
        let mut pieces = self.pieces(upload).await?;
        ensure!(!pieces.is_empty(), absent());
        // Where pieces overlap, the later one wins.
        pieces.sort_by_key(|piece| piece.modified);
        let draft = match self.join(upload, &pieces).await {
            Ok(draft) => draft,
            // Another request is completing the same upload. It is ahead, and needs the remaining pieces.
            Err(error) if is_not_found(&error) => bail!(absent()),
            Err(error) => return Err(error),
        };
        let received = ReceivedFile::hash(draft).await?;
        let mismatch = "what has arrived does not have that SHA-256, and was dropped; send it again";
        let outcome = if received.sha256 == upload.sha256 {
            store(received).await
        } else {
            Err(RequestError::Conflict(mismatch.into()).into())
        };
        let is_outage =
            matches!(&outcome, Err(error) if matches!(error.downcast_ref(), Some(RequestError::Unavailable(_))));
        if !is_outage || !self.files.blobs().is_remote() {
            let remove = |piece: Piece| async move { self.files.remove(&piece.key).await };
            stream::iter(pieces).for_each_concurrent(CONCURRENT_REMOVALS, remove).await;
        }
        outcome
    }

    /// Moves the pieces into a draft, which needs no spare room if they are local. If the disk or the store fails
    /// meanwhile, the upload can be resumed: the local pieces that were used up are put back as one.
    async fn join(&self, upload: &UploadId, pieces: &[Piece]) -> Result<NamedTempFile> {
        let mut draft = self.files.new_draft()?;
        let mut joined_bytes = 0;
        for piece in pieces {
            if let Err(error) = self.files.move_into(&piece.key, &mut draft, piece.range.start).await {
                if joined_bytes > 0 && !self.files.blobs().is_remote() && !is_not_found(&error) {
                    draft.as_file().set_len(joined_bytes)?;
                    self.files.persist(draft, &BlobKey::piece(&upload.name, 0, joined_bytes)).await?;
                }
                return Err(error);
            }
            if piece.range.start <= joined_bytes {
                joined_bytes = joined_bytes.max(piece.range.end);
            }
        }
        Ok(draft)
    }

    /// Deletes an upload that cannot be finished, if it is on the local disk, which may well be what is full.
    async fn delete_if_local(&self, upload: &UploadId) {
        if !self.files.blobs().is_remote() {
            for entry in self.files.blobs().list(&upload.folder()).await.unwrap_or_default() {
                self.files.remove(&entry.key).await;
            }
        }
    }

    pub async fn remove_abandoned(&self) -> Result<()> {
        self.trace_completions.forget_finished();
        self.symbol_completions.forget_finished();
        let entries = self.files.blobs().list(PIECES_FOLDER).await?;
        let recent = entries.iter().filter(|entry| entry.age() <= MAX_IDLE);
        let active_folders: HashSet<_> = recent.map(|entry| entry.key.folder()).collect();
        for entry in &entries {
            if !active_folders.contains(entry.key.folder()) {
                self.files.remove(&entry.key).await;
            }
        }
        Ok(())
    }

    /// Release 0.1.0 kept each unfinished upload as one file in `partial/`. Such a file becomes its first piece.
    pub async fn adopt_partial_files(&self, blobs_folder: &Path) -> Result<()> {
        let folder = blobs_folder.join("partial");
        let Ok(entries) = folder.read_dir() else { return Ok(()) };
        for entry in entries {
            let entry = entry?;
            let key = BlobKey::piece(&entry.file_name().to_string_lossy(), 0, entry.metadata()?.len());
            let draft = self.files.new_draft()?;
            std::fs::rename(entry.path(), draft.path())?;
            self.files.persist(draft, &key).await?;
        }
        Ok(std::fs::remove_dir(folder)?)
    }
}
