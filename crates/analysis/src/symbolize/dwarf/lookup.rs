//! Gives each address to the units that cover it.

use std::ops::Range;

use gimli::{DebugInfoOffset, Dwarf, UnitHeader, UnitType};
use memtrace_binaries::Damage;
use memtrace_binaries::dwarf::{Reader, Skeleton};
use memtrace_binaries::symbols::Symbol;

use super::calls::code_ranges;
use super::frames::{DwarfFrame, frames_at};
use super::lines::indexes_in;
use super::split_units::{PendingUnit, SplitFileFinder, SplitUnitLookup};
use super::units::{Unit, UnitTable};

/// What one module's DWARF says about some addresses.
pub struct DwarfLookup {
    /// Sorted, and without repeats.
    addresses: Vec<u64>,
    /// For each address, outermost first.
    frames: Vec<Vec<DwarfFrame>>,
    /// Some assemblers give a unit lines, and do not state which code it covers.
    units_without_ranges: Vec<usize>,
    /// The first damage that was met in the module's own DWARF. The units that could be read were used.
    pub damage: Option<Damage>,
    pub split_units: SplitUnitLookup,
}

impl DwarfLookup {
    pub fn run(
        dwarf: Dwarf<Reader>,
        symbols: &[Symbol],
        mut addresses: Vec<u64>,
        find_split_files: SplitFileFinder,
    ) -> Self {
        addresses.sort_unstable();
        addresses.dedup();
        let mut lookup = Self {
            frames: vec![Vec::new(); addresses.len()],
            addresses,
            units_without_ranges: Vec::new(),
            damage: None,
            split_units: SplitUnitLookup::default(),
        };
        let pending = lookup.read_units(&dwarf, symbols);
        lookup.split_units = SplitUnitLookup::run(&dwarf, pending, symbols, find_split_files, |addresses, frames| {
            lookup.keep(addresses, frames, true)
        });
        if !lookup.units_without_ranges.is_empty()
            && let Err(damage) = lookup.find_remaining_lines(dwarf)
        {
            lookup.damage.get_or_insert(damage);
        }
        lookup
    }

    pub fn frames_at(&self, address: u64) -> &[DwarfFrame] {
        self.addresses.binary_search(&address).map_or(&[], |index| &self.frames[index])
    }

    pub fn has_frames(&self) -> bool {
        self.frames.iter().any(|frames| !frames.is_empty())
    }

    /// Returns the units whose functions are in other files.
    fn read_units<'a>(&mut self, dwarf: &'a Dwarf<Reader<'a>>, symbols: &[Symbol]) -> Vec<PendingUnit> {
        let units = UnitTable::new(dwarf);
        let mut pending = Vec::new();
        for header in dwarf.units() {
            match header.map_err(Damage::from).and_then(|header| self.read_unit(dwarf, header, &units, symbols)) {
                Ok(split) => pending.extend(split),
                Err(damage) => _ = self.damage.get_or_insert(damage),
            }
        }
        pending
    }

    /// Returns the unit if its functions are in another file.
    fn read_unit<'a>(
        &mut self,
        dwarf: &'a Dwarf<Reader<'a>>,
        header: UnitHeader<Reader<'a>>,
        units: &UnitTable<'a>,
        symbols: &[Symbol],
    ) -> Result<Option<PendingUnit>, Damage> {
        if matches!(header.type_(), UnitType::Partial | UnitType::Type { .. }) {
            return Ok(None);
        }
        let unit = Unit::new(dwarf, dwarf.unit(header)?, false)?;
        if unit.has_lines_without_ranges()? {
            self.units_without_ranges.push(unit.position.offset);
        }
        let addresses = self.unnamed_addresses_in(code_ranges(unit.view().unit_ranges()?)?);
        if addresses.is_empty() {
            return Ok(None);
        }
        // A skeleton gives the lines, in case its functions are not found.
        self.keep(&addresses, frames_at(&unit, units, symbols, &addresses)?, false);
        let pending = |skeleton| PendingUnit::new(DebugInfoOffset(header.offset().0), skeleton, addresses);
        Ok(Skeleton::of(unit.view()).map(pending))
    }

    /// The addresses in `ranges` for which no earlier unit had a function.
    fn unnamed_addresses_in(&self, ranges: Vec<Range<u64>>) -> Vec<u64> {
        let mut indexes: Vec<usize> = ranges.into_iter().flat_map(|range| indexes_in(&self.addresses, range)).collect();
        indexes.sort_unstable();
        indexes.dedup();
        indexes.retain(|&index| !has_function(&self.frames[index]));
        indexes.into_iter().map(|index| self.addresses[index]).collect()
    }

    /// Gives lines to the addresses that have no frame yet. `addr2line` finds their units by the line tables.
    fn find_remaining_lines(&mut self, dwarf: Dwarf<Reader>) -> Result<(), Damage> {
        let context = addr2line::Context::from_dwarf(dwarf)?;
        for (&address, frames) in self.addresses.iter().zip(&mut self.frames).filter(|(_, frames)| frames.is_empty()) {
            // In any other unit, the match would be code that the linker has discarded.
            let unit = context.find_dwarf_and_unit(address).skip_all_loads();
            if !unit.is_some_and(|unit| self.units_without_ranges.contains(&unit.header.offset().0)) {
                continue;
            }
            frames.extend(context.find_location(address)?.map(|location| DwarfFrame {
                file: location.file.map(Into::into),
                line: location.line.unwrap_or(0),
                ..DwarfFrame::default()
            }));
        }
        Ok(())
    }

    /// Frames with a function replace those without, and those of a split unit replace its skeleton's.
    fn keep(&mut self, addresses: &[u64], found: Vec<Vec<DwarfFrame>>, is_split: bool) {
        for (address, frames) in addresses.iter().zip(found) {
            let known = &mut self.frames[self.addresses.partition_point(|other| other < address)];
            if known.is_empty() || (has_function(&frames) && (is_split || !has_function(known))) {
                *known = frames;
            }
        }
    }
}

fn has_function(frames: &[DwarfFrame]) -> bool {
    frames.iter().any(|frame| frame.function.is_some())
}
