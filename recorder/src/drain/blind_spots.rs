//! Finds what preloading could not see, so that the trace says so instead of showing too little with confidence.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use memchr::memmem;
use memtrace_binaries::open_regular_file;
use memtrace_format::ModuleId;
use memtrace_shm::is_foreign_program;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::files;

const WAY_IN: &str = "report its blocks with memtrace.h or the memtrace-alloc crate";
const MAX_NAMED: usize = 5;

struct Suspect {
    module: ModuleId,
    path: PathBuf,
    file: Option<File>,
    is_program: bool,
}

pub struct BlindSpots {
    /// By process id: programs that were started minus programs that joined, and the last one's path.
    awaited: FxHashMap<u32, (i32, PathBuf)>,
    /// Modules of processes whose every block is seen all the same: they report them, or the allocator is hooked.
    excused: FxHashSet<ModuleId>,
    to_inspect: Option<Sender<Suspect>>,
    inspector: Option<JoinHandle<Vec<(ModuleId, String)>>>,
}

impl BlindSpots {
    pub fn new() -> Self {
        let (to_inspect, suspects) = channel::<Suspect>();
        let inspect = |suspect: Suspect| Some((suspect.module, hidden_allocator(&suspect)?));
        // Reading a large binary would hold up the drain, and by the end a build may have deleted it.
        let inspector = std::thread::spawn(move || suspects.into_iter().filter_map(inspect).collect());
        Self {
            awaited: FxHashMap::default(),
            excused: FxHashSet::default(),
            to_inspect: Some(to_inspect),
            inspector: Some(inspector),
        }
    }

    pub fn expect(&mut self, pid: u32, program: &[u8]) {
        self.awaited.entry(pid).or_default().1 = OsStr::from_bytes(program).into();
        self.count(pid, 1);
    }

    /// The program joined, or its exec failed. This may come before [`Self::expect`], as with `posix_spawn`.
    pub fn account_for(&mut self, pid: u32) {
        self.count(pid, -1);
    }

    fn count(&mut self, pid: u32, change: i32) {
        let (balance, _) = self.awaited.entry(pid).or_default();
        *balance += change;
        if *balance == 0 {
            self.awaited.remove(&pid);
        }
    }

    pub fn inspect(&self, module: ModuleId, path: &Path, file: Option<File>, is_program: bool) {
        self.to_inspect.iter().zip([file]).for_each(|(queue, file)| {
            let _ = queue.send(Suspect { module, path: path.into(), file, is_program });
        });
    }

    pub fn excuse(&mut self, module: ModuleId) {
        self.excused.insert(module);
    }

    /// Codes and messages.
    pub fn finish(&mut self) -> Vec<(&'static str, String)> {
        let programs: BTreeSet<_> = self.awaited.values().filter(|(balance, _)| *balance > 0).map(|it| &it.1).collect();
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        // `ldd` runs the loader alone, which ends before any program would start.
        let is_loader = |path: &Path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld-linux"));
        for program in programs.into_iter().filter(|program| !is_loader(program)) {
            by_cause.entry(cause_of_absence(program)).or_default().push(program.display().to_string());
        }
        let mut found = Vec::new();
        for (cause, mut names) in by_cause {
            if names.len() > MAX_NAMED {
                let more = format!("{} more", names.split_off(MAX_NAMED).len());
                names.push(more);
            }
            found.push(("unseen_process", format!("nothing was recorded of {}: {cause}", names.join(", "))));
        }
        self.to_inspect = None;
        let allocators = self.inspector.take().and_then(|inspector| inspector.join().ok()).unwrap_or_default();
        let unexcused = allocators.into_iter().filter(|(module, _)| !self.excused.contains(module));
        found.extend(unexcused.map(|(_, message)| ("unseen_allocator", message)));
        found
    }
}

fn search_path(program: &Path) -> PathBuf {
    let folders = std::env::var_os("PATH").filter(|_| !program.as_os_str().as_bytes().contains(&b'/'));
    let found =
        folders.and_then(|list| std::env::split_paths(&list).map(|it| it.join(program)).find(|it| it.is_file()));
    found.unwrap_or_else(|| program.into())
}

