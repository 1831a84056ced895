//! A queue of records from one thread to the recorder.
//!
//! A ring has no memory of its own. Its writer takes a free page of the pool whenever it has filled one, so an idle
//! thread holds 4 KiB and a busy one up to 2 MiB. The writer notes the page's number in the ring, writes a whole record
//! and only then advances `head`, so a thread that is killed half-way leaves nothing half-written. The recorder reads
//! up to `head`; at the end of each page it returns the page to the pool and advances `tail`. A writer that finds its
//! ring full or the pool empty waits. In an attached process or a continuous recording it gives up, and opens a
//! [`crate::Gap`].

use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use crate::page_queue::PageQueue;
use crate::robust_mutex::{RobustList, RobustMutex};

/// The size of a [`Page`], which need not be that of the processor's pages.
pub const PAGE_WORDS: usize = 512;
/// The most pages that one ring may hold: about 5 ms of the fastest allocation. The drain may wait that long for
/// a core on which a batch is being packed.
pub const RING_PAGES: usize = 512;

/// A queue and its owner.
#[repr(C, align(64))]
pub struct Ring {
    /// Held by the writing thread for as long as it lives, except in an attached process.
    pub owner: RobustMutex,
    /// A number from `Control::last_process`; each fork and each exec takes a new one.
    pub process: AtomicU32,
    pub pid: AtomicU32,
    pub tid: AtomicU32,
    /// Whether its thread waits for a snapshot, as one of the states of [`crate::ExitSnapshots`].
    pub exit_state: AtomicU8,
    /// The kernel may fail to mark `owner`, so the recorder must also look whether the process is still there.
    pub needs_liveness_polling: AtomicBool,
    /// Its thread waits until the recorder has dealt with a [`crate::Request`], and has cleared this.
    pub awaits_reply: AtomicBool,
    /// The inode of the PID namespace in which `pid` and `tid` hold, or 0 if unknown.
    pub pid_namespace: AtomicU64,
    /// While its thread waits for a snapshot: where the library's frames end on the stack, and the program's begin.
    pub own_frames_end: AtomicU64,
    pub queue: PageQueue<PAGE_WORDS, RING_PAGES>,
    /// For a thread whose C library keeps no list of robust mutexes.
    pub robust_list: RobustList,
}

/// Holds whole records. One that does not fit starts the next page, after a padding header.
#[repr(C, align(4096))]
pub struct Page(pub [AtomicU64; PAGE_WORDS]);
