//! Gives each location its function, file and line.
//!
//! It runs after the import, so each distinct address is looked up once, and each module's files are opened once.

mod archived_files;
mod data;
mod diagnostics;
mod dwarf;
mod local_files;
mod resolver;
mod source;
pub mod stand_ins;

use memtrace_binaries::SymbolDetail;
use memtrace_binaries::demangle::demangle;
use memtrace_model::summary::{ModuleStatus, Summary, SymbolStatus};

use crate::profile::{CodeTables, Module, ModuleId, NamedFrame};
use diagnostics::SearchedModule;
use resolver::{FileProblems, ResolvedFrame};

pub use archived_files::{ArchivedFiles, WithArchive};
pub use data::{DataNames, WantedData, name_data};
pub use local_files::LocalFiles;
pub use source::{NoFiles, SymbolSource};

/// Gives every location at least one frame, and adds to the summary how well each module could be named.
pub fn name_locations(tables: &mut CodeTables, source: &mut dyn SymbolSource, summary: &mut Summary) {
    let mut by_module = vec![Vec::new(); tables.modules().count()];
    for (id, location) in tables.locations.iter().enumerate().skip(1) {
        by_module[location.module.0 as usize].push(id);
    }
    let mut searched = Vec::new();
    for (id, locations) in (0..).map(ModuleId).zip(by_module).filter(|(_, locations)| !locations.is_empty()) {
        let module = tables.module(id).clone();
        let (named, unnamed): (Vec<_>, Vec<_>) =
            locations.into_iter().partition(|&location| !tables.locations[location].frames.is_empty());
        let mut status = ModuleStatus {
            path: module.path.to_string_lossy().into_owned(),
            id: module.id.clone().filter(|id| !id.is_empty()),
            symbols: status_of_given_names(tables, &named),
            frames: (named.len() + unnamed.len()) as u64,
            named_frames: named.len() as u64,
        };
        let is_real_module = id != ModuleId(0);
        if is_real_module && !unnamed.is_empty() && !module.is_symbolized {
            searched.push(search_module(tables, source, id, &module, &unnamed, &mut status));
        }
        name_by_address(tables, id, &if is_real_module { module.name() } else { "[unknown]".into() }, &unnamed);
        if is_real_module {
            summary.modules.push(status);
        }
    }
    summary.diagnostics.extend(diagnostics::diagnose(&searched, source.has_meaningful_paths()));
}

/// How good the names are that came with the trace.
fn status_of_given_names(tables: &CodeTables, named: &[usize]) -> SymbolStatus {
    let mut frames = named.iter().flat_map(|&location| &tables.locations[location].frames);
    if frames.any(|frame| frame.line != 0) {
        SymbolStatus::Lines
    } else if named.is_empty() {
        SymbolStatus::Missing
    } else {
        SymbolStatus::Names
    }
}

/// Names `locations` from the module's files, and what those leave from the symbols in the trace. Updates `status`.
fn search_module(
    tables: &mut CodeTables,
    source: &mut dyn SymbolSource,
    id: ModuleId,
    module: &Module,
    locations: &[usize],
    status: &mut ModuleStatus,
) -> SearchedModule {
    let found = source.find(module);
    let addresses: Vec<_> = locations.iter().map(|&location| tables.locations[location].address).collect();
    let name_location = |index: usize, frames: &[ResolvedFrame]| {
        let location = locations[index];
        let depth = if tables.locations[location].is_function { 1 } else { frames.len() };
        let intern = |resolved: &ResolvedFrame| tables.intern_defined_frame(id, resolved.frame, resolved.definition);
        tables.locations[location].frames = frames.iter().take(depth).map(intern).collect();
        status.named_frames += u64::from(!frames.is_empty());
    };
    let mut problems = FileProblems { damaged: found.damaged, ..FileProblems::default() };
    let detail = resolver::resolve(
        &found.files,
        module.uses_file_offsets,
        &addresses,
        &mut |skeleton| source.find_split_files(module, &found.files, skeleton),
        &mut problems,
        name_location,
    );
    status.symbols = status.symbols.max(match detail {
        Some(SymbolDetail::Dwarf) => SymbolStatus::Lines,
        Some(SymbolDetail::SymbolTable) => SymbolStatus::Names,
        Some(SymbolDetail::Exports) => SymbolStatus::Exports,
        None if found.is_replaced => SymbolStatus::Mismatch,
        None => SymbolStatus::Missing,
    });
    if let Some(symbols) = tables.embedded_symbols.remove(&id) {
        for (&location, address) in locations.iter().zip(&addresses) {
            if let Some(name) = symbols.get(address).filter(|_| tables.locations[location].frames.is_empty()) {
                tables.locations[location].frames = vec![tables.intern_frame(id, NamedFrame::bare(&demangle(name)))];
                status.named_frames += 1;
            }
        }
        // The trace's symbols make up for a stripped file. A missing or replaced one is still reported as such.
        if status.symbols == SymbolStatus::Exports {
            status.symbols = SymbolStatus::Names;
        }
    }
    let is_unverified = detail.is_some() && module.id.is_none() && !stand_ins::is_jit_map(&module.path);
    SearchedModule { status: status.clone(), is_unverified, problems }
}

/// Gives a name such as `libc.so.6+0x1a2b` to those of `locations` that still have none.
fn name_by_address(tables: &mut CodeTables, module: ModuleId, module_name: &str, locations: &[usize]) {
    for &location in locations {
        if tables.locations[location].frames.is_empty() {
            let name = format!("{module_name}+{:#x}", tables.locations[location].address);
            tables.locations[location].frames = vec![tables.intern_frame(module, NamedFrame::bare(&name))];
        }
    }
}
