//! The queue in which queries wait for memory, and the indexes that are kept open for them.
//!
//! Queries are admitted in the order in which they came. Only the first in line opens its indexes, so those behind it
//! hold no memory. It closes indexes that nothing uses until it fits, and otherwise waits for queries and replies to end.
//! An index's size is known only once it is open, so the budget can be passed by the indexes of one query.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use hashlink::LruCache;
use memtrace_analysis::Trace;

use super::admitted::Admitted;
use super::budget::{MemoryBudget, Reservation};
use crate::runtime::blocking;
use crate::storage::{BlobKey, FileStore, LocalFile};

/// Each also takes a descriptor, and a file on the disk.
const MAX_OPEN_INDEXES: usize = 32;
/// What a query takes whatever the trace's size: a thread, SQLite's cache, and buffers.
const QUERY_BASE_BYTES: u64 = 4 << 20;

pub struct OpenIndex {
    pub trace: Trace,
    query_bytes: u64,
    /// Its file, if that holds answers.
    answers: Option<LocalFile>,
    _memory: Reservation,
}

pub type OpenIndexes = Vec<Arc<OpenIndex>>;

pub struct QueryQueue {
    files: Arc<FileStore>,
    budget: MemoryBudget,
    /// Held by the first in line. Tokio's mutex is fair.
    turn: Arc<tokio::sync::Mutex<()>>,
    open: Mutex<LruCache<BlobKey, Arc<OpenIndex>>>,
}

impl QueryQueue {
    pub fn new(files: Arc<FileStore>, budget: MemoryBudget) -> Self {
        Self { files, budget, turn: Arc::default(), open: Mutex::new(LruCache::new_unbounded()) }
    }

    fn open_indexes(&self) -> MutexGuard<'_, LruCache<BlobKey, Arc<OpenIndex>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until there is room for a query that needs this many bytes, and no index.
    pub async fn admit_without_index(&self, bytes: u64) -> Reservation {
        let _turn = self.turn.lock().await;
        self.reserve(QUERY_BASE_BYTES + bytes).await
    }

    /// Waits for room, but not in line. That is for work that takes milliseconds, and no more than any query's base.
    pub async fn admit_at_once(&self) -> Reservation {
        self.reserve(QUERY_BASE_BYTES).await
    }

    /// The index's file, unless the index is open and known to hold no answers.
    pub async fn file_with_answers(&self, key: &BlobKey) -> Result<Option<LocalFile>> {
        let known = self.open_indexes().peek(key).map(|index| index.answers.clone());
        match known {
            Some(answers) => Ok(answers),
            None => self.files.local_file(key).await.map(Some),
        }
    }

    /// Waits until there is room for a query on these indexes.
    pub async fn admit(&self, keys: &[BlobKey]) -> Result<Admitted<OpenIndexes>> {
        // A download from a remote store comes first, so that it does not hold up the line.
        let mut files = Vec::new();
        for key in keys {
            let is_open = self.open_indexes().contains_key(key);
            files.push(if is_open { None } else { Some(self.files.local_file(key).await?) });
        }

        let mut turn = self.turn.clone().lock_owned().await;
        let mut indexes = Vec::new();
        for (key, file) in keys.iter().zip(files) {
            if let Some(index) = self.open_indexes().get(key) {
                indexes.push(index.clone());
                continue;
            }
            let file = match file {
                Some(file) => file,
                None => self.files.local_file(key).await?,
            };
            let opening = self.reserve(QUERY_BASE_BYTES).await;
            let path = file.path.clone();
            let trace;
            // The turn goes with the work, which runs to its end even if the client hangs up.
            (trace, turn) = blocking(move || Ok((Trace::open_index(&path)?, turn))).await?;
            drop(opening);
            let memory = self.budget.charge(trace.memory_bytes() as u64);
            let answers = trace.has_stored_answers().then_some(file);
            let index =
                Arc::new(OpenIndex { query_bytes: trace.query_bytes() as u64, trace, answers, _memory: memory });
            self.open_indexes().insert(key.clone(), index.clone());
            indexes.push(index);
        }
        let bytes: u64 = indexes.iter().map(|index| index.query_bytes).sum();
        let reservation = self.reserve(QUERY_BASE_BYTES + bytes).await;
        drop(turn);
        Ok(Admitted { input: indexes, reservation })
    }

    async fn reserve(&self, bytes: u64) -> Reservation {
        let attempt = || async move {
            while let Some(index) = self.take_surplus_index(bytes) {
                // Freeing a million names takes too long for a thread that serves requests.
                let _ = tokio::task::spawn_blocking(move || drop(index)).await;
            }
            self.budget.try_start_query(bytes)
        };
        self.budget.retry(attempt).await
    }

    /// The unused index that was used longest ago, if too many are open or `bytes` more would not fit.
    fn take_surplus_index(&self, bytes: u64) -> Option<Arc<OpenIndex>> {
        let mut open = self.open_indexes();
        if open.len() <= MAX_OPEN_INDEXES && self.budget.has_room_for(bytes) {
            return None;
        }
        let unused = open.iter().find(|(_, index)| Arc::strong_count(index) == 1)?.0.clone();
        open.remove(&unused)
    }

    /// Closes the index as soon as no query uses it.
    pub fn close(&self, key: &BlobKey) {
        self.open_indexes().remove(key);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;
    use crate::test_app::TestApp;

    async fn add_index(app: &TestApp) -> [BlobKey; 1] {
        [BlobKey::index(&app.add_trace("shop", "main;f 1\n").await, 1)]
    }

    #[tokio::test]
    async fn queries_wait_in_order_until_there_is_room() {
        let app = TestApp::new().await;
        let key = add_index(&app).await;
        let queue = QueryQueue::new(app.node.files.clone(), MemoryBudget::new(QUERY_BASE_BYTES * 5 / 2, 9));
        let first = queue.admit(&key).await.unwrap();
        let second = queue.admit(&key).await.unwrap();
        assert!(Arc::ptr_eq(&first.input[0], &second.input[0]));

        let mut third = pin!(queue.admit(&key));
        let mut fourth = pin!(queue.admit(&key));
        assert!(third.as_mut().now_or_never().is_none());
        drop(first);
        assert!(fourth.as_mut().now_or_never().is_none());
        let _third = third.await.unwrap();
        assert!(fourth.as_mut().now_or_never().is_none());
        drop(second);
        fourth.await.unwrap();
    }

    #[tokio::test]
    async fn a_small_index_is_not_searched_for_answers_once_it_is_open() {
        let app = TestApp::new().await;
        let keys = add_index(&app).await;
        let queue = QueryQueue::new(app.node.files.clone(), MemoryBudget::new(9 * QUERY_BASE_BYTES, 9));
        assert!(queue.file_with_answers(&keys[0]).await.unwrap().is_some());
        queue.admit(&keys).await.unwrap();
        assert!(queue.file_with_answers(&keys[0]).await.unwrap().is_none());
    }

    #[tokio::test]
    async fn an_unused_index_is_closed_only_to_make_room() {
        let app = TestApp::new().await;
        let keys = [add_index(&app).await, add_index(&app).await];
        for (max_bytes, stays_open) in [(2 * QUERY_BASE_BYTES, true), (QUERY_BASE_BYTES, false)] {
            let queue = QueryQueue::new(app.node.files.clone(), MemoryBudget::new(max_bytes, 9));
            for key in &keys {
                queue.admit(key).await.unwrap();
            }
            assert_eq!(keys.each_ref().map(|[key]| queue.open_indexes().contains_key(key)), [stays_open, true]);
        }
    }
}
