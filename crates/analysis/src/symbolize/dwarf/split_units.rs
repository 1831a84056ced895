//! Follows split units to their `.dwo` and `.dwp` files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gimli::{DebugInfoOffset, Dwarf};
use memtrace_binaries::dwarf::{Reader, Skeleton, SplitFile, SplitUnit};
use memtrace_binaries::symbols::Symbol;
use memtrace_binaries::{Damage, DamagedFile, MappedFile};

use super::frames::{DwarfFrame, frames_at};
use super::units::{Unit, UnitTable};

/// Gives the files that may hold a split unit, in the order in which to try them.
pub type SplitFileFinder<'f> = &'f mut dyn FnMut(&Skeleton) -> Vec<PathBuf>;

/// A split unit that covers some of the addresses.
pub struct PendingUnit {
    offset: DebugInfoOffset,
    skeleton: Skeleton,
    addresses: Vec<u64>,
    is_resolved: bool,
    /// The first file that turned out not to have it.
    stale_file: Option<PathBuf>,
    has_damaged_file: bool,
}

impl PendingUnit {
    pub fn new(offset: DebugInfoOffset, skeleton: Skeleton, addresses: Vec<u64>) -> Self {
        Self { offset, skeleton, addresses, is_resolved: false, stale_file: None, has_damaged_file: false }
    }
}

/// Why some of a module's split units could not be read.
#[derive(Default)]
pub struct SplitUnitLookup {
    pub damaged_files: Vec<DamagedFile>,
    /// The `.dwo` files of the units for which there is no file.
    pub missing_units: Vec<PathBuf>,
    /// The files that were there for a unit, but are from another build.
    pub stale_files: Vec<PathBuf>,
}

impl SplitUnitLookup {
    /// Calls `deliver` with the addresses of each unit that is found, and the frames of each.
    ///
    /// A package serves many units, so the work is ordered by file. Each unit's first choice still comes first.
    pub fn run(
        dwarf: &Dwarf<Reader>,
        mut pending: Vec<PendingUnit>,
        symbols: &[Symbol],
        find_split_files: SplitFileFinder,
        mut deliver: impl FnMut(&[u64], Vec<Vec<DwarfFrame>>),
    ) -> Self {
        let mut lookup = Self::default();
        let mut units_by_file = BTreeMap::<(usize, PathBuf), Vec<usize>>::new();
        for (index, unit) in pending.iter().enumerate() {
            for choice in find_split_files(&unit.skeleton).into_iter().enumerate() {
                units_by_file.entry(choice).or_default().push(index);
            }
        }
        for ((_, path), mut indexes) in units_by_file {
            indexes.retain(|&index| !pending[index].is_resolved);
            let Some(mapped) = MappedFile::at(&path).filter(|_| !indexes.is_empty()) else { continue };
            let file = mapped.parse().and_then(|elf| SplitFile::load(&elf));
            for index in indexes {
                let unit = &mut pending[index];
                let file = file.as_ref().map_err(Damage::clone);
                match file.and_then(|file| split_frames(file, dwarf, unit, symbols)) {
                    Ok(Some(frames)) => {
                        deliver(&unit.addresses, frames);
                        unit.is_resolved = true;
                    }
                    Ok(None) => unit.stale_file = unit.stale_file.take().or(Some(path.clone())),
                    Err(damage) => {
                        lookup.note_damage(&path, damage);
                        unit.has_damaged_file = true;
                    }
                }
            }
        }
        for unit in pending.into_iter().filter(|unit| !unit.is_resolved && !unit.has_damaged_file) {
            match unit.stale_file {
                Some(path) => lookup.stale_files.push(path),
                None => lookup.missing_units.push(unit.skeleton.path()),
            }
        }
        lookup
    }

    fn note_damage(&mut self, path: &Path, damage: Damage) {
        if self.damaged_files.iter().all(|file| file.path != path) {
            self.damaged_files.push(DamagedFile { path: path.into(), damage });
        }
    }
}

/// `None` if the file lacks the unit.
fn split_frames<'a>(
    file: &'a SplitFile,
    parent: &Dwarf<Reader<'a>>,
    pending: &PendingUnit,
    symbols: &[Symbol],
) -> Result<Option<Vec<Vec<DwarfFrame>>>, Damage> {
    let Some(SplitUnit { mut dwarf, mut unit }) = file.unit(pending.skeleton.id, parent)? else { return Ok(None) };
    // With the skeleton's addresses and line table, the unit is like one that was never split.
    let skeleton = parent.unit(parent.unit_header(pending.offset)?)?;
    unit.copy_relocated_attributes(&skeleton);
    unit.comp_dir = skeleton.comp_dir;
    unit.line_program = skeleton.line_program;
    dwarf.debug_line_str = parent.debug_line_str;
    frames_at(&Unit::new(&dwarf, unit, false)?, &UnitTable::new(&dwarf), symbols, &pending.addresses).map(Some)
}
