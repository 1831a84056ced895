//! Things that are loaded once for each blob, in the order of their last use.

use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use super::{Blob, locked};

/// Requests that come while it is being loaded share that loading. Its holders keep it when it is dropped from the list.
pub type Slot<T> = Arc<OnceCell<T>>;

pub struct Recent<T>(Mutex<Vec<(Blob, Slot<T>)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Recent<T> {
    pub fn slot_for(&self, blob: &Blob) -> Slot<T> {
        let mut slots = locked(&self.0);
        let slot = slots.iter().position(|(known, _)| known == blob).map(|at| slots.remove(at).1).unwrap_or_default();
        slots.push((blob.clone(), Arc::clone(&slot)));
        slot
    }

    /// Drops the oldest, until the rest weigh at most `most` or their number is `fewest`.
    pub fn trim(&self, most: u64, fewest: usize, weight: impl Fn(&T) -> u64) {
        let (mut slots, weigh) = (locked(&self.0), |slot: &Slot<T>| slot.get().map_or(0, &weight));
        let mut excess = slots.iter().map(|(_, slot)| weigh(slot)).sum::<u64>().saturating_sub(most);
        while excess > 0 && slots.len() > fewest {
            excess = excess.saturating_sub(weigh(&slots.remove(0).1));
        }
    }

    pub fn forget(&self, blob: &Blob) {
        locked(&self.0).retain(|(known, _)| known != blob);
    }
}
