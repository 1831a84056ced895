//! Resumable uploads, on a folder and on a remote store alike.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use object_store::memory::InMemory;
use tempfile::TempDir;
use tokio_util::bytes::Bytes;

use super::receiver::ChunkLimits;
use super::{ReceivedFile, Receiver, ResumableUploads, UploadId};
use crate::error::{RequestError, is_disk_full};
use crate::storage::{BlobKey, BlobStore, FileStore};

const CONTENT: &str = "0123456789";
const MAX_UPLOAD: u64 = 12;

struct Fixture {
    folder: TempDir,
    files: Arc<FileStore>,
    uploads: ResumableUploads,
    id: UploadId,
}

fn sha256(content: &str) -> String {
    memtrace_binaries::sha256_of(content.as_bytes()).unwrap()
}

fn body(
    pieces: &[Result<&'static str, &'static str>],
) -> stream::Iter<std::vec::IntoIter<Result<Bytes, &'static str>>> {
    stream::iter(pieces.iter().map(|piece| piece.map(Bytes::from)).collect::<Vec<_>>())
}

impl Fixture {
    fn new(is_remote: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let blobs =
            if is_remote { BlobStore::remote(InMemory::new()) } else { BlobStore::in_folder(folder.path()).unwrap() };
        let files = Arc::new(FileStore::open(folder.path(), blobs, 0).unwrap());
        let receiver = Arc::new(Receiver::new(files.clone(), MAX_UPLOAD, 0));
        let uploads = ResumableUploads::new(files.clone(), receiver);
        Self { folder, files, uploads, id: UploadId::new("shop", &sha256(CONTENT)).unwrap() }
    }

    fn both() -> [Self; 2] {
        [Self::new(false), Self::new(true)]
    }

    async fn append(&self, offset: u64, text: &'static str) -> Result<u64> {
        self.uploads.append(&self.id, offset, body(&[Ok(text)])).await
    }

    async fn offset(&self) -> u64 {
        self.uploads.offset(&self.id).await.unwrap()
    }

    /// The file of a local piece.
    fn piece_path(&self, offset: u64, length: u64) -> PathBuf {
        let key = BlobKey::piece(&crate::ids::hash(&["shop", &sha256(CONTENT)]), offset, length);
        self.folder.path().join(key.to_string())
    }

    async fn receive(&self) -> Result<ReceivedFile> {
        self.uploads.complete(&self.id, async |file| Ok(file)).await
    }

    /// The whole file, or the error's message.
    async fn complete(&self) -> String {
        match self.receive().await {
            Ok(received) => fs::read_to_string(received.draft).unwrap(),
            Err(error) => error.to_string(),
        }
    }
}

