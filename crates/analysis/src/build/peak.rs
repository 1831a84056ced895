//! Finds each site's share of the heap's peak in one pass.
//!
//! A growing heap reaches a new peak with nearly every allocation, so copying all sites each time would be quadratic.
//! Instead a new peak only gets the next number. A site that has not changed since then still holds what it held at
//! the peak. So a site saves its live bytes, with that number, just before its first change after a peak. At the end,
//! a site whose saved number is the last peak's has its share saved, and for any other it is its current live bytes.

use crate::profile::{BlockChange, Entry, HeapCounts, SiteId, Totals, add_wrapping, get_or_grow};

#[derive(Clone, Copy, Default)]
struct SavedShare {
    peak_number: u64,
    bytes: i64,
}

#[derive(Default)]
pub struct PeakTracker {
    live_bytes: i64,
    peak_bytes: i64,
    time_ns: u64,
    peak_number: u64,
    /// By site.
    shares: Vec<SavedShare>,
}

impl PeakTracker {
    /// The current live bytes of all sites.
    pub fn live_bytes(&self) -> i64 {
        self.live_bytes
    }

    /// The first time at which the heap was at its highest.
    pub fn time_ns(&self) -> u64 {
        self.time_ns
    }

    /// Must be called before the entry is applied to `totals`.
    #[inline(always)]
    pub fn observe(&mut self, entry: &Entry, totals: &Totals, time_ns: u64) {
        self.save_share(entry.site, totals);
        self.follow(std::iter::once(entry.live_change()), time_ns);
    }

    /// Observes changes of one time, and applies them to `totals`. Those before a new peak have no share to save.
    ///
    /// `visit` is called in the same loop. Changes often repeat a site, so each addition waits for the one before. In
    /// one loop, the waits of the different sums overlap.
    #[inline(always)]
    pub fn apply_changes(
        &mut self,
        changes: &[BlockChange],
        totals: &mut Totals,
        time_ns: u64,
        mut visit: impl FnMut(&BlockChange),
    ) {
        let rising = self.follow(changes.iter().map(|change| change.live_change), time_ns);
        for (index, change) in changes.iter().enumerate() {
            if index >= rising {
                self.save_share(change.site, totals);
            }
            totals.apply_change(change);
            visit(change);
        }
    }

    /// Returns how many of the changes lead up to a new peak, which is 0 if there is none.
    #[inline(always)]
    fn follow(&mut self, changes: impl Iterator<Item = i64>, time_ns: u64) -> usize {
        let mut rising = 0;
        for (count, change) in (1..).zip(changes) {
            add_wrapping(&mut self.live_bytes, change);
            rising = std::hint::select_unpredictable(self.live_bytes > self.peak_bytes, count, rising);
            self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        }
        if rising > 0 {
            self.time_ns = time_ns;
            self.peak_number += 1;
        }
        rising
    }

    #[inline(always)]
    fn save_share(&mut self, site: SiteId, totals: &Totals) {
        let share = get_or_grow(&mut self.shares, site.0 as usize);
        if share.peak_number != self.peak_number {
            *share = SavedShare { peak_number: self.peak_number, bytes: totals.heap_of(site.0 as usize).live };
        }
    }

    /// What each site held at the peak.
    pub fn bytes_by_site(&self, totals: &Totals) -> Vec<i64> {
        let at_peak = |(share, counts): (SavedShare, &HeapCounts)| {
            if share.peak_number == self.peak_number { share.bytes } else { counts.live }
        };
        self.shares
            .iter()
            .copied()
            .chain(std::iter::repeat(SavedShare::default()))
            .zip(&totals.heap)
            .map(at_peak)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::EntryKind;

    #[test]
    fn sites_keep_their_share_of_the_first_highest_moment() {
        let mut peak = PeakTracker::default();
        let mut totals = Totals::default();
        // The heap is at 60 bytes at times 2 and 4. Site 0 never changes after the peak, and site 3 only then.
        for (time_ns, (site, bytes)) in (0..).zip([(0, 10), (1, 20), (2, 30), (1, -20), (3, 20), (2, -25)]) {
            let entry = Entry::new(EntryKind::Adjust, SiteId(site), bytes);
            peak.observe(&entry, &totals, time_ns);
            totals.apply(&entry);
        }
        assert_eq!(peak.bytes_by_site(&totals), [10, 20, 30, 0]);
        assert_eq!((peak.time_ns(), peak.live_bytes()), (2, 35));
    }
}
