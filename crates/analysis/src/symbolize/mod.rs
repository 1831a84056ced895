//! Gives each location its function, file and line.

pub mod functions;
mod local_files;
mod resolver;
mod source;
pub mod stand_ins;

use memtrace_binaries::SymbolDetail;
use memtrace_binaries::demangle::demangle;
use memtrace_model::summary::{Diagnostic, ModuleStatus, Summary, SymbolStatus};

use crate::profile::{CodeTables, ModuleId, NamedFrame};

pub use local_files::LocalFiles;
pub use source::{NoFiles, SymbolSource};

pub fn name_locations(tables: &mut CodeTables, source: &mut dyn SymbolSource, summary: &mut Summary) {
    let mut by_module = vec![Vec::new(); tables.modules().count()];
    tables
        .locations
        .iter()
        .enumerate()
        .skip(1)
        .for_each(|(id, location)| by_module[location.module.0 as usize].push(id));
    let (mut unverified, mut searched) = (Vec::new(), Vec::new());

    for (id, locations) in by_module.into_iter().enumerate().filter(|(_, locations)| !locations.is_empty()) {
        let (module_id, module) = (ModuleId(id as u32), tables.module(ModuleId(id as u32)).clone());
        let (named, unnamed): (Vec<_>, Vec<_>) =
            locations.into_iter().partition(|&id| !tables.locations[id].frames.is_empty());
        let has_lines = named.iter().any(|&id| tables.locations[id].frames.iter().any(|frame| frame.line != 0));
        let mut status = ModuleStatus {
            path: module.path.to_string_lossy().into_owned(),
            id: module.id.clone().filter(|id| !id.is_empty()),
            symbols: if has_lines {
                SymbolStatus::Lines
            } else if named.is_empty() {
                SymbolStatus::Missing
            } else {
                SymbolStatus::Names
            },
            frames: (named.len() + unnamed.len()) as u64,
            named_frames: named.len() as u64,
        };

        if id != 0 && !unnamed.is_empty() && !module.is_symbolized {
            let found = source.find(&module);
            let addresses: Vec<_> = unnamed.iter().map(|&id| tables.locations[id].address).collect();
            let resolved = resolver::resolve(&found.files, module.uses_file_offsets, &addresses, |index, frames| {
                let depth = if tables.locations[unnamed[index]].is_function { 1 } else { frames.len() };
                tables.locations[unnamed[index]].frames =
                    frames.iter().take(depth).map(|frame| tables.intern_frame(module_id, *frame)).collect();
                status.named_frames += u64::from(!frames.is_empty());
            });
            status.symbols = status.symbols.max(match resolved {
                Some(SymbolDetail::Dwarf) => SymbolStatus::Lines,
                Some(SymbolDetail::SymbolTable) => SymbolStatus::Names,
                Some(SymbolDetail::Exports) => SymbolStatus::Exports,
                None if found.is_replaced => SymbolStatus::Mismatch,
                None => SymbolStatus::Missing,
            });
            let carried = tables.embedded_symbols.remove(&module_id).filter(|_| resolved.is_none());
            for (&location, address) in unnamed.iter().zip(&addresses) {
                if let Some(name) = carried.as_ref().and_then(|names| names.get(address)) {
                    tables.locations[location].frames =
                        vec![tables.intern_frame(module_id, NamedFrame::bare(&demangle(name)))];
                    status.named_frames += 1;
                }
            }
            searched.push(status.clone());
            let is_unverified = resolved.is_some() && module.id.is_none() && !stand_ins::is_jit_map(&module.path);
            unverified.extend(is_unverified.then(|| module.name()));
        }
        for location in unnamed {
            if tables.locations[location].frames.is_empty() {
                let owner = if id == 0 { "[unknown]".into() } else { module.name() };
                let name = format!("{owner}+{:#x}", tables.locations[location].address);
                tables.locations[location].frames = vec![tables.intern_frame(module_id, NamedFrame::bare(&name))];
            }
        }
        summary.modules.extend((id != 0).then_some(status));
    }
    diagnose(summary, &searched, unverified);
}

fn diagnose(summary: &mut Summary, searched: &[ModuleStatus], unverified: Vec<String>) {
    let with = |is_meant: fn(&ModuleStatus) -> bool| -> Vec<String> {
        // `[vdso]` and the like have no file that anyone could supply.
        let meant = searched
            .iter()
            .filter(|module| (module.path.contains('/') || module.path == stand_ins::KERNEL) && is_meant(module));
        meant.map(|module| memtrace_model::names::file_name(&module.path).into()).collect()
    };
    let replaced = with(|module| module.symbols == SymbolStatus::Mismatch && module.named_frames == 0);
    let rebuilt = with(|module| module.symbols == SymbolStatus::Mismatch && module.named_frames > 0);
    let missing = with(|module| module.symbols == SymbolStatus::Missing && module.named_frames == 0);
    let carried = with(|module| module.symbols == SymbolStatus::Missing && module.named_frames > 0);
    let stripped = with(|module| module.symbols == SymbolStatus::Exports && module.named_frames < module.frames);
    let is_another = ": the file at that path is another build, or newer than the trace; restore the recorded one";
    for (code, names, before, after) in [
        ("binary_changed", rebuilt, "no lines or inlined frames for", is_another),
        ("binary_changed", replaced, "no names for", is_another),
        ("missing_symbols", carried, "no lines or inlined frames for", ": no matching file was found"),
        ("missing_symbols", missing, "no names for", ": no matching file was found"),
        ("stripped", stripped, "only exported functions have names in", "; install or keep the debug files"),
        (
            "unverified_symbols",
            unverified,
            "the trace has no build id for",
            ", so names are right only if the files are unchanged",
        ),
    ] {
        let more = if names.len() > 5 { format!(" and {} more", names.len() - 5) } else { String::new() };
        let message = format!("{before} {}{more}{after}", names[..names.len().min(5)].join(", "));
        summary.diagnostics.extend((!names.is_empty()).then(|| Diagnostic { code: code.into(), message }));
    }
}
