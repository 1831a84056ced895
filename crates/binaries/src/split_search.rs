//! Finds the `.dwo` and `.dwp` files of a module on this machine.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use gimli::DwoId;
use object::Object;

use crate::damage::Damage;
use crate::dwarf::{DebugSections, Skeleton, SplitFile};
use crate::elf_file::ElfFile;
use crate::mapped_file::MappedFile;
use crate::module_files::ModuleFiles;
use crate::search::debug_folders;

/// A file, and those of a module's units that it has.
pub struct SplitFileUse {
    pub path: PathBuf,
    pub unit_ids: Vec<DwoId>,
}

impl SplitFileUse {
    /// The file with all of its units.
    pub fn whole(path: &Path) -> Result<Self, Damage> {
        let mapped = MappedFile::at(path).ok_or(Damage::Headers)?;
        Ok(Self { path: path.into(), unit_ids: SplitFile::load(&mapped.parse()?)?.unit_ids()? })
    }
}

/// The files that may hold a unit of the module from `module_path`, with packages first. They are not opened.
pub fn split_file_paths(module_path: &Path, files: &ModuleFiles, skeleton: &Skeleton) -> Vec<PathBuf> {
    let found = files.executable.iter().chain(&files.debug).map(|file| file.path.as_path());
    let mut binaries: Vec<PathBuf> = [module_path].into_iter().chain(found).map(PathBuf::from).collect();
    binaries.extend(module_path.canonicalize());
    binaries.extend(files.debug.iter().map(|debug| debug.path.with_extension("")));
    let module_name = module_path.file_name().unwrap_or_default();
    binaries.extend(debug_folders().iter().map(|folder| folder.join(module_name)));

    let mut paths: Vec<_> = binaries.iter().map(|binary| package_of(binary)).collect();
    paths.push(skeleton.path());
    // The build may have been moved since.
    let file_name = skeleton.name.file_name().unwrap_or_default();
    for folder in binaries.iter().filter_map(|binary| binary.parent()) {
        paths.extend([folder.join(&skeleton.name), folder.join(file_name)]);
    }
    let mut seen = HashSet::new();
    let existing = paths.iter().filter_map(|path| path.canonicalize().ok());
    existing.filter(|path| path.is_file() && seen.insert(path.clone())).collect()
}

fn package_of(binary: &Path) -> PathBuf {
    let mut name = binary.as_os_str().to_owned();
    name.push(".dwp");
    name.into()
}

/// The files that really hold units of the module, with packages first. A unit may be in several.
pub fn find_split_files(module_path: &Path, files: &ModuleFiles) -> Vec<SplitFileUse> {
    let mut wanted_by_path = BTreeMap::<PathBuf, HashSet<DwoId>>::new();
    for skeleton in skeletons(files).unwrap_or_default() {
        for path in split_file_paths(module_path, files, &skeleton) {
            wanted_by_path.entry(path).or_default().insert(skeleton.id);
        }
    }
    let mut found = Vec::new();
    for (path, wanted) in wanted_by_path {
        let Ok(mut file) = SplitFileUse::whole(&path) else { continue };
        file.unit_ids.retain(|id| wanted.contains(id));
        if !file.unit_ids.is_empty() {
            found.push(file);
        }
    }
    found.sort_by_key(|file| file.path.extension().is_none_or(|extension| extension != "dwp"));
    found
}

fn skeletons(files: &ModuleFiles) -> Option<Vec<Skeleton>> {
    let mapped = ElfFile::map(files.best()?)?;
    let elf = mapped.elf()?;
    // Split units keep their addresses in this section, so most other files need not be decompressed.
    elf.section_by_name(".debug_addr")?;
    let sections = DebugSections::load(&elf).ok()?;
    let dwarf = sections.dwarf(None);
    let units = dwarf.units().flatten().filter_map(|header| dwarf.unit(header).ok());
    Some(units.filter_map(|unit| Skeleton::of(unit.unit_ref(&dwarf))).collect())
}
