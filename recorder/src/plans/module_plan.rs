//! The plan for one binary, and what the user must be told of it.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memchr::memmem;
use memtrace_binaries::MappedFile;
use memtrace_binaries::demangle::demangle;
use memtrace_shm::allocators::ENTRY_POINTS;
use memtrace_shm::plan::{self, CodeRange, LibcFunction, Patch, Plan, Role};
use memtrace_shm::{PlanKey, SESSION_VARIABLE};
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol};

use super::code::Code;
use super::entry_points::{self, Allocator, Recognition, Target};
use super::python::{self, PythonPlan};
use super::symbols::{self, DebugSymbols, Symbol};
use super::{inlined_jemalloc, inlining};
use crate::cli::PythonDetail;
use crate::module_names::ALLOCATOR_LIBRARIES;
use crate::named_function::NamedFunction;

/// The functions in which glibc and musl map a thread's stack.
const THREAD_STARTERS: [&str; 4] = ["pthread_create", "__pthread_create", "__pthread_create_2_1", "allocate_stack"];
/// Only musl has one of these, as a shared library or linked in.
const MUSL_MARKERS: [&str; 2] = ["_dl_debug_addr", "__init_libc"];
/// The start of the mangled name of `v8::V8::Initialize`.
const V8_MARKER: &[u8] = b"_ZN2v82V810Initialize";

#[derive(Default)]
pub struct ModulePlan {
    /// As the process knows it.
    pub path: PathBuf,
    pub words: Vec<u64>,
    /// The allocators whose entry points are in the plan.
    pub allocators: Vec<Allocator>,
    pub found_names: Vec<String>,
    /// The functions that have an inlined copy of an entry point.
    pub inlining_hosts: Vec<String>,
    /// The functions that cannot be patched, each with the reason.
    pub refusals: Vec<(String, &'static str)>,
    /// `None` if it has no CPython. The error describes an interpreter whose frames cannot be read.
    pub python: Option<Result<Arc<PythonPlan>, String>>,
}

/// The key by which the preload library asks for this file's plan.
pub fn key_of(file: &File) -> Option<PlanKey> {
    let mapped = MappedFile::of(file).ok()?;
    if let Some(id @ [_, ..]) = mapped.elf()?.build_id().ok().flatten() {
        return Some(PlanKey::of_build_id(id));
    }
    let metadata = file.metadata().ok()?;
    Some(PlanKey::of_file(metadata.ino(), metadata.size(), metadata.mtime(), metadata.mtime_nsec()))
}

/// A loader has no interpreter either, but it exports functions.
pub fn is_static_program<'a>(elf: &object::File<'a, impl object::ReadRef<'a>>) -> bool {
    let is_loader =
        || elf.dynamic_symbols().any(|symbol| matches!(symbol.name(), Ok("_rtld_global" | "_dl_debug_addr")));
    let is_library = || {
        elf.kind() == ObjectKind::Dynamic
            && (elf.entry() == 0
                || elf.dynamic_symbols().any(|symbol| symbol.is_undefined() && symbol.is_global() && !symbol.is_weak()))
    };
    elf.section_by_name(".interp").is_none() && !is_loader() && !is_library()
}

/// Whether it was built with `memtrace.h` or `memtrace-alloc`, which look for the recorder's variable.
pub fn reports_blocks(elf: &object::File) -> bool {
    section_contains(elf, ".rodata", SESSION_VARIABLE)
}

fn section_contains(elf: &object::File, section: &str, text: &str) -> bool {
    let content = elf.section_by_name(section).and_then(|section| section.data().ok());
    content.is_some_and(|content| memmem::find(content, text.as_bytes()).is_some())
}

impl ModulePlan {
    /// `local_path` leads the recorder to the file, and to any debug file beside it.
    pub fn new(file: &File, path: &Path, local_path: &Path, named: &[NamedFunction], detail: PythonDetail) -> Self {
        let mut plan = Self { path: path.into(), ..Self::default() };
        if let Ok(mapped) = MappedFile::of(file)
            && let Some(elf) = mapped.elf()
        {
            plan.fill(&elf, local_path, named, detail);
        }
        plan
    }

