//! How each side learns that the other is dead.

use core::sync::atomic::{AtomicU32, Ordering};

/// The kernel sets this bit of the futex word; the bits below it are the holder's thread id.
const FUTEX_OWNER_DIED: u32 = 1 << 30;

/// Room for a robust, process-shared `pthread_mutex_t` that its holder never unlocks.
///
/// The kernel marks it when the holder exits, is killed or calls exec. That tells the other side by one load, with no
/// destructor and in any PID namespace.
#[repr(C, align(8))]
pub struct RobustMutex {
    futex: AtomicU32,
    other_fields: [AtomicU32; size_of::<libc::pthread_mutex_t>() / size_of::<u32>() - 1],
}

impl RobustMutex {
    pub fn owner_died(&self) -> bool {
        // Pairs with the kernel's update, which follows the holder's last store.
        self.futex.load(Ordering::Acquire) & FUTEX_OWNER_DIED != 0
    }

    /// The holder's thread id, as its own C library knows it.
    pub fn holder(&self) -> u32 {
        self.futex.load(Ordering::Relaxed) & (FUTEX_OWNER_DIED - 1)
    }

    /// Locks the mutex for the calling thread for the rest of its life.
    ///
    /// # Safety
    /// No living thread holds it, and it stays mapped for as long as the caller lives.
    #[cfg(target_os = "linux")]
    pub unsafe fn hold(&self) {
        const { assert!(size_of::<Self>() == size_of::<libc::pthread_mutex_t>()) };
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
