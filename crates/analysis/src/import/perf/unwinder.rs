//! Unwinds the copies of stacks that `--call-graph dwarf` records.

use std::rc::Rc;

use memtrace_binaries::MappedFile;
use memtrace_binaries::arch::x86_64::{Registers, X86_64};
use memtrace_binaries::unwind::{CodeLocation, StackWalker, UnwindTables};
use rustc_hash::FxHashMap;

use super::attribute::Sample;
use super::machine::AddressSpace;
use crate::SymbolSource;
use crate::profile::{Module, ModuleId};

const ABI_64: u64 = 2;
/// Bit numbers in perf's mask of registers.
const BP: u32 = 6;
const SP: u32 = 7;
const IP: u32 = 8;

#[derive(Default)]
pub struct Unwinder {
    modules: FxHashMap<ModuleId, Option<Rc<UnwindTables<X86_64>>>>,
    walker: StackWalker<X86_64>,
}

fn load(module: &Module, source: &mut dyn SymbolSource) -> Option<Rc<UnwindTables<X86_64>>> {
    let files = source.find(module).files;
    let [code, debug] = [&files.executable, &files.debug].map(|file| MappedFile::open(file.as_ref()?));
    let (code, debug) = (code.as_ref()?.elf()?, debug.as_ref().and_then(MappedFile::elf));
    Some(Rc::new(UnwindTables::load(&code, debug.as_ref(), &module.name())))
}

impl Unwinder {
    /// Visits the addresses of the user's stack, innermost first and each inside an instruction. Returns whether it
    /// reached the root, or `None` if the sample has no registers that it can use.
    pub fn unwind(
        &mut self,
        sample: &Sample,
        space: &AddressSpace,
        modules: &[Module],
        source: &mut dyn SymbolSource,
        visit: impl FnMut(u64),
    ) -> Option<bool> {
        let (_, mask, values) = sample.registers.filter(|(abi, ..)| *abi == ABI_64)?;
        let register = |bit: u32| {
            values.words().nth((mask & ((1 << bit) - 1)).count_ones() as usize).filter(|_| mask >> bit & 1 != 0)
        };
        let registers = Registers { ip: register(IP)?, sp: register(SP)?, bp: register(BP)? };
        let locate = |address: u64| {
            let placement = space.get(&address)?;
            if placement.is_generated {
                return Some(CodeLocation::Generated);
            }
            let module = placement.module;
            let tables = self.modules.entry(module).or_insert_with(|| load(&modules[module.0 as usize], source));
            Some(tables.clone().map_or(CodeLocation::Unknown, |it| CodeLocation::File(it, address.wrapping_add(placement.shift))))
        };
        Some(self.walker.walk(registers, sample.stack, locate, visit).is_complete)
    }
}