    pub fn plan(&self) -> Plan<'_> {
        Plan::decode(&self.words).unwrap_or(Plan::EMPTY)
    }

    fn fill(&mut self, elf: &object::File, local_path: &Path, named: &[NamedFunction], detail: PythonDetail) {
        let is_static = is_static_program(elf);
        let is_likely = || is_static || !named.is_empty() || section_contains(elf, ".rodata", "malloc");
        let debug = DebugSymbols::find(elf, local_path, is_likely);
        let debug = debug.as_ref().and_then(DebugSymbols::elf);
        let symbols = symbols::defined_in([elf].into_iter().chain(&debug));
        let Recognition { mut allocators, mut targets, found_names } =
            entry_points::recognise(&symbols, named, is_static);
        // Such a malloc reports its blocks itself, also where it is inlined.
        if allocators == [Allocator::Malloc] && !is_static && reports_blocks(elf) {
            allocators.clear();
            targets.retain(|target| matches!(target.role, Role::Named(_)));
        }
        let uses_musl =
            section_contains(elf, ".interp", "/ld-musl-") || functions_named(&symbols, &MUSL_MARKERS).next().is_some();
        let eh_frame = elf.section_by_name(".eh_frame").filter(|_| elf.section_by_name(".eh_frame_hdr").is_none());
        let has_python = detail != PythonDetail::Nothing && python::has_interpreter(&symbols);
        let has_generated_code = symbols.iter().any(|symbol| symbol.name.starts_with(V8_MARKER));
        let needs_code = !targets.is_empty() || uses_musl || has_python;
        if !needs_code && !has_generated_code && eh_frame.is_none() {
            return;
        }

        let code = if needs_code { Code::new(elf, &symbols) } else { Code::default() };
        if allocators == [Allocator::Malloc] {
            drop_forwarding_operators(&mut targets, &code);
        }
        let is_program = is_static || elf.section_by_name(".interp").is_some();
        let file_name = self.path.file_name().unwrap_or_default().to_string_lossy();
        self.python = has_python.then(|| python::plan(elf, &file_name, &symbols, &code, detail).map(Arc::new));
        let is_shared_allocator = !is_program
            && (allocators == [Allocator::Malloc]
                || ALLOCATOR_LIBRARIES.iter().any(|start| file_name.starts_with(start)));
        let is_allocators_own = |target: &&Target| matches!(target.role, Role::EntryPoint(_) | Role::Housekeeping);
        let allocator_code = code.reachable_from(targets.iter().filter(is_allocators_own).map(|target| target.address));
        let may_be_inlined = allocators.contains(&Allocator::Jemalloc) && !is_shared_allocator;
        let slow_switch =
            may_be_inlined.then(|| inlined_jemalloc::reroute(&mut targets, &symbols, &code, &allocator_code)).flatten();
        let mut patches = self.plan_patches(&targets, &code, is_shared_allocator);
        if !is_shared_allocator {
            let hosts = hosts_of_copies(&targets, &code, debug.as_ref().unwrap_or(elf));
            let outside = hosts.into_iter().filter(|&host| !plan::has_call(&allocator_code, host + 1));
            patches.extend(outside.filter_map(|host| self.watch_host(host, &code, &symbols)));
        }
        let mut runtime_code: Vec<_> = functions_named(&symbols, &THREAD_STARTERS).filter(|_| is_static).collect();
        runtime_code.sort_by_key(|range| range.start);
        let plan = Plan {
            eh_frame: eh_frame.map_or(Plan::EMPTY.eh_frame, |section| CodeRange {
                start: section.address(),
                end: section.address() + section.size(),
            }),
            slow_switch: slow_switch.unwrap_or(Plan::EMPTY.slow_switch),
            python: self.python.iter().flatten().next().map_or(Plan::EMPTY.python, |python| python.interpreter),
            has_generated_code,
            patches: &patches,
            allocator_code: &allocator_code,
            runtime_code: &runtime_code,
            rules: &if uses_musl { code.infer_rules(elf.entry()) } else { Vec::new() },
        };
        plan.encode(&mut self.words);
        (self.allocators, self.found_names) = (allocators, found_names);
    }

    /// The trace is incomplete once a function runs that has an inlined copy of an entry point.
    fn watch_host(&mut self, address: u64, code: &Code, symbols: &[Symbol]) -> Option<Patch> {
        let name = symbols
            .iter()
            .find(|symbol| symbol.is_function && symbol.addresses.start == address)
            .map(|symbol| symbol.name);
        // A cold part is no function, and runs only after the function that it belongs to has been entered.
        if name.is_some_and(|name| memmem::find(name, b".cold").is_some()) {
            return None;
        }
        let name = name.map_or_else(|| format!("{address:#x}"), demangle);
        let prologue = code.prologue(address);
        if prologue.is_err() {
            self.refusals.push((format!("an allocator function that is inlined into {name}"), "it has no entry"));
        }
        self.inlining_hosts.push(name);
        Some(Patch::new(address, Role::Inner, 0, prologue.ok()?))
    }

    fn plan_patches(&mut self, targets: &[Target], code: &Code, is_shared_allocator: bool) -> Vec<Patch> {
        let effect_of = |target: &Target| {
            if let Role::EntryPoint(index) = target.role { Some(ENTRY_POINTS[usize::from(index)].effect) } else { None }
        };
        let is_seen_in_its_target = |target: &Target| {
            let next = code
                .forwarding_target(target.address)
                .and_then(|next| targets.iter().find(|other| other.address == next));
            effect_of(target).is_some()
                && next.is_some_and(|next| effect_of(next) == effect_of(target) && next.is_conventional)
        };
        let mut patches = Vec::new();
        for target in targets.iter().filter(|target| !is_seen_in_its_target(target)) {
            let is_only_exported = is_shared_allocator && !matches!(target.role, Role::Named(_));
            let flags = [(Patch::IS_CONVENTIONAL, target.is_conventional), (Patch::IS_ONLY_EXPORTED, is_only_exported)];
            let flags = flags.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag)).sum();
            let loses_nothing = matches!(
                target.role,
                Role::Housekeeping | Role::Inner | Role::Libc(LibcFunction::Prctl | LibcFunction::Exit)
            );
            match code.prologue(target.address) {
                Ok(prologue) => patches.push(Patch::new(target.address, target.role, flags, prologue)),
                Err(_) if loses_nothing => {}
                Err(reason) => self.refusals.push((target.name.clone(), reason)),
            }
        }
        patches
    }
}

