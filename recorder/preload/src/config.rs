//! What is learnt about the process once, before any other thread can be in this library, and never changes.

use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::ops::Range;

const MAX_ALLOCATORS: usize = 4;
const MAX_SESSION_ENTRY_BYTES: usize = 96;

pub struct Config {
    /// The addresses of this library.
    pub own_range: Range<u64>,
    /// The addresses of the dynamic loader.
    pub loader_range: Range<u64>,
    /// The addresses of the shared libraries that replace or add to glibc's malloc.
    allocator_ranges: [Range<u64>; MAX_ALLOCATORS],
    allocator_count: usize,
    /// The path of this library, as `LD_PRELOAD` has it.
    pub library_path: &'static CStr,
    /// `MEMTRACE_RECORDING=...`, copied because programs overwrite their first environment to set a title.
    session_entry: [u8; MAX_SESSION_ENTRY_BYTES],
    /// This library was loaded into a running process, and not preloaded.
    pub is_loaded_late: bool,
    /// The `pthread_self` of the thread that initialized this library. Unless that was late, it is the main thread.
    pub initial_thread: u64,
    /// The return address that `makecontext` puts under a coroutine's first function.
    pub coroutine_root: u64,
}

impl Config {
    /// What hooks see until [`set`] is called.
    pub const EMPTY: Self = Self {
        own_range: 0..0,
        loader_range: 0..0,
        allocator_ranges: [const { 0..0 }; MAX_ALLOCATORS],
        allocator_count: 0,
        library_path: c"",
        session_entry: [0; MAX_SESSION_ENTRY_BYTES],
        is_loaded_late: false,
        initial_thread: 0,
        coroutine_root: 0,
    };

    /// Allocators beyond [`MAX_ALLOCATORS`] are ignored.
    pub fn add_allocator(&mut self, range: Range<u64>) {
        if let Some(unused) = self.allocator_ranges.get_mut(self.allocator_count) {
            *unused = range;
            self.allocator_count += 1;
        }
    }

    /// Whether the process has an allocator library besides glibc.
    #[inline(always)]
    pub fn has_allocators(&self) -> bool {
        self.allocator_count > 0
    }

    /// Whether `address` lies in such a library.
    #[inline]
    pub fn is_in_allocator(&self, address: u64) -> bool {
        self.allocator_ranges.iter().take(self.allocator_count).any(|range| range.contains(&address))
    }

    /// An entry that is too long is not the recorder's, and is ignored.
    pub fn set_session_entry(&mut self, entry: &CStr) {
        let bytes = entry.to_bytes_with_nul();
        if let Some(copy) = self.session_entry.get_mut(..bytes.len()) {
            copy.copy_from_slice(bytes);
        }
    }

    pub fn session_entry(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.session_entry).unwrap_or(c"")
    }
}

/// Unlike a `OnceLock`, it is read without a check.
struct ConfigCell(UnsafeCell<Config>);

// SAFETY: only `set` writes to it, whose caller rules out any reader.
unsafe impl Sync for ConfigCell {}

static CONFIG: ConfigCell = ConfigCell(UnsafeCell::new(Config::EMPTY));

#[inline(always)]
pub fn get() -> &'static Config {
    // SAFETY: the contract of `set` keeps the value unchanged while this reference is in use.
    unsafe { &*CONFIG.0.get() }
}

/// # Safety
/// No other thread is in this library, and no earlier result of [`get`] is used afterwards.
pub unsafe fn set(config: Config) {
    // SAFETY: passed on to the caller.
    unsafe { *CONFIG.0.get() = config };
}
