//! What is learnt about the process once, before any other thread can be in this library, and never changes.

use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::ops::Range;

use memtrace_shm::{SESSION_VARIABLE, SessionInfo};

use crate::text::{self, Buffer};

const MAX_ALLOCATORS: usize = 4;
const MAX_SESSION_ENTRY_BYTES: usize = 96;
const MAX_LIBRARY_PATH_BYTES: usize = 512;

pub struct Config {
    /// The addresses of this library.
    pub own_range: Range<u64>,
    /// The code of glibc's dynamic loader. Other modules may lie between that and its data.
    pub loader_code: Range<u64>,
    /// The addresses of the glibc whose functions this library stands in for. It is empty under musl.
    pub glibc_range: Range<u64>,
    /// The addresses of the shared libraries that replace or add to glibc's malloc. musl is one.
    allocator_ranges: [Range<u64>; MAX_ALLOCATORS],
    allocator_count: usize,
    /// The path of this library, as `LD_PRELOAD` has it.
    library_path: Buffer<MAX_LIBRARY_PATH_BYTES>,
    /// `MEMTRACE_RECORDING=...`, copied because programs overwrite their first environment to set a title.
    session_entry: Buffer<MAX_SESSION_ENTRY_BYTES>,
    /// This library was loaded into a running process, and not preloaded.
    pub is_loaded_late: bool,
    /// The recorder has mapped this library itself, so it has no imports.
    pub is_injected: bool,
    /// The `pthread_self` of the thread that initialized this library. Unless that was late, it is the main thread.
    pub initial_thread: u64,
    /// The return address that `makecontext` puts under a coroutine's first function.
    pub coroutine_root: u64,
}

impl Config {
    /// What hooks see until [`set`] is called.
    pub const EMPTY: Self = Self {
        own_range: 0..0,
        loader_code: 0..0,
        glibc_range: 0..0,
        allocator_ranges: [const { 0..0 }; MAX_ALLOCATORS],
        allocator_count: 0,
        library_path: Buffer::new(),
        session_entry: Buffer::new(),
        is_loaded_late: false,
        is_injected: false,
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
        self.session_entry.set([entry.to_bytes()]);
    }

    pub fn session_entry(&self) -> &CStr {
        self.session_entry.as_c_str()
    }

    pub fn session_info(&self) -> Option<SessionInfo> {
        SessionInfo::parse(text::variable_value(self.session_entry(), SESSION_VARIABLE)?)
    }

    pub fn set_library_path(&mut self, path: &[u8]) {
        self.library_path.set([path]);
    }

    pub fn library_path(&self) -> &CStr {
        self.library_path.as_c_str()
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