/// Whether the program's loader would reject the preload library.
pub fn is_foreign(program: &Path) -> bool {
    let mut start = Vec::new();
    let _ = open_regular_file(&search_path(program)).and_then(|file| file.take(1024).read_to_end(&mut start));
    is_foreign_program(&start)
}

fn with_elf<T>(path: &Path, read: impl FnOnce(&object::File<&ReadCache<File>>) -> Option<T>) -> Option<T> {
    read(&object::File::parse(&ReadCache::new(open_regular_file(path).ok()?)).ok()?)
}

const GO: &str = "Go keeps its own heap; profile that with pprof, whose files memtrace opens";

fn cause_of_absence(program: &Path) -> String {
    let path = search_path(program);
    let has_section = |name| with_elf(&path, |elf| Some(elf.section_by_name(name).is_some()));
    if has_section(".go.buildinfo") == Some(true) {
        GO.into()
    } else if has_section(".interp") == Some(false) {
        format!("a static binary loads no library; link it dynamically, or {WAY_IN}")
    } else if is_foreign(&path) {
        format!("only x86-64 programs that use glibc can load the recorder's library; rebuild it so, or {WAY_IN}")
    } else if path.metadata().is_ok_and(|status| status.mode() & (libc::S_ISUID | libc::S_ISGID) != 0) {
        "the loader ignores LD_PRELOAD in a setuid or setgid program; record a copy without that bit, as the user it needs"
            .into()
    } else {
        "it ended before it was loaded, has file capabilities, or ran in a chroot, container or IPC namespace from \
         which the recorder is out of reach; run memtrace-record inside that"
            .into()
    }
}

/// Symbols that give an allocator away, and text that does so in a stripped binary.
const ALLOCATORS: [(&str, &[&str], &[&str]); 3] = [
    ("jemalloc", &["mallocx", "je_mallocx", "_rjem_mallocx"], &["<jemalloc>", ": Error in"]),
    ("mimalloc", &["mi_malloc", "mi_malloc_aligned"], &["mimalloc", ": warning: "]),
    ("tcmalloc", &["tc_malloc", "TCMallocInternalMalloc"], &["tcmalloc", ": large alloc"]),
];

fn hidden_allocator(suspect: &Suspect) -> Option<String> {
    let name = suspect.path.display();
    with_elf(&files::path_to(suspect.file.as_ref()?), |elf| {
        if elf.section_by_name(".go.buildinfo").is_some() {
            return Some(format!("only the C allocations of {name} were recorded: {GO}"));
        }
        let section = |name| elf.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or(&[]);
        let defines = |wanted: &str| {
            // Searching the string tables first spares most binaries a walk over their symbols.
            let is_named =
                [".dynstr", ".strtab"].iter().any(|table| memmem::find(section(table), wanted.as_bytes()).is_some());
            let mut defined = elf.dynamic_symbols().chain(elf.symbols()).filter(|symbol| symbol.is_definition());
            is_named && defined.any(|symbol| symbol.name_bytes() == Ok(wanted.as_bytes()))
        };
        // The markers are in pieces, or this program would find them in itself.
        let contains = |pieces: &[&str]| memmem::find(section(".rodata"), pieces.concat().as_bytes()).is_some();
        let known = ALLOCATORS.iter().find(|(_, symbols, text)| symbols.iter().any(|it| defines(it)) || contains(text));
        let exports_malloc = || elf.dynamic_symbols().any(|it| it.is_definition() && it.name_bytes() == Ok(b"malloc"));
        let allocator =
            known.map(|(name, ..)| *name).or_else(|| (suspect.is_program && exports_malloc()).then_some("a malloc"))?;
        Some(format!(
            "{name} has {allocator} of its own linked in, whose blocks were not recorded; use a shared allocator \
             that is loaded at start-up, or {WAY_IN}"
        ))
    })
}
