//! Finds the addresses that injected calls need in the process's own C library, which may be part of its program.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use memchr::memmem;
use memtrace_binaries::{FileLayout, MappedFile, own_vdso};
use object::{Object, ObjectSegment, ObjectSymbol, ReadRef};

use crate::arch::libc::{SIGNAL_RETURNS, SYSTEM_CALL_AND_RETURN, errno_offset};
use crate::module_cache::{CodeMap, ModuleCache, ModuleHandle, ModuleKind};
use crate::preload::library;
use crate::procfs;

/// The functions in which programs wait for signals or let them in. None of them takes a lock.
const SIGNAL_WAITS: [&str; 16] = [
    "select",
    "pselect",
    "poll",
    "ppoll",
    "epoll_wait",
    "epoll_pwait",
    "pause",
    "sigsuspend",
    "sigprocmask",
    "pthread_sigmask",
    "nanosleep",
    "sleep",
    "usleep",
    "waitpid",
    "accept",
    "read",
];
/// The library's stand-in for `clone`, whose child only exits.
const CLONE_FUNCTION: &str = "memtrace_clone";
/// `__libc_dlopen_mode` acts as `dlopen` with this flag.
const RTLD_DLOPEN: u64 = 0x8000_0000;

#[derive(Clone)]
pub struct Libc {
    pub module: ModuleHandle,
    /// A system call instruction with a return after it.
    pub system_call: u64,
    /// The code that signal handlers return to.
    pub sigreturn_stub: u64,
    /// The functions `clone` and `_exit`. A static program has them only from the preload library.
    pub clone_and_exit: Option<[u64; 2]>,
    /// Where musl keeps the address of its `r_debug`.
    pub musl_debug_pointer: Option<u64>,
    pub glibc: Option<Glibc>,
    auxiliary_vector: Option<Vec<u8>>,
}

/// What it takes to have glibc load a library.
#[derive(Clone)]
pub struct Glibc {
    pub dlopen: u64,
    pub dlopen_flags: u64,
    /// The function `syscall`.
    pub syscall: Range<u64>,
    /// The code of [`SIGNAL_WAITS`].
    pub signal_waits: Vec<Range<u64>>,
    /// The offset of `errno` from the thread pointer.
    pub errno_offset: u64,
}

/// The addresses, as the file numbers them, of a symbol that it exports.
pub fn find_export<'a>(elf: &object::File<'a, impl ReadRef<'a>>, name: &str) -> Option<Range<u64>> {
    let mut definitions = elf.dynamic_symbols().filter(|symbol| symbol.is_definition());
    let symbol = definitions.find(|symbol| symbol.name_bytes() == Ok(name.as_bytes()))?;
    Some(symbol.address()..symbol.address() + symbol.size())
}

fn find_code(elf: &object::File, bytes: &[u8]) -> Option<u64> {
    let mut code = elf.segments().filter(|segment| segment.permissions().executable());
    code.find_map(|segment| Some(segment.address() + memmem::find(segment.data().ok()?, bytes)? as u64))
}

impl Libc {
    pub fn find(pid: u32, modules: &ModuleCache, code_map: &CodeMap) -> Result<Self> {
        let auxiliary_vector = procfs::auxiliary_vector(pid);
        let values = procfs::auxiliary_values(pid).unwrap_or_default();
        let [entry, loader] = [libc::AT_ENTRY, libc::AT_BASE].map(|key| values.get(&key).copied().unwrap_or(0));
        // The loader maps from the top down, so the last glibc is that of the first namespace. musl is its own loader.
        let glibc = code_map.iter().filter(|(_, placement)| modules[placement.module].is_glibc()).last();
        let other = || code_map.iter().find(|(range, _)| range.end > if loader == 0 { entry } else { loader });
        let Some((range, placement)) = glibc.or_else(other) else {
            bail!("it has ended, or is a thread of the kernel")
        };
        let module = &modules[placement.module];
        let mapped = module.open(pid).and_then(|file| MappedFile::of(&file).ok()).with_context(|| {
            format!("its {} has been replaced, and only root can still read it; use sudo", module.file_name())
        })?;
        let elf = mapped.parse().ok().filter(|elf| elf.is_64()).context("it is no 64-bit program")?;

        let find_addresses = || {
            let start_in_file = FileLayout::of(&elf).image_address_near(placement.module_address(range.start))?;
            let placed = |address: u64| address.wrapping_add(range.start).wrapping_sub(start_in_file);
            let symbol = |name: &str| find_export(&elf, name).map(|found| placed(found.start)..placed(found.end));
            let find_glibc = || {
                // Before 2.34, `dlopen` is in a library that the program need not have.
                let private_dlopen = || Some((symbol("__libc_dlopen_mode")?, RTLD_DLOPEN));
                let (dlopen, flag) = symbol("dlopen").map(|dlopen| (dlopen, 0)).or_else(private_dlopen)?;
                let read = |address, length| procfs::memory(pid, address, length);
                Some(Glibc {
                    dlopen: dlopen.start,
                    dlopen_flags: libc::RTLD_NOW as u64 | flag,
                    syscall: symbol("syscall")?,
                    signal_waits: SIGNAL_WAITS.into_iter().filter_map(symbol).collect(),
                    errno_offset: errno_offset(symbol("__errno_location")?.start, read)?,
                })
            };
            // The kernel gives every process the same vDSO.
            let in_vdso = |bytes| Some(values.get(&libc::AT_SYSINFO_EHDR)? + memmem::find(own_vdso(), bytes)? as u64);
            let code = |bytes| find_code(&elf, bytes).map(placed).or_else(|| in_vdso(bytes));
            let own_clone = || find_preloaded_export(modules, code_map, CLONE_FUNCTION).map(|clone| [clone, 0]);
            let exported_clone = symbol("clone").zip(symbol("_exit")).map(|(clone, exit)| [clone.start, exit.start]);
            Some(Self {
                module: placement.module,
                system_call: code(SYSTEM_CALL_AND_RETURN)?,
                sigreturn_stub: SIGNAL_RETURNS.into_iter().find_map(code)?,
                clone_and_exit: own_clone().or(exported_clone),
                musl_debug_pointer: symbol("_dl_debug_addr").map(|pointer| pointer.start),
                glibc: if module.is_glibc() { Some(find_glibc()?) } else { None },
                auxiliary_vector,
            })
        };
        find_addresses()
            .context("its C library lacks the code that a call from outside needs; launch it with the recorder")
    }

    /// After an exec, a call to the addresses that were found would run anything.
    pub fn is_still_in(&self, pid: u32) -> bool {
        procfs::auxiliary_vector(pid) == self.auxiliary_vector
    }
}

/// The address of one of the preload library's exports, if this build is in the process.
fn find_preloaded_export(modules: &ModuleCache, code_map: &CodeMap, name: &str) -> Option<u64> {
    let (range, placement) =
        code_map.iter().find(|(_, placement)| modules[placement.module].kind == ModuleKind::Preload)?;
    let elf = object::File::parse(library::CONTENT).ok()?;
    let start_in_file = FileLayout::of(&elf).image_address_near(placement.module_address(range.start))?;
    Some(range.start - start_in_file + find_export(&elf, name)?.start)
}
