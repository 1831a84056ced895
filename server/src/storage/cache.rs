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
type Entry<T> = Arc<OnceCell<Weighted<T>>>;

pub struct BlobCache<T> {
    entries: Mutex<LruCache<BlobKey, Entry<T>>>,
    max_weight: u64,
}

impl<T: Clone> BlobCache<T> {
    pub fn new(max_weight: u64) -> Self {
        Self { entries: Mutex::new(LruCache::new_unbounded()), max_weight }
    }

    fn entries(&self) -> MutexGuard<'_, LruCache<BlobKey, Entry<T>>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Requests that come while a value is being loaded share that loading. A value that is heavier than
    /// `max_weight` is returned, but not kept.
    pub async fn get_or_load(&self, key: &BlobKey, load: impl Future<Output = Result<Weighted<T>>>) -> Result<T> {
        let entry = Arc::clone(self.entries().entry(key.clone()).or_insert_with(Entry::default));
        let value = entry.get_or_try_init(|| load).await?.value.clone();

        let weight_of = |entry: &Entry<T>| entry.get().map_or(0, |loaded| loaded.weight);
        let mut entries = self.entries();
        let mut total: u64 = entries.iter().map(|(_, entry)| weight_of(entry)).sum();
        while total > self.max_weight
            && let Some((_, evicted)) = entries.remove_lru()
        {
            total = total.saturating_sub(weight_of(&evicted));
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

    #[tokio::test]
    async fn the_least_recently_used_goes_first() {
        let cache = BlobCache::new(2);
        let mut loaded = String::new();
        for name in ["a", "b", "a", "c", "a", "c", "b"] {
            let load = async {
                loaded += name;
                Ok(Weighted { value: name, weight: 1 })
            };
            assert_eq!(cache.get_or_load(&BlobKey::trace(name), load).await.unwrap(), name);
        }
        assert_eq!(loaded, "abcb");
    }
}