/// The usual `operator new` calls `malloc` or another form of itself, at most through one helper, and so needs no patch.
/// It is often inlined or too short for one.
fn drop_forwarding_operators(targets: &mut Vec<Target>, code: &Code) {
    let entries = targets.iter().filter(|target| matches!(target.role, Role::EntryPoint(_)));
    let entries: BTreeSet<_> = entries.map(|target| target.address).collect();
    targets.retain(|target| {
        let is_operator = matches!(target.role, Role::EntryPoint(_)) && target.name.starts_with("operator ");
        let mut reached = code.targets_of(target.address).flat_map(|next| code.targets_of(next).chain([next]));
        !is_operator || !reached.any(|next| next != target.address && entries.contains(&next))
    });
}

/// The functions that have a copy of an entry point of the program's own allocator, and are no targets themselves. The
/// well-known allocators have slow paths that give such copies away.
fn hosts_of_copies(targets: &[Target], code: &Code, with_dwarf: &object::File) -> BTreeSet<u64> {
    let own = || {
        targets
            .iter()
            .filter(|target| !target.is_conventional && matches!(target.role, Role::EntryPoint(_) | Role::Named(_)))
    };
    let has_no_slow_path = !targets.iter().any(|target| target.is_conventional);
    let entries: Vec<_> = own()
        .filter(|target| has_no_slow_path || matches!(target.role, Role::Named(_)))
        .map(|target| target.address)
        .collect();
    if entries.is_empty() {
        return BTreeSet::new();
    }
    // The state of a pool is also changed by the functions that reset it, so only a malloc is judged by its state.
    let by_state = || {
        let mallocs = own().filter(|target| has_no_slow_path && matches!(target.role, Role::EntryPoint(_)));
        mallocs.flat_map(|target| code.sharing_state_with(target.address)).collect()
    };
    let copies = inlining::inlined_copies(with_dwarf, &entries).unwrap_or_else(by_state);
    let hosts = copies.into_iter().filter_map(|address| Some(code.function_at(address)?.start));
    hosts.filter(|&host| targets.iter().all(|target| target.address != host)).collect()
}

fn functions_named(symbols: &[Symbol], names: &[&str]) -> impl Iterator<Item = CodeRange> {
    let named = symbols.iter().filter(|symbol| names.iter().any(|name| symbol.name == name.as_bytes()));
    named.map(|symbol| CodeRange { start: symbol.addresses.start, end: symbol.addresses.end })
}
