//! The account of the memory that open indexes, running queries and unsent replies take together.

use tokio::sync::watch;

#[derive(Clone, Copy, Default)]
struct Usage {
    bytes: u64,
    /// Those of `bytes` whose release depends on a client.
    reply_bytes: u64,
    running_queries: usize,
}

/// Its clones share the account.
#[derive(Clone)]
pub struct MemoryBudget {
    max_bytes: u64,
    max_running_queries: usize,
    usage: watch::Sender<Usage>,
}

impl MemoryBudget {
    pub fn new(max_bytes: u64, max_running_queries: usize) -> Self {
        Self { max_bytes, max_running_queries, usage: watch::Sender::default() }
    }

    pub fn has_room_for(&self, bytes: u64) -> bool {
        self.fits(&self.usage.borrow(), bytes)
    }

    fn fits(&self, usage: &Usage, bytes: u64) -> bool {
        usage.bytes.saturating_add(bytes) <= self.max_bytes
    }

    /// Counts memory that is in use already.
    pub fn charge(&self, bytes: u64) -> Reservation {
        let mut reservation = Reservation { budget: self.clone(), share: Usage::default() };
        reservation.set_share(Usage { bytes, ..Usage::default() });
        reservation
    }

    /// Waits until something is released, unless `attempt` succeeds, and then repeats it.
    pub async fn retry<T, F: Future<Output = Option<T>>>(&self, attempt: impl Fn() -> F) -> T {
        let mut changes = self.usage.subscribe();
        loop {
            if let Some(result) = attempt().await {
                return result;
            }
            // The sender is `self`'s, so it cannot be gone.
            let _ = changes.changed().await;
        }
    }

    /// Reserves for a query that may start at once.
    ///
    /// A query that does not fit runs alone, or it would never run. It waits for clients only if their replies hold
    /// more than half of the budget.
    pub fn try_start_query(&self, bytes: u64) -> Option<Reservation> {
        let is_admitted = self.usage.send_if_modified(|usage| {
            let fits = usage.running_queries < self.max_running_queries && self.fits(usage, bytes);
            let may_run_alone = usage.running_queries == 0 && usage.reply_bytes <= self.max_bytes / 2;
            if fits || may_run_alone {
                usage.bytes += bytes;
                usage.running_queries += 1;
            }
            fits || may_run_alone
        });
        is_admitted
            .then(|| Reservation { budget: self.clone(), share: Usage { bytes, reply_bytes: 0, running_queries: 1 } })
    }
}

/// A share of the budget, which is given back when this is dropped.
pub struct Reservation {
    budget: MemoryBudget,
    share: Usage,
}

impl Reservation {
    pub fn bytes(&self) -> u64 {
        self.share.bytes
    }

    /// Ends a query's turn, and keeps `bytes` for its reply. No single slow reader can stop all queries, since a reply
    /// counts as half of the budget at most among those that they wait for.
    pub fn keep_for_reply(&mut self, bytes: u64) {
        self.set_share(Usage { bytes, reply_bytes: bytes.min(self.budget.max_bytes / 2), running_queries: 0 });
    }

    fn set_share(&mut self, new: Usage) {
        let old = std::mem::replace(&mut self.share, new);
        self.budget.usage.send_modify(|usage| {
            usage.bytes = usage.bytes - old.bytes + new.bytes;
            usage.reply_bytes = usage.reply_bytes - old.reply_bytes + new.reply_bytes;
            usage.running_queries = usage.running_queries - old.running_queries + new.running_queries;
        });
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set_share(Usage::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexes_and_queries_share_the_bytes() {
        let budget = MemoryBudget::new(100, 9);
        let index = budget.charge(40);
        let _running = [30, 30].map(|bytes| budget.try_start_query(bytes).unwrap());
        assert!(budget.try_start_query(1).is_none());
        drop(index);
        assert!(budget.try_start_query(41).is_none());
        assert!(budget.try_start_query(40).is_some());
    }

    #[test]
    fn a_reply_frees_its_querys_turn_but_not_its_bytes() {
        let budget = MemoryBudget::new(100, 2);
        let [mut first, _second] = [10, 10].map(|bytes| budget.try_start_query(bytes).unwrap());
        assert!(budget.try_start_query(1).is_none());
        first.keep_for_reply(30);
        assert!(budget.try_start_query(61).is_none());
        assert!(budget.try_start_query(60).is_some());
    }

    #[test]
    fn a_query_beyond_the_budget_runs_alone() {
        let budget = MemoryBudget::new(100, 9);
        let small = budget.try_start_query(1).unwrap();
        assert!(budget.try_start_query(500).is_none());
        drop(small);
        let _large = budget.try_start_query(500).unwrap();
        assert!(budget.try_start_query(1).is_none());
    }

    #[test]
    fn one_unread_reply_stops_nothing_but_replies_cannot_pile_up() {
        let budget = MemoryBudget::new(100, 9);
        let mut first = budget.try_start_query(500).unwrap();
        first.keep_for_reply(500);
        let mut second = budget.try_start_query(500).unwrap();
        second.keep_for_reply(500);
        assert!(budget.try_start_query(1).is_none());
        drop(first);
        assert!(budget.try_start_query(1).is_some());
    }
}
