//! Finds binaries that have an allocator linked in, whose calls never reach the hooks.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};

use memchr::memmem;
use memtrace_binaries::open_regular_file;
use memtrace_format::ModuleId;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache};
use rustc_hash::FxHashSet;

use super::advice::{GO_HEAP, GO_SECTION, REPORT_BLOCKS};
use crate::procfs::files;

/// What gives an allocator away.
struct Signature {
    name: &'static str,
    symbols: &'static [&'static str],
    /// A message of the allocator's, for stripped binaries. It is in pieces, or this program would find it in itself.
    text: [&'static str; 2],
}

const SIGNATURES: [Signature; 3] = [
    Signature {
        name: "jemalloc",
        symbols: &["mallocx", "je_mallocx", "_rjem_mallocx"],
        text: ["<jemalloc>", ": Error in"],
    },
    Signature { name: "mimalloc", symbols: &["mi_malloc", "mi_malloc_aligned"], text: ["mimalloc", ": warning: "] },
    Signature {
        name: "tcmalloc",
        symbols: &["tc_malloc", "TCMallocInternalMalloc"],
        text: ["tcmalloc", ": large alloc"],
    },
];

struct Binary {
    module: ModuleId,
    path: PathBuf,
    file: File,
    is_program: bool,
}

struct Finding {
    module: ModuleId,
    message: String,
}

/// Scans binaries on a thread of its own. Reading a large one would hold up the drain, and the scan cannot wait for
/// the end, because by then a build may have deleted the file.
pub struct AllocatorScanner {
    scanned: FxHashSet<ModuleId>,
    exempt: FxHashSet<ModuleId>,
    queue: Sender<Binary>,
    thread: JoinHandle<Vec<Finding>>,
}

impl AllocatorScanner {
    pub fn start() -> Self {
        let (queue, binaries) = channel();
        let scan = |binary: Binary| Some(Finding { module: binary.module, message: describe_allocator(&binary)? });
        let thread = thread::spawn(move || binaries.into_iter().filter_map(scan).collect());
        Self { scanned: FxHashSet::default(), exempt: FxHashSet::default(), queue, thread }
    }

    pub fn has_scanned(&self, module: ModuleId) -> bool {
        self.scanned.contains(&module)
    }

    /// A module whose file could not be opened counts as scanned too.
    pub fn scan(&mut self, module: ModuleId, path: &Path, file: Option<File>, is_program: bool) {
        self.scanned.insert(module);
        if let Some(file) = file {
            let _ = self.queue.send(Binary { module, path: path.into(), file, is_program });
        }
    }

    /// The module's blocks are seen all the same: its allocator is hooked, or its process reports them itself.
    pub fn exempt(&mut self, module: ModuleId) {
        self.exempt.insert(module);
    }

    /// Waits for the scans, and returns a message for each hidden allocator.
    pub fn finish(self) -> impl Iterator<Item = String> {
        drop(self.queue);
        let findings = self.thread.join().unwrap_or_default().into_iter();
        findings.filter(move |finding| !self.exempt.contains(&finding.module)).map(|finding| finding.message)
    }
}

type Elf<'a> = object::File<'a, &'a ReadCache<File>>;

fn describe_allocator(binary: &Binary) -> Option<String> {
    let content = ReadCache::new(open_regular_file(&files::path_to(&binary.file)).ok()?);
    let elf = Elf::parse(&content).ok()?;
    let path = binary.path.display();
    if elf.section_by_name(GO_SECTION).is_some() {
        return Some(format!("only the C allocations of {path} were recorded: {GO_HEAP}"));
    }
    let allocator = match SIGNATURES.iter().find(|signature| has_signature(&elf, signature)) {
        Some(signature) => signature.name,
        None if binary.is_program && defines(elf.dynamic_symbols(), "malloc") => "a malloc",
        None => return None,
    };
    Some(format!(
        "{path} has {allocator} of its own linked in, whose blocks were not recorded; use a shared allocator that is \
         loaded at start-up, or {REPORT_BLOCKS}"
    ))
}

fn has_signature(elf: &Elf, signature: &Signature) -> bool {
    let has_symbol = |name: &&str| {
        // Searching the string tables first spares most binaries a walk over their symbols.
        let is_named = section_contains(elf, ".dynstr", name) || section_contains(elf, ".strtab", name);
        is_named && defines(elf.dynamic_symbols().chain(elf.symbols()), name)
    };
    signature.symbols.iter().any(has_symbol) || section_contains(elf, ".rodata", &signature.text.concat())
}

fn section_contains(elf: &Elf, section: &str, text: &str) -> bool {
    let content = elf.section_by_name(section).and_then(|section| section.data().ok());
    content.is_some_and(|content| memmem::find(content, text.as_bytes()).is_some())
}

fn defines<'a>(mut symbols: impl Iterator<Item = impl ObjectSymbol<'a>>, name: &str) -> bool {
    symbols.any(|symbol| symbol.is_definition() && symbol.name_bytes() == Ok(name.as_bytes()))
}
