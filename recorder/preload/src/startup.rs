//! What is learnt once, before any other thread can be in this library, and never changes.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char};
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};

use memtrace_shm::{Kind, SESSION_VARIABLE, SessionInfo};

use crate::loader::{self, Library};
use crate::{hooks, process, thread, unwind};

pub struct Startup {
    /// The addresses of this library.
    pub own: Range<u64>,
    pub loader: Range<u64>,
    /// The addresses of the shared libraries that replace or add to glibc's malloc.
    allocators: [Range<u64>; 4],
    allocator_count: usize,
    pub library_path: &'static CStr,
    /// `MEMTRACE_RECORDING=...`, copied because programs overwrite their first environment to set a title.
    session_entry: [u8; 96],
    /// It was loaded into a running process, and not preloaded.
    pub is_late: bool,
    pub first_thread: u64,
    pub coroutine_root: u64,
}

struct Cell(UnsafeCell<Startup>);

// SAFETY: it is written only by `initialize`, before a second thread can call a hook.
unsafe impl Sync for Cell {}

static STARTUP: Cell = Cell(UnsafeCell::new(Startup {
    own: 0..0,
    loader: 0..0,
    allocators: [const { 0..0 }; 4],
    allocator_count: 0,
    library_path: c"",
    session_entry: [0; 96],
    is_late: false,
    first_thread: 0,
    coroutine_root: 0,
}));

#[inline(always)]
pub fn get() -> &'static Startup {
    // SAFETY: see `Cell`.
    unsafe { &*STARTUP.0.get() }
}

impl Startup {
    #[inline(always)]
    pub fn has_allocators(&self) -> bool {
        self.allocator_count > 0
    }

    #[inline]
    pub fn is_in_allocator(&self, address: u64) -> bool {
        self.allocators.iter().take(self.allocator_count).any(|range| range.contains(&address))
    }

    pub fn session_entry(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.session_entry).unwrap_or(c"")
    }
}

unsafe extern "C" {
    /// Points at `argc`, which `argv` and the environment follow.
    static __libc_stack_end: *const usize;
    static _DYNAMIC: u8;
}

pub fn main_stack_top() -> u64 {
    // SAFETY: the loader sets it before any library runs.
    unsafe { __libc_stack_end as u64 }
}

/// `argv` and the first environment. libc's own copies are not set yet, since this library is initialized first.
fn arguments_and_environment() -> (*const *const c_char, *const *const c_char) {
    // SAFETY: the System V ABI fixes this layout.
    unsafe { (__libc_stack_end.add(1).cast(), __libc_stack_end.add(*__libc_stack_end + 2).cast()) }
}

/// # Safety
/// `list` is null, or a null-terminated array of C strings that outlive the iterator.
pub unsafe fn strings<'a>(list: *const *const c_char) -> impl Iterator<Item = &'a CStr> + Clone {
    // SAFETY: passed on to the caller.
    let at = move |index: usize| unsafe { list.as_ref().and_then(|_| (*list.add(index)).as_ref()) };
    // SAFETY: as above.
    (0..).map_while(at).map(|first| unsafe { CStr::from_ptr(first) })
}

pub fn value_of<'a>(entry: &'a CStr, name: &str) -> Option<&'a [u8]> {
    entry.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

pub fn own_library() -> Option<Library> {
    loader::libraries().find(|library| library.has_dynamic_section(&raw const _DYNAMIC))
}

/// Runs as the first constructor (`-z initfirst`), or from a hook that is called sooner still.
#[cold]
pub extern "C" fn initialize() {
    static BEGUN: AtomicBool = AtomicBool::new(false);
    if BEGUN.swap(true, Ordering::Relaxed) {
        return;
    }
    let Some(own) = own_library() else { return };
    let is_late = !own.following().any(|library| library.defines("gnu_get_libc_version"));
    let others = || loader::libraries().filter(|it| it.key() != own.key() && is_late).chain(own.following());
    hooks::resolve(others());

    let (arguments, environment) = arguments_and_environment();
    // SAFETY: the kernel built the list.
    let mut entries = unsafe { strings(if is_late { core::ptr::null() } else { environment }) };
    let entry = entries.find(|entry| value_of(entry, SESSION_VARIABLE).is_some());
    {
        // SAFETY: see `Cell`; no shared reference is live, as nothing in this block calls `get`.
        let startup = unsafe { &mut *STARTUP.0.get() };
        (startup.library_path, startup.is_late) = (own.name(), is_late);
        if !loader::initialize() {
            return;
        }
        startup.own = own.extent();
        describe_libraries(startup, others());
        startup.first_thread = thread::descriptor();
        startup.coroutine_root = unwind::coroutine_root();
        let bytes = entry.map_or(&[][..], CStr::to_bytes_with_nul);
        if let Some(copy) = startup.session_entry.get_mut(..bytes.len()) {
            copy.copy_from_slice(bytes);
        }
    }
    let session_info = entry.and_then(|entry| SessionInfo::parse(value_of(entry, SESSION_VARIABLE)?));
    let Some(pool) = session_info.as_ref().and_then(process::find_pool) else { return };
    // SAFETY: the kernel built the list.
    if process::join(pool, unsafe { strings(arguments) }) && !hooks::redirect(own) {
        hooks::report_unredirected();
    }
}

fn describe_libraries(startup: &mut Startup, libraries: impl Iterator<Item = Library>) {
    for library in libraries {
        if library.defines("_rtld_global") {
            startup.loader = library.extent();
        } else if hooks::is_allocator(library)
            && let Some(place) = startup.allocators.get_mut(startup.allocator_count)
        {
            *place = library.extent();
            startup.allocator_count += 1;
        }
    }
}

extern "C" fn note_exit() {
    thread::record(|thread| thread.ring.write(Kind::Exiting, &[]));
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = initialize;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = note_exit;
