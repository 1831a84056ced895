//! Offers a project the files of some modules, and sends those that it wants.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use memtrace_binaries::dwarf::format_dwo_id;
use memtrace_binaries::{ModuleFiles, SplitFileUse, SymbolDetail, find_split_files};
use memtrace_model::api::{SymbolKind, SymbolOffer, SymbolReceipt};
use memtrace_model::names::printable;
use memtrace_model::units;

use crate::console::say;
use crate::server::{Parameters, Server};
use crate::transfer::{Completion, Transfer};

const OFFERS_PER_REQUEST: usize = 1000;

/// A binary that a trace names, with the regular ELF files on this machine that really have its id.
pub struct NamedModule {
    pub path: PathBuf,
    pub id: String,
    pub files: ModuleFiles,
    /// The trace's format has no ids, so the server is told which file stood at this path.
    pub is_known_by_path: bool,
}

impl NamedModule {
    /// Looks for the files of a recorded module. `None` if it has no id or no file, like the vDSO.
    pub fn find(path: PathBuf, id: String) -> Option<Self> {
        let files = (!id.is_empty() && path.is_absolute()).then(|| memtrace_binaries::find(&path, &id).files)?;
        Some(Self { path, id, files, is_known_by_path: false })
    }
}

/// What became of the symbol files that a project lacked.
#[derive(Default)]
pub struct SymbolCounts {
    pub sent: u64,
    pub failed: u64,
    /// Those of the sent ones in which the server found damage.
    pub damaged: u64,
}

/// A file on this machine that the server may want. A package of split DWARF has an offer for each of its units.
struct OfferedFile {
    path: PathBuf,
    offers: Vec<SymbolOffer>,
}

impl OfferedFile {
    fn split(file: &SplitFileUse) -> Self {
        let offer =
            |&id| SymbolOffer { id: format_dwo_id(id), kind: SymbolKind::Dwo, detail: SymbolDetail::Dwarf as u8 };
        Self { path: file.path.clone(), offers: file.unit_ids.iter().map(offer).collect() }
    }
}

/// Lists on standard error what it sends. Of several files for one id, a later one is sent only if it is better than
/// the earlier ones turned out to be.
pub(crate) fn send_symbol_files(
    server: &Server,
    project: Parameters,
    modules: &[NamedModule],
    split_files: &[SplitFileUse],
) -> Result<SymbolCounts> {
    let mut files = offered_files(modules);
    files.extend(split_files.iter().map(OfferedFile::split));
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert((file.path.clone(), file.offers.clone())));

    let offers: Vec<_> = files.iter().flat_map(|file| &file.offers).collect();
    let mut wanted = HashSet::new();
    for offers in offers.chunks(OFFERS_PER_REQUEST) {
        wanted.extend(server.post_json::<Vec<SymbolOffer>>("symbols/wanted", project, &serde_json::to_vec(offers)?)?);
    }

    let mut counts = SymbolCounts::default();
    let mut stored_details = HashMap::new();
    for file in &files {
        let is_better = |offer: &SymbolOffer| stored_details.get(&(&offer.id, offer.kind)) < Some(&offer.detail);
        let Some(offer) = file.offers.iter().find(|offer| wanted.contains(*offer) && is_better(offer)) else {
            continue;
        };
        let name = printable(&file.path.to_string_lossy());
        match send_file(server, project, &file.path, offer) {
            Ok((length, receipt)) => {
                counts.sent += 1;
                say(&format!("sent {name} ({}){}", units::bytes(length), purpose_of(file, offer, modules)));
                stored_details.extend(file.offers.iter().map(|offer| ((&offer.id, offer.kind), receipt.detail)));
                if let Some(damage) = receipt.damage.as_deref().map(printable) {
                    counts.damaged += 1;
                    say(&format!("warning: {name} is damaged ({damage}); a good copy will replace it"));
                }
            }
            Err(error) => {
                counts.failed += 1;
                say(&format!("warning: {name} was not sent, so names may be missing: {error:#}"));
            }
        }
    }
    Ok(counts)
}

/// Returns the file's length, and the server's answer.
fn send_file(server: &Server, project: Parameters, path: &Path, offer: &SymbolOffer) -> Result<(u64, SymbolReceipt)> {
    let route = format!("symbols/{}/{}", offer.id, offer.kind.name());
    let completion = Completion { route: &route, parameters: project, recognises_repeats: false };
    let transfer = Transfer::new(server, path, completion)?;
    Ok((transfer.length(), transfer.run()?))
}

/// An executable precedes its debug file, which the server may need it to check.
fn offered_files(modules: &[NamedModule]) -> Vec<OfferedFile> {
    let mut offered = Vec::new();
    for NamedModule { path, id, files, .. } in modules {
        let supplement_id = files.supplement.as_ref().and_then(|file| file.build_id.as_ref()).unwrap_or(id);
        for (id, kind, file) in [
            (id, SymbolKind::Executable, &files.executable),
            (id, SymbolKind::Debuginfo, &files.debug),
            (supplement_id, SymbolKind::Debuginfo, &files.supplement),
        ] {
            if let Some(file) = file {
                let offer = SymbolOffer { id: id.clone(), kind, detail: file.detail as u8 };
                offered.push(OfferedFile { path: file.path.clone(), offers: vec![offer] });
            }
        }
        offered.extend(find_split_files(path, files).iter().map(OfferedFile::split));
    }
    offered
}

/// Names the module that a file is for, unless the file's own name says so.
fn purpose_of(file: &OfferedFile, offer: &SymbolOffer, modules: &[NamedModule]) -> String {
    match modules.iter().find(|module| module.id == offer.id) {
        Some(module) if module.path.file_name() != file.path.file_name() => {
            format!(", for {}", printable(&module.path.to_string_lossy()))
        }
        _ => String::new(),
    }
}
