//! A cache of values that are each loaded from one blob, which evicts the least recently used by their total weight.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use hashlink::LruCache;
use tokio::sync::OnceCell;

use super::blob_key::BlobKey;

#[derive(Clone)]
pub struct Weighted<T> {
    pub value: T,
    pub weight: u64,
}

/// Empty while its value is being loaded.
type Cell<T> = Arc<OnceCell<Weighted<T>>>;

struct Entry<T> {
    cell: Cell<T>,
    /// What it adds to the total, which is 0 until it is loaded.
    weight: u64,
}

/// A cache of a service's segments has hundreds of thousands of entries, so their total is kept and never summed.
struct Entries<T> {
    by_key: LruCache<BlobKey, Entry<T>>,
    total_weight: u64,
}

impl<T> Entries<T> {
    fn cell(&mut self, key: &BlobKey) -> Cell<T> {
        Arc::clone(&self.by_key.entry(key.clone()).or_insert_with(|| Entry { cell: Cell::default(), weight: 0 }).cell)
    }

    /// Does nothing if the cell was removed while it was being loaded.
    fn set_weight(&mut self, key: &BlobKey, cell: &Cell<T>, weight: u64) {
        if let Some(entry) = self.by_key.peek_mut(key).filter(|entry| Arc::ptr_eq(&entry.cell, cell)) {
            self.total_weight = self.total_weight - entry.weight + weight;
            entry.weight = weight;
        }
    }

    fn remove(&mut self, key: &BlobKey) {
        self.total_weight -= self.by_key.remove(key).map_or(0, |entry| entry.weight);
    }

    fn shrink_to(&mut self, max_weight: u64) {
        while self.total_weight > max_weight
            && let Some((_, evicted)) = self.by_key.remove_lru()
        {
            self.total_weight -= evicted.weight;
        }
    }
}

pub struct BlobCache<T> {
    entries: Mutex<Entries<T>>,
    max_weight: u64,
}

impl<T: Clone> BlobCache<T> {
    pub fn new(max_weight: u64) -> Self {
        Self { entries: Mutex::new(Entries { by_key: LruCache::new_unbounded(), total_weight: 0 }), max_weight }
    }

    fn entries(&self) -> MutexGuard<'_, Entries<T>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Requests that come while a value is being loaded share that loading. A value that is heavier than
    /// `max_weight` is returned, but not kept.
    pub async fn get_or_load(&self, key: &BlobKey, load: impl Future<Output = Result<Weighted<T>>>) -> Result<T> {
        let cell = self.entries().cell(key);
        let Weighted { value, weight } = cell.get_or_try_init(|| load).await?.clone();
        let mut entries = self.entries();
        if weight > self.max_weight {
            entries.remove(key);
        } else {
            entries.set_weight(key, &cell, weight);
            entries.shrink_to(self.max_weight);
        }
        Ok(value)
    }

    pub fn remove(&self, key: &BlobKey) {
        self.entries().remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for each letter in turn, and returns those that had to be loaded. A capital is too heavy for the cache.
    async fn misses(cache: &BlobCache<char>, names: &str) -> String {
        let mut loaded = String::new();
        for name in names.chars() {
            let load = async {
                loaded.push(name);
                Ok(Weighted { value: name, weight: if name.is_uppercase() { cache.max_weight + 1 } else { 1 } })
            };
            assert_eq!(cache.get_or_load(&BlobKey::trace(&name.to_string()), load).await.unwrap(), name);
        }
        loaded
    }

    #[tokio::test]
    async fn the_least_recently_used_goes_first() {
        assert_eq!(misses(&BlobCache::new(2), "abacacb").await, "abcb");
    }

    #[tokio::test]
    async fn a_value_that_cannot_be_kept_evicts_nothing() {
        assert_eq!(misses(&BlobCache::new(2), "abXabX").await, "abXX");
    }

    #[tokio::test]
    async fn a_removed_value_leaves_its_room() {
        let cache = BlobCache::new(2);
        misses(&cache, "ab").await;
        cache.remove(&BlobKey::trace("b"));
        assert_eq!(misses(&cache, "cac").await, "c");
    }
}
