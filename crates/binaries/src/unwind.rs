//! Unwinds copies of x86-64 stacks, as perf's samples hold them, with framehop.

use std::ops::Range;
use std::rc::Rc;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder};
use object::{Object, ObjectSection, ReadRef};

use crate::FileLayout;

/// A copy has at most 64 KiB.
const MAX_FRAMES: usize = 8192;
/// `mov rax, 15; syscall`: where glibc and musl let a signal handler return to.
const SIGNAL_RETURN: &[u8] = b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05";
/// Larger code than this is not searched for it.
const MAX_C_LIBRARY: u64 = 8 << 20;
/// Offsets in the `ucontext_t` that the kernel puts above a signal handler's frame.
const SAVED_BP: u64 = 120;
const SAVED_SP: u64 = 160;
const SAVED_IP: u64 = 168;

/// One module in its own file's addresses, so that all processes share it.
pub struct Tables {
    unwinder: UnwinderX86_64<Vec<u8>>,
    pub layout: FileLayout,
    pub signal_return: Option<u64>,
    /// The loader's first instructions, which call all constructors and have no unwind rule.
    bare_root: Range<u64>,
}

impl Tables {
    pub fn load<'a, R: ReadRef<'a>>(
        code: &object::File<'a, R>,
        debug: Option<&object::File<'a, R>>,
        name: &str,
    ) -> Self {
        let range = |name| code.section_by_name(name).map(|it| it.address()..it.address().saturating_add(it.size()));
        let data =
            |elf: &object::File<'a, R>, name| Some(elf.section_by_name(name)?.uncompressed_data().ok()?.into_owned());
        // Code built without unwind tables still has a few entries in .eh_frame, from the start-up files.
        let debug_frame = debug.into_iter().chain([code]).find_map(|elf| data(elf, ".debug_frame"));
        let eh_frame = data(code, ".eh_frame")
            .filter(|tables| debug_frame.as_ref().is_none_or(|other| other.len() < tables.len()));
        let sections = ExplicitModuleSectionInfo {
            text_svma: range(".text"),
            got_svma: range(".got"),
            eh_frame_svma: range(".eh_frame"),
            eh_frame_hdr_svma: range(".eh_frame_hdr"),
            eh_frame_hdr: data(code, ".eh_frame_hdr"),
            eh_frame,
            debug_frame,
            ..Default::default()
        };
        let mut unwinder = UnwinderX86_64::new();
        unwinder.add_module(framehop::Module::new(String::new(), 0..u32::MAX.into(), 0, sections));

        let text = code.section_by_name(".text").filter(|text| text.size() <= MAX_C_LIBRARY);
        let signal_return = text.and_then(|text| {
            text.address().checked_add(memchr::memmem::find(text.data().ok()?, SIGNAL_RETURN)? as u64)
        });
        let bare_root = code.entry()..code.entry().saturating_add(if name.starts_with("ld-") { 64 } else { 0 });
        Self { unwinder, layout: FileLayout::of(code), signal_return, bare_root }
    }
}

/// What lies at a code address.
pub enum Place {
    /// With the offset in the file.
    File(Rc<Tables>, u64),
    Generated,
    /// A file that cannot be read.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Outcome {
    pub is_whole: bool,
    pub is_in_signal_handler: bool,
}

#[derive(Default)]
pub struct Walker {
    /// Knows no module, so it follows frame pointers, as JIT compilers keep them.
    for_generated_code: UnwinderX86_64<Vec<u8>>,
    cache: CacheX86_64,
}

impl Walker {
    /// Visits the addresses, innermost first and each inside an instruction. `stack` starts at the stack pointer.
    pub fn walk(
        &mut self,
        start: Registers,
        stack: &[u8],
        mut locate: impl FnMut(u64) -> Option<Place>,
        mut visit: impl FnMut(u64),
    ) -> Outcome {
        let word = |place: u64| {
            let bytes = stack.get(usize::try_from(place.checked_sub(start.sp)?).ok()?..)?;
            bytes.first_chunk().map(|bytes| u64::from_le_bytes(*bytes))
        };
        let mut registers = UnwindRegsX86_64::new(start.ip, start.sp, start.bp);
        let (mut address, mut is_return, mut outcome) = (start.ip, false, Outcome::default());

        for depth in 0..MAX_FRAMES {
            let place = locate(address);
            // A wrong guess at a caller leads to no code at all.
            if place.is_some() || depth == 0 {
                visit(address);
            }
            let (unwinder, in_file, tables) = match &place {
                Some(Place::File(tables, offset)) => {
                    (&tables.unwinder, tables.layout.address_of(*offset), Some(tables))
                }
                Some(Place::Generated) => (&self.for_generated_code, Some(address), None),
                Some(Place::Unknown) | None => break,
            };
            let Some(in_file) = in_file else { break };
            let next = in_file.wrapping_add(is_return.into());
            if tables.is_some_and(|tables| tables.bare_root.contains(&in_file)) {
                return Outcome { is_whole: true, ..outcome };
            }
            let signal_return = tables.and_then(|tables| tables.signal_return);
            if signal_return.is_some_and(|start| next.wrapping_sub(start) <= SIGNAL_RETURN.len() as u64) {
                outcome.is_in_signal_handler = true;
                let saved = [SAVED_IP, SAVED_SP, SAVED_BP].map(|offset| word(registers.sp().wrapping_add(offset)));
                let [Some(ip), Some(sp), Some(bp)] = saved else { break };
                (address, is_return, registers) = (ip, false, UnwindRegsX86_64::new(ip, sp, bp));
                continue;
            }
            let frame = if is_return {
                FrameAddress::from_return_address(next)
            } else {
                Some(FrameAddress::InstructionPointer(next))
            };
            let mut has_read = false;
            let mut read = |place: u64| {
                has_read = true;
                word(place).ok_or(())
            };
            match frame.map(|frame| unwinder.unwind_frame(frame, &mut registers, &mut self.cache, &mut read)) {
                Some(Ok(Some(caller @ 1..))) => (address, is_return) = (caller - 1, true),
                // A root is marked in the tables. A return address of 0 is more likely a wrong turn.
                Some(Ok(None)) => return Outcome { is_whole: !has_read && tables.is_some(), ..outcome },
                _ => break,
            }
        }
        outcome
    }
}
