//! Unwinds the copies of stacks that `--call-graph dwarf` records.

use std::rc::Rc;

use memtrace_binaries::arch::Architecture;
use memtrace_binaries::unwind::{CodeLocation, StackWalker, UnwindTables};
use memtrace_binaries::{AddressMap, ElfFile, MappedFile, RuntimeAddress};
use memtrace_perf::Sample;
use rustc_hash::FxHashMap;

use super::modules::MappedModule;
use crate::profile::{CodeTables, Module, ModuleId};
use crate::symbolize::SymbolSource;

pub struct Unwinder<A: Architecture> {
    /// Tables are loaded on first use. `None` marks a module whose file was not found.
    tables: FxHashMap<ModuleId, Option<Rc<UnwindTables<A>>>>,
    walker: StackWalker<A>,
}

impl<A: Architecture> Default for Unwinder<A> {
    fn default() -> Self {
        Self { tables: FxHashMap::default(), walker: StackWalker::default() }
    }
}

impl<A: Architecture> Unwinder<A> {
    /// Visits the addresses of the user's stack, innermost first and each inside an instruction. Returns whether it
    /// reached the root. It visits none if the sample lacks the registers of a 64-bit program.
    pub fn unwind(
        &mut self,
        sample: &Sample,
        address_map: &AddressMap<MappedModule>,
        code: &CodeTables,
        symbols: &mut dyn SymbolSource,
        mut visit: impl FnMut(RuntimeAddress),
    ) -> bool {
        let sampled = sample.user_registers.filter(|registers| registers.is_64_bit());
        let Some(registers) = sampled.and_then(|sampled| A::registers_from_perf(|number| sampled.get(number))) else {
            return false;
        };
        let locate = |address| {
            let (module, file_offset) = address_map.resolve(address)?;
            if module.is_generated {
                return Some(CodeLocation::Generated);
            }
            let load = || load_tables(code.module(module.id), symbols);
            Some(match self.tables.entry(module.id).or_insert_with(load) {
                Some(tables) => CodeLocation::File(Rc::clone(tables), file_offset),
                None => CodeLocation::Unknown,
            })
        };
        self.walker.walk(registers, sample.user_stack, locate, |address, _| visit(address)).is_complete
    }
}

fn load_tables<A: Architecture>(module: &Module, symbols: &mut dyn SymbolSource) -> Option<Rc<UnwindTables<A>>> {
    let files = symbols.find(module).files;
    let executable = ElfFile::map(files.executable.as_ref()?)?;
    let debug_file = files.debug.as_ref().and_then(ElfFile::map);
    let debug_elf = debug_file.as_ref().and_then(MappedFile::elf);
    Some(Rc::new(UnwindTables::load(&executable.elf()?, debug_elf.as_ref(), &module.name())))
}
