//! Unwinds the copies of x86-64 stacks that `--call-graph dwarf` records, with framehop.

use std::ops::Range;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder as _};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::attribute::Sample;
use super::machine::AddressSpace;
use crate::SymbolSource;
use crate::profile::{Module, ModuleId};
use crate::symbols::{FileLayout, MappedFile};

const ABI_64: u64 = 2;
/// Bit numbers in perf's mask of registers.
const BP: u32 = 6;
const SP: u32 = 7;
const IP: u32 = 8;
/// A copy has at most 64 KiB.
const MOST_FRAMES: usize = 8192;

/// One module in its own file's addresses, so that all processes share it.
struct Tables {
    unwinder: UnwinderX86_64<Vec<u8>>,
    layout: FileLayout,
    /// The loader's first instructions, which call all constructors and have no unwind rule.
    bare_root: Range<u64>,
}

#[derive(Default)]
pub struct Unwinder {
    modules: FxHashMap<ModuleId, Option<Tables>>,
    /// Knows no module, so it follows frame pointers, as JIT compilers keep them.
    for_generated_code: UnwinderX86_64<Vec<u8>>,
    cache: CacheX86_64,
}

fn load(module: &Module, source: &mut dyn SymbolSource) -> Option<Tables> {
    let files = source.find(module).files;
    let [code, debug] = [&files.executable, &files.debug].map(|file| MappedFile::open(file.as_ref()?));
    let (code, debug) = (code.as_ref()?.elf()?, debug.as_ref().and_then(MappedFile::elf));
    let range = |name| code.section_by_name(name).map(|it| it.address()..it.address().saturating_add(it.size()));
    let data = |elf: &object::File, name| Some(elf.section_by_name(name)?.uncompressed_data().ok()?.into_owned());
    // Code built without unwind tables still has a few entries in .eh_frame, from the start-up files.
    let debug_frame = debug.iter().chain([&code]).find_map(|elf| data(elf, ".debug_frame"));
    let eh_frame =
        data(&code, ".eh_frame").filter(|tables| debug_frame.as_ref().is_none_or(|other| other.len() < tables.len()));
    let sections = ExplicitModuleSectionInfo {
        text_svma: range(".text"),
        got_svma: range(".got"),
        eh_frame_svma: range(".eh_frame"),
        eh_frame_hdr_svma: range(".eh_frame_hdr"),
        eh_frame_hdr: data(&code, ".eh_frame_hdr"),
        eh_frame,
        debug_frame,
        ..Default::default()
    };
    let mut unwinder = UnwinderX86_64::new();
    unwinder.add_module(framehop::Module::new(String::new(), 0..u32::MAX.into(), 0, sections));
    let bare_root = code.entry()..code.entry().saturating_add(if module.name().starts_with("ld-") { 64 } else { 0 });
    Some(Tables { unwinder, layout: FileLayout::of(&code), bare_root })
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
        mut visit: impl FnMut(u64),
    ) -> Option<bool> {
        let (_, mask, values) = sample.registers.filter(|(abi, ..)| *abi == ABI_64)?;
        let register = |bit: u32| {
            values.words().nth((mask & ((1 << bit) - 1)).count_ones() as usize).filter(|_| mask >> bit & 1 != 0)
        };
        let (mut address, bottom) = (register(IP)?, register(SP)?);
        let mut registers = UnwindRegsX86_64::new(address, bottom, register(BP)?);

        for depth in 0..MOST_FRAMES {
            let adjustment = u64::from(depth > 0);
            let placement = space.get(&(address - adjustment));
            // A wrong guess at a caller leads to no code at all.
            if placement.is_some() || depth == 0 {
                visit(address - adjustment);
            }
            let Some(placement) = placement else { break };
            let (unwinder, in_file) = if placement.is_generated {
                (&self.for_generated_code, Some(address - adjustment))
            } else {
                let tables = self
                    .modules
                    .entry(placement.module)
                    .or_insert_with(|| load(&modules[placement.module.0 as usize], source));
                let Some(tables) = tables else { break };
                let in_file = tables.layout.address_of((address - adjustment).wrapping_add(placement.shift));
                if in_file.is_some_and(|address| tables.bare_root.contains(&address)) {
                    return Some(true);
                }
                (&tables.unwinder, in_file)
            };
            let frame = in_file.and_then(|it| {
                if depth == 0 {
                    Some(FrameAddress::InstructionPointer(it))
                } else {
                    FrameAddress::from_return_address(it.wrapping_add(1))
                }
            });
            let mut has_read = false;
            let mut read = |place: u64| {
                has_read = true;
                place.checked_sub(bottom).and_then(|offset| values.over(sample.stack).at(offset)?.u64()).ok_or(())
            };
            match frame.map(|frame| unwinder.unwind_frame(frame, &mut registers, &mut self.cache, &mut read)) {
                Some(Ok(Some(caller @ 1..))) => address = caller,
                // A root is marked in the tables. A return address of 0 is more likely a wrong turn.
                Some(Ok(None)) => return Some(!has_read && !placement.is_generated),
                _ => break,
            }
        }
        Some(false)
    }
}
