//! The memory that the recorder shares with every traced process.
//!
//! Each thread owns a [`Ring`]. Its pages are lent from one stock as it fills, so an idle thread holds 4 KiB and a
//! busy one up to 1 MiB. The layout is private to one build: the recorder carries the library that writes it.
//! All-zero memory is a valid, empty pool, and neither side trusts an index that it reads here.

#![cfg_attr(not(test), no_std)]

mod bitmap;
mod record;
mod session;

use core::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64, Ordering};

pub use bitmap::Bitmap;
pub use record::{FrameWord, Header, Kind, MAX_PAYLOAD_WORDS, MODULE_SLOTS, ModuleRole, REPORTED_BLOCK};
pub use session::{Message, SESSION_VARIABLE, SessionInfo, is_foreign_program};

/// Threads that can be recorded at once, over all processes.
pub const RINGS: usize = 16_384;
/// More than [`RINGS`], so that pages stay in circulation when every ring holds one.
pub const PAGES: usize = 20_480;
pub const PAGE_WORDS: usize = 512;
/// The most pages that one ring may hold: about 2 ms of the fastest allocation.
pub const RING_PAGES: usize = 256;

#[repr(C)]
pub struct Pool {
    pub control: Control,
    pub rings_taken: Bitmap<{ RINGS / 64 }>,
    /// Rings whose owner fields are filled in and that the recorder has not noticed yet.
    pub rings_new: Bitmap<{ RINGS / 64 }>,
    pub pages_taken: Bitmap<{ PAGES / 64 }>,
    pub rings: [Ring; RINGS],
    pub pages: [Page; PAGES],
}

#[repr(C, align(64))]
pub struct Control {
    /// Tells this pool from another segment that has inherited its id.
    pub token: AtomicU64,
    pub recorder: RobustMutex,
    pub closed: AtomicBool,
    /// Stamps are TSC readings; otherwise see [`Control::next_stamp`].
    pub uses_tsc: AtomicBool,
    /// Compare every stack with the system unwinder's.
    pub checks_stacks: AtomicBool,
    /// The mean number of bytes between two recorded blocks; 0 records all.
    pub sample_bytes: AtomicU64,
    /// Where a process that was already running has mapped the pool, once it has joined.
    pub attached_at: AtomicU64,
    pub last_process: AtomicU32,
    pub last_stamp: AtomicU64,
    pub lost_events: AtomicU64,
    pub stacks_checked: AtomicU64,
    pub stacks_differing: AtomicU64,
}

impl Control {
    /// Whether anyone will still read what is written.
    pub fn is_open(&self) -> bool {
        !self.closed.load(Ordering::Relaxed) && !self.recorder.owner_died()
    }

    /// A stamp for machines whose TSC is not trusted. Their clock may be coarse, so the shared word breaks ties.
    pub fn next_stamp(&self, monotonic_ns: u64) -> u64 {
        let next = |last: u64| monotonic_ns.max(last.wrapping_add(1));
        let (Ok(last) | Err(last)) =
            self.last_stamp.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |l| Some(next(l)));
        next(last)
    }
}

/// Room for a robust, process-shared `pthread_mutex_t` that its holder never unlocks.
///
/// The kernel marks it when the holder exits, is killed or calls exec. That tells the other side by one load, with no
/// destructor and in any PID namespace.
#[repr(C, align(8))]
pub struct RobustMutex {
    futex: AtomicU32,
    rest: [AtomicU32; 9],
}

impl RobustMutex {
    const OWNER_DIED: u32 = 1 << 30;

    pub fn owner_died(&self) -> bool {
        // Pairs with the kernel's update, which follows the holder's last store.
        self.futex.load(Ordering::Acquire) & Self::OWNER_DIED != 0
    }

    /// The holder's thread id, as its own C library knows it.
    pub fn holder(&self) -> u32 {
        self.futex.load(Ordering::Relaxed) & (Self::OWNER_DIED - 1)
    }

    /// Locks the mutex for the calling thread for the rest of its life.
    ///
    /// # Safety
    /// No living thread holds it, and it stays mapped for as long as the caller lives.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub unsafe fn hold(&self) {
        let mutex = core::ptr::from_ref(self).cast::<libc::pthread_mutex_t>().cast_mut();
        let mut attributes = core::mem::MaybeUninit::uninit();
        // SAFETY: `self` has the size and alignment of a mutex and is interior-mutable throughout.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            if libc::pthread_mutex_init(mutex, attributes.as_ptr()) == 0 {
                libc::pthread_mutex_trylock(mutex);
            } else {
                // Emulators lack robust futexes. The recorder then sees only whole processes end.
                self.futex.store(0, Ordering::Relaxed);
            }
        }
    }
}

/// A queue of records with one writing thread. Positions count words from the ring's first use.
#[repr(C, align(64))]
pub struct Ring {
    pub owner: RobustMutex,
    /// A number from [`Control::last_process`]; each fork and each exec takes a new one.
    pub process: AtomicU32,
    pub pid: AtomicU32,
    pub tid: AtomicU32,
    /// The inode of the PID namespace in which `pid` and `tid` hold, or 0 if unknown.
    pub pid_namespace: AtomicU64,
    /// The end of what is written. The owner's release store pairs with the recorder's acquire load.
    pub head: Position,
    /// The end of what is read. The recorder's release store pairs with the owner's acquire load.
    pub tail: Position,
    pages: [AtomicU16; RING_PAGES],
}

impl Ring {
    /// The entry that names the page behind `position`.
    pub fn page_at(&self, position: u64) -> &AtomicU16 {
        &self.pages[(position / PAGE_WORDS as u64) as usize % RING_PAGES]
    }
}

/// On a cache line of its own, since writer and reader run on different cores.
#[repr(C, align(64))]
pub struct Position(pub AtomicU64);

/// Whole records; one that does not fit starts the next page, after a [`Kind::Padding`] word.
#[repr(C, align(4096))]
pub struct Page(pub [AtomicU64; PAGE_WORDS]);
