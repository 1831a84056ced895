//! Finds binaries that have an allocator linked in, whose calls never reach the hooks.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use memchr::memmem;
use memtrace_binaries::{MappedFile, open_regular_file};
use memtrace_format::ModuleId;
use memtrace_shm::PlanKey;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef};
use rustc_hash::FxHashSet;

use super::advice::{GO_HEAP, GO_SECTION, PAGE_FAULTS, REPORT_BLOCKS};
use super::patches::PatchOutcomes;
use crate::plans::{self, Allocator};
use crate::procfs::files;

/// What gives an allocator away.
struct Signature {
    allocator: Allocator,
    name: &'static str,
    symbols: &'static [&'static str],
    /// A message of the allocator's, for stripped binaries. It is in pieces, or this program would find it in itself.
    text: [&'static str; 2],
}

const SIGNATURES: [Signature; 3] = [
    Signature {
        allocator: Allocator::Jemalloc,
        name: "jemalloc",
        symbols: &["mallocx", "je_mallocx", "_rjem_mallocx"],
        text: ["<jemalloc>", ": Error in"],
    },
    Signature {
        allocator: Allocator::Mimalloc,
        name: "mimalloc",
        symbols: &["mi_malloc", "mi_malloc_aligned"],
        text: ["mimalloc", ": warning: "],
    },
    Signature {
        allocator: Allocator::Tcmalloc,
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
    key: PlanKey,
    /// `None` for Go's, which no patch shows.
    allocator: Option<Allocator>,
    message: String,
}

/// Scans binaries on a thread of its own. Reading a large one would hold up the drain, and the scan cannot wait for
/// the end, because by then a build may have deleted the file.
pub struct AllocatorScanner {
    scanned: FxHashSet<ModuleId>,
    exempt: FxHashSet<ModuleId>,
    /// `None` once the last scan has been asked for.
    queue: Option<Sender<Binary>>,
    results: Receiver<Finding>,
    findings: Vec<Finding>,
}

impl AllocatorScanner {
    pub fn start() -> Self {
        let (queue, binaries) = channel();
        let (found, results) = channel();
        thread::spawn(move || {
            binaries
                .into_iter()
                .filter_map(|binary| scan(&binary))
                .flatten()
                .try_for_each(|finding| found.send(finding))
        });
        let (scanned, exempt) = Default::default();
        Self { scanned, exempt, queue: Some(queue), results, findings: Vec::new() }
    }

    pub fn has_scanned(&self, module: ModuleId) -> bool {
        self.scanned.contains(&module)
    }

    /// A module whose file could not be opened counts as scanned too.
    pub fn scan(&mut self, module: ModuleId, path: &Path, file: Option<File>, is_program: bool) {
        self.scanned.insert(module);
        if let Some((file, queue)) = file.zip(self.queue.as_ref()) {
            let _ = queue.send(Binary { module, path: path.into(), file, is_program });
        }
    }

    /// The module's blocks are seen all the same: its allocator is hooked, or its process reports them itself.
    pub fn exempt(&mut self, module: ModuleId) {
        self.exempt.insert(module);
    }

    pub fn take_finished_scans(&mut self) {
        self.findings.extend(self.results.try_iter());
    }

    pub fn wait_for_scans(&mut self) {
        self.queue = None;
        self.findings.extend(self.results.iter());
    }

    /// A message for each module that has a hidden allocator.
    pub fn describe(&self, patches: &PatchOutcomes) -> Vec<String> {
        let mut findings: Vec<_> = self.findings.iter().collect();
        findings.retain(|finding| {
            let is_patched = finding.allocator.is_some_and(|allocator| patches.covers(finding.key, allocator));
            !is_patched && !self.exempt.contains(&finding.module)
        });
        findings.dedup_by_key(|finding| finding.module);
        findings.into_iter().map(|finding| finding.message.clone()).collect()
    }
}

/// Whether a program has a heap, and no symbols by which to see it.
pub fn lacks_symbols_for_heap(program: &Path) -> bool {
    MappedFile::at(program).as_ref().and_then(MappedFile::elf).is_some_and(|elf| {
        let is_stripped = || elf.symbol_table().is_none() && plans::find_debug_file(program).is_none();
        elf.section_by_name(GO_SECTION).is_some() || (is_stripped() && !allocators_in(&elf, true).is_empty())
    })
}

fn scan(binary: &Binary) -> Option<Vec<Finding>> {
    let key = plans::key_of(&binary.file)?;
    // A build may rewrite the file meanwhile, which a mapping would not survive.
    let content = ReadCache::new(open_regular_file(&files::path_to(&binary.file)).ok()?);
    let elf = object::File::parse(&content).ok()?;
    let (module, path) = (binary.module, binary.path.display());
    if elf.section_by_name(GO_SECTION).is_some() {
        let message = format!("the Go allocations of {path} were not recorded: {GO_HEAP}. {PAGE_FAULTS}");
        return Some(vec![Finding { module, key, allocator: None, message }]);
    }
    let cause = match elf.symbol_table() {
        None => format!(
            "it is stripped. Install its debug file, or name the folder with that in MEMTRACE_DEBUG_PATH. {PAGE_FAULTS}"
        ),
        Some(_) => format!(
            "its functions have unknown names, or could not be patched. Name them with --alloc-function, or {REPORT_BLOCKS}"
        ),
    };
    let finding = |(allocator, name)| {
        let message = format!("{path} has {name} of its own linked in, whose blocks were not recorded: {cause}");
        Finding { module, key, allocator: Some(allocator), message }
    };
    Some(allocators_in(&elf, binary.is_program).into_iter().map(finding).collect())
}

fn allocators_in<'a>(elf: &object::File<'a, impl ReadRef<'a>>, is_program: bool) -> Vec<(Allocator, &'static str)> {
    // From 3.13, CPython has a mimalloc of its own. If that is used at all, it is for objects, in mappings that are seen.
    let is_python = defines(elf.dynamic_symbols(), plans::PYTHON_LOOP);
    let candidates = SIGNATURES.iter().filter(|signature| !(is_python && signature.allocator == Allocator::Mimalloc));
    let known = candidates.filter(|signature| has_signature(elf, signature));
    let has_malloc = is_program && (plans::is_static_program(elf) || defines(elf.dynamic_symbols(), "malloc"));
    known
        .map(|signature| (signature.allocator, signature.name))
        .chain(has_malloc.then_some((Allocator::Malloc, "a malloc")))
        .collect()
}

fn has_signature<'a>(elf: &object::File<'a, impl ReadRef<'a>>, signature: &Signature) -> bool {
    let has_symbol = |name: &&str| {
        // Searching the string tables first spares most binaries a walk over their symbols.
        let is_named = section_contains(elf, ".dynstr", name) || section_contains(elf, ".strtab", name);
        is_named && defines(elf.dynamic_symbols().chain(elf.symbols()), name)
    };
    signature.symbols.iter().any(has_symbol) || section_contains(elf, ".rodata", &signature.text.concat())
}

fn section_contains<'a>(elf: &object::File<'a, impl ReadRef<'a>>, section: &str, text: &str) -> bool {
    let content = elf.section_by_name(section).and_then(|section| section.data().ok());
    content.is_some_and(|content| memmem::find(content, text.as_bytes()).is_some())
}

fn defines<'a>(mut symbols: impl Iterator<Item = impl ObjectSymbol<'a>>, name: &str) -> bool {
    symbols.any(|symbol| symbol.is_definition() && symbol.name_bytes() == Ok(name.as_bytes()))
}