#[tokio::test]
async fn parts_may_overlap_but_leave_no_gap() {
    for fixture in Fixture::both() {
        assert_eq!(fixture.append(0, "01234").await.unwrap(), 5);
        let gap = fixture.append(6, "6789").await.unwrap_err();
        assert_eq!(gap.to_string(), "only 5 bytes have arrived; go on from there");
        assert_eq!(fixture.append(1, "12").await.unwrap(), 5);
        assert_eq!(fixture.append(4, "456789").await.unwrap(), 10);
        assert_eq!(fixture.uploads.offset(&UploadId::new("other", &sha256(CONTENT)).unwrap()).await.unwrap(), 0);
        assert_eq!(fixture.complete().await, CONTENT);
        assert_eq!(fixture.complete().await, "nothing of that upload is here; send it");
        assert!(fixture.files.blobs().list("segments").await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn what_came_before_a_cut_is_kept() {
    for fixture in Fixture::both() {
        let error = fixture.uploads.append(&fixture.id, 0, body(&[Ok("01"), Ok("2"), Err("reset")])).await.unwrap_err();
        assert_eq!(error.to_string(), "the upload broke off (reset); send it again");
        assert_eq!(fixture.offset().await, 3);
        fixture.append(3, "3456789").await.unwrap();
        assert_eq!(fixture.complete().await, CONTENT);
    }
}

#[tokio::test]
async fn a_pause_ends_a_chunk_with_what_has_come() {
    let fixture = Fixture::new(false);
    let receiver = Receiver::new(fixture.files.clone(), MAX_UPLOAD, 0);
    let mut stalling = body(&[Ok("01"), Ok("23"), Ok("45")]).chain(stream::pending());
    let limits = ChunkLimits { max_bytes: 4, max_pause: Duration::ZERO, max_age: Duration::MAX };
    for expected in ["0123", "45"] {
        let chunk = receiver.receive_chunk(&mut stalling, 0, limits).await.unwrap();
        assert!(chunk.end.is_none());
        assert_eq!(fs::read_to_string(chunk.draft).unwrap(), expected);
    }
}

#[tokio::test]
async fn its_age_ends_a_chunk_although_bytes_keep_coming() {
    let fixture = Fixture::new(false);
    let receiver = Receiver::new(fixture.files.clone(), MAX_UPLOAD, 0);
    let mut steady = body(&[Ok("01"), Ok("23"), Ok("45")]);
    let limits = ChunkLimits { max_bytes: u64::MAX, max_pause: Duration::MAX, max_age: Duration::ZERO };
    for expected in ["01", "23"] {
        let chunk = receiver.receive_chunk(&mut steady, 0, limits).await.unwrap();
        assert!(chunk.end.is_none());
        assert_eq!(fs::read_to_string(chunk.draft).unwrap(), expected);
    }
}

#[tokio::test]
async fn a_file_with_another_hash_is_dropped() {
    for fixture in Fixture::both() {
        fixture.append(0, "012345678X").await.unwrap();
        assert!(fixture.complete().await.starts_with("what has arrived does not have that SHA-256"));
        assert_eq!(fixture.offset().await, 0);
    }
}

#[tokio::test]
async fn of_two_requests_that_complete_an_upload_at_least_one_gets_it_whole() {
    let fixture = Fixture::new(false);
    for (offset, text) in [(0, "012"), (3, "345"), (6, "6789")] {
        fixture.append(offset, text).await.unwrap();
    }
    let mut outcomes: [String; 2] = tokio::join!(fixture.complete(), fixture.complete()).into();
    outcomes.sort();
    assert_eq!(outcomes[0], CONTENT);
    assert!([CONTENT, "nothing of that upload is here; send it"].contains(&outcomes[1].as_str()), "{outcomes:?}");
}

#[tokio::test]
async fn the_first_local_piece_becomes_the_file_without_a_copy() {
    let fixture = Fixture::new(false);
    fixture.append(0, "01234").await.unwrap();
    fixture.append(5, "56789").await.unwrap();
    // While it is open, no other file can get its inode.
    let first = fs::File::open(fixture.piece_path(0, 5)).unwrap();
    let received = fixture.receive().await.unwrap();
    assert_eq!(fs::metadata(&received.draft).unwrap().ino(), first.metadata().unwrap().ino());
    assert_eq!(fs::read_to_string(received.draft).unwrap(), CONTENT);
    assert_eq!(fixture.folder.path().join("segments").read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn an_upload_outlasts_a_failure_to_join_it() {
    let fixture = Fixture::new(false);
    for (offset, text) in [(0, "012"), (3, "345"), (6, "6789")] {
        fixture.append(offset, text).await.unwrap();
    }
    // A relative link is listed like a file, but leads nowhere once it has been moved.
    let last = fixture.piece_path(6, 4);
    fs::rename(&last, last.with_file_name("target")).unwrap();
    std::os::unix::fs::symlink("target", &last).unwrap();
    assert!(fixture.receive().await.is_err());
    assert_eq!(fixture.offset().await, 6);
    fixture.append(6, "6789").await.unwrap();
    assert_eq!(fixture.complete().await, CONTENT);
}

#[tokio::test]
async fn remote_pieces_stay_until_their_file_is_stored() {
    let fixture = Fixture::new(true);
    fixture.append(0, CONTENT).await.unwrap();
    let outage = |_| async { Err::<(), _>(RequestError::Unavailable("down".into()).into()) };
    assert!(fixture.uploads.complete(&fixture.id, outage).await.is_err());
    assert_eq!(fixture.uploads.complete(&fixture.id, |_| async { Ok(fixture.offset().await) }).await.unwrap(), 10);
    assert_eq!(fixture.offset().await, 0);
}

#[tokio::test]
async fn a_connection_that_outlasts_its_upload_leaves_nothing() {
    for fixture in Fixture::both() {
        fixture.append(0, CONTENT).await.unwrap();
        let lingering = stream::once(async {
            assert_eq!(fixture.complete().await, CONTENT);
            Ok::<_, &str>(Bytes::from("56789"))
        });
        let error = fixture.uploads.append(&fixture.id, 5, Box::pin(lingering)).await.unwrap_err();
        assert_eq!(error.to_string(), "only 0 bytes have arrived; go on from there");
        assert!(fixture.files.blobs().list("segments").await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn an_empty_file_can_be_completed() {
    for fixture in Fixture::both() {
        let fixture = Fixture { id: UploadId::new("shop", &sha256("")).unwrap(), ..fixture };
        assert_eq!(fixture.append(0, "").await.unwrap(), 0);
        assert_eq!(fixture.complete().await, "");
    }
}

#[tokio::test]
async fn an_upload_over_the_limit_gives_its_room_back() {
    let fixture = Fixture::new(false);
    fixture.append(0, CONTENT).await.unwrap();
    let error = fixture.append(10, "abc").await.unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(RequestError::TooLarge(_))), "{error}");
    for folder in ["segments", "drafts"] {
        assert_eq!(fixture.folder.path().join(folder).read_dir().unwrap().count(), 0, "{folder}");
    }
}

#[tokio::test]
async fn the_reserve_counts_as_a_full_disk() {
    let fixture = Fixture::new(false);
    let receiver = Receiver::new(fixture.files.clone(), MAX_UPLOAD, u64::MAX);
    assert!(is_disk_full(&receiver.receive(body(&[Ok("0")])).await.err().unwrap()));
}

#[tokio::test]
async fn an_upload_is_abandoned_a_day_after_its_last_part() {
    let fixture = Fixture::new(false);
    let make_old = async || {
        for entry in fixture.files.blobs().list("segments").await.unwrap() {
            let file = fs::File::open(fixture.folder.path().join(entry.key.to_string())).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(25 * 3600)).unwrap();
        }
    };
    fixture.append(0, "01").await.unwrap();
    make_old().await;
    fixture.append(2, "23").await.unwrap();
    fixture.uploads.remove_abandoned().await.unwrap();
    assert_eq!(fixture.offset().await, 4);
    make_old().await;
    fixture.uploads.remove_abandoned().await.unwrap();
    assert_eq!(fixture.offset().await, 0);
}

#[tokio::test]
async fn a_partial_file_of_the_first_release_can_be_resumed() {
    let fixture = Fixture::new(false);
    let partial = fixture.folder.path().join("partial");
    fs::create_dir(&partial).unwrap();
    fs::write(partial.join(crate::ids::hash(&["shop", &sha256(CONTENT)])), "0123").unwrap();
    fixture.uploads.adopt_partial_files(fixture.folder.path()).await.unwrap();
    assert_eq!(fixture.append(4, "456789").await.unwrap(), 10);
    assert_eq!(fixture.complete().await, CONTENT);
    assert!(!partial.exists());
}
