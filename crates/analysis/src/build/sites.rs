//! Gives each pair of a thread and a stack its id.

use rustc_hash::FxHashMap;

use crate::arch::prefetch;
use crate::profile::{Site, SiteId, StackId, ThreadId, get_or_grow};

/// The thread that last used a stack, and their site.
#[derive(Clone, Copy, Default)]
struct RecentUse {
    thread: ThreadId,
    site: SiteId,
    /// It has been displaced before, so the hash table has it already.
    is_in_table: bool,
}

/// Most stacks are used by one thread at a time. So an array by stack spares most events a hash look-up, and most
/// sites a place in the hash table.
pub struct SiteTable {
    sites: Vec<Site>,
    /// By stack.
    recent: Vec<RecentUse>,
    /// The sites that another thread has pushed out of `recent`.
    displaced: FxHashMap<Site, SiteId>,
}

impl Default for SiteTable {
    fn default() -> Self {
        Self { sites: vec![Site::default()], recent: Vec::new(), displaced: FxHashMap::default() }
    }
}

impl SiteTable {
    #[inline(always)]
    pub fn intern(&mut self, thread: ThreadId, stack: StackId) -> SiteId {
        match self.recent.get(stack.0 as usize) {
            Some(recent) if recent.thread == thread => recent.site,
            _ => self.intern_slowly(Site { thread, stack }),
        }
    }

    #[inline(never)]
    fn intern_slowly(&mut self, site: Site) -> SiteId {
        let recent = get_or_grow(&mut self.recent, site.stack.0 as usize);
        if recent.thread != ThreadId(0) && !recent.is_in_table {
            self.displaced.insert(Site { thread: recent.thread, ..site }, recent.site);
        }
        let known = self.displaced.get(&site).copied();
        let id = known.unwrap_or_else(|| {
            self.sites.push(site);
            SiteId(self.sites.len() as u32 - 1)
        });
        *recent = RecentUse { thread: site.thread, site: id, is_in_table: known.is_some() };
        id
    }

    #[inline(always)]
    pub fn prefetch(&self, stack: StackId) {
        prefetch(&self.recent, stack.0 as usize);
    }

    pub fn thread_of(&self, site: SiteId) -> ThreadId {
        self.sites[site.0 as usize].thread
    }

    pub fn count(&self) -> usize {
        self.sites.len()
    }

    pub fn finish(self) -> Vec<Site> {
        self.sites
    }
}
