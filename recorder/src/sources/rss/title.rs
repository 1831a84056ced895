//! Notices when a process rewrites its command line, as nginx and PostgreSQL do to label their workers.

const INTERVAL_NS: u64 = 200_000_000;

#[derive(Default)]
pub struct TitleWatcher {
    /// A new title that has been read once.
    candidate: Option<Vec<u8>>,
    next_check_ns: Option<u64>,
}

impl TitleWatcher {
    /// Returns the title if it differs from `written`. One that is read during an exec is the next program's, so it
    /// counts only when it has been read twice in a row.
    pub fn check(&mut self, written: &[u8], now_ns: u64, read: impl FnOnce() -> Option<Vec<u8>>) -> Option<Vec<u8>> {
        if now_ns < *self.next_check_ns.get_or_insert(now_ns + INTERVAL_NS) {
            return None;
        }
        let title = read().filter(|title| title != written);
        if title.is_some() && title != self.candidate {
            self.candidate = title;
            return None;
        }
        self.next_check_ns = None;
        title
    }
}
