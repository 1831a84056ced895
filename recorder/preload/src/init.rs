//! Start-up: learns about the process and, if it was launched by the recorder, joins the recording.

use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use memtrace_shm::allocators::LIBRARY_MARKERS;
use memtrace_shm::{LIBRARY_NAME, SESSION_VARIABLE};

use crate::config::{self, Config};
use crate::descriptors::Descriptors;
use crate::hooks::module_lock::ModuleLock;
use crate::hooks::new_modules;
use crate::hooks::next::{self, Next};
use crate::hooks::{allocators, environment, loader_events, pidfd_spawn};
use crate::loader::{self, Library, LibraryList, SymbolName, initial_stack, symbols};
use crate::patching::OtherThreads;
use crate::{arch, clock, events, process, sandbox, segment, sys, text, thread, tls_table, unwind};

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Returns `next`, ready to be called. A hook can run before this library's constructor, and in that case this runs all
/// of start-up first, which includes joining the recording.
#[inline(always)]
pub fn ensure_initialized(next: &'static Next) -> &'static Next {
    if next.address().is_none() { initialize_for(next) } else { next }
}

#[cold]
fn initialize_for(next: &'static Next) -> &'static Next {
    initialize();
    next.or_missing()
}

/// Runs as the first constructor (`-z initfirst`), or from a hook that is called sooner still. Only the first call does
/// anything.
#[cold]
pub extern "C" fn initialize() {
    start(false);
}

/// Runs before the entry point of a static program, and returns that.
pub extern "C" fn start_static_program() -> u64 {
    // The C library has yet to set a thread pointer. This one also serves the hooks that it calls before it does.
    sys::set_thread_pointer(arch::tls::stand_in_descriptor());
    thread::before_libc(|| start(false));
    initial_stack::entry_point()
}

/// `is_attaching` says that the program has been running. A library that a loader has loaded finds that out itself.
pub fn start(is_attaching: bool) {
    // SAFETY: this runs while the process starts, inside `dlopen`, or before anything leads into this library.
    if HAS_STARTED.swap(true, Relaxed) || unsafe { loader::initialize() }.is_none() {
        return;
    }
    // SAFETY: glibc's list cannot change at start-up or inside `dlopen`, and musl never takes a library off its list.
    let Some(libraries) = (unsafe { LibraryList::new() }) else { return };
    let is_injected = libraries.is_own_injected();
    if is_injected && !tls_table::create() {
        return;
    }
    let lock = ModuleLock::take();
    new_modules::refresh(&libraries, &lock);
    let is_loaded_late = if is_injected { is_attaching } else { !libraries.after_own().any(symbols::is_libc) };
    next::resolve(next_libraries(&libraries, is_loaded_late));

    let mut config = Config::EMPTY;
    config.is_loaded_late = is_loaded_late;
    config.is_injected = is_injected;
    describe_process(&mut config, &libraries);
    find_vdso_clock(&libraries);
    if !is_loaded_late {
        read_environment(&mut config, &libraries);
    }
    // SAFETY: no other thread can reach a hook yet, and a hook that calls this does so before it reads the config.
    unsafe { config::set(config) };
    if !is_loaded_late {
        // SAFETY: `malloc` and `free` were resolved above, if the process can call this library's.
        unsafe { join_session(&libraries, &lock) };
    }
}

/// The libraries whose definitions the hooks stand in for: those after this one in lookup order, or all others if this
/// one was loaded late and so comes last.
fn next_libraries(libraries: &LibraryList, is_loaded_late: bool) -> impl Iterator<Item = Library> {
    let all_if_late = libraries.all().filter(move |&library| is_loaded_late && library != libraries.own());
    all_if_late.chain(libraries.after_own())
}

fn initial_environment() -> impl Iterator<Item = &'static CStr> + Clone {
    // SAFETY: the kernel built the list, and the program has not run yet.
    unsafe { text::c_strings(initial_stack::environment()) }
}

fn read_environment(config: &mut Config, libraries: &LibraryList) {
    if let Some(entry) = initial_environment().find(|entry| text::variable_value(entry, SESSION_VARIABLE).is_some()) {
        config.set_session_entry(entry);
    }
    let is_own = |path: &&[u8]| path.windows(LIBRARY_NAME.len()).any(|part| part == LIBRARY_NAME.as_bytes());
    let if_injected = || environment::preloaded_paths(initial_environment()).find(is_own).unwrap_or(&[]);
    config.set_library_path(if config.is_injected { if_injected() } else { libraries.own().name().to_bytes() });
}

fn describe_process(config: &mut Config, libraries: &LibraryList) {
    config.own_range = libraries.own().address_range();
    for library in next_libraries(libraries, config.is_loaded_late) {
        if symbols::defines(library, "_rtld_global") {
            config.loader_code = library.code_ranges().next().unwrap_or(0..0);
        } else if symbols::is_glibc(library) {
            config.glibc_range = library.address_range();
        } else if !library.is_program() && LIBRARY_MARKERS.into_iter().any(|name| symbols::defines(library, name)) {
            config.add_allocator(library.address_range());
        }
    }
    if !config.is_injected {
        config.initial_thread = arch::tls::thread_pointer();
    }
    config.coroutine_root = unwind::find_coroutine_root();
}

/// The loader lists the vDSO among the libraries.
fn find_vdso_clock(libraries: &LibraryList) {
    let name = SymbolName::new(arch::elf::VDSO_CLOCK_GETTIME);
    if let Some(address) = libraries.all().find_map(|library| symbols::function(library, name)) {
        // SAFETY: it is the function of that name.
        unsafe { clock::set_vdso_function(address) };
    }
}

/// # Safety
/// As for [`process::join`].
unsafe fn join_session(libraries: &LibraryList, lock: &ModuleLock) {
    let Some(pool) = segment::map_pool(Descriptors::named_in(initial_environment())) else { return };
    sandbox::note_start();
    ModuleLock::release_in_children();
    // SAFETY: the kernel built the list, and the program has not run yet.
    let arguments = unsafe { text::c_strings(initial_stack::arguments()) };
    // SAFETY: passed on to the caller.
    if !unsafe { process::join(pool, arguments) } {
        return;
    }
    if !config::get().is_injected {
        pidfd_spawn::redirect(libraries);
        if !allocators::redirect(libraries) {
            events::unredirected();
        }
        loader_events::watch(libraries, pool.control.allows_patches.load(Relaxed), OtherThreads::Absent, lock);
    }
    // SAFETY: the program has one thread.
    unsafe { new_modules::patch_added(libraries, OtherThreads::Absent, lock) };
}
