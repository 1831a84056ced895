//! The indexes that were asked about last, kept open.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use memtrace_ingest::Trace;
use tokio::sync::OnceCell;

use super::{Blob, Store, blocking};

const MOST_OPEN: usize = 32;
const MOST_BYTES: usize = 1 << 30;

type Slot = Arc<OnceCell<Arc<Trace>>>;

/// The most recently used is last.
#[derive(Default)]
pub struct Cache(Mutex<Vec<(Blob, Slot)>>);

impl Cache {
    fn slots(&self) -> MutexGuard<'_, Vec<(Blob, Slot)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A page's several requests share one loading.
    pub async fn open(&self, store: &Store, blob: &Blob) -> Result<Arc<Trace>> {
        let load = async || {
            let file = store.local_file(blob).await?;
            let path = file.path.clone();
            blocking(move || Ok(Arc::new(Trace::open_index(&path)?))).await
        };
        self.slot_for(blob).get_or_try_init(load).await.cloned()
    }

    fn slot_for(&self, blob: &Blob) -> Slot {
        let mut slots = self.slots();
        let slot = slots.iter().position(|(known, _)| known == blob).map(|at| slots.remove(at).1).unwrap_or_default();
        let weight = |(_, slot): &(_, Slot)| slot.get().map_or(0, |trace| trace.weight());
        while slots.len() >= MOST_OPEN || slots.iter().map(weight).sum::<usize>() > MOST_BYTES {
            slots.remove(0);
        }
        slots.push((blob.clone(), Arc::clone(&slot)));
        slot
    }

    pub fn forget(&self, blob: &Blob) {
        self.slots().retain(|(known, _)| known != blob);
    }
}
