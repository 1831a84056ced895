//! Finds the row of `.eh_frame` for an address, in the module's own memory.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice, FrameDescriptionEntry, LittleEndian,
    Register, RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow,
};

use crate::loader::Found;

type Bytes = EndianSlice<'static, LittleEndian>;

pub struct Storage;

impl UnwindContextStorage<usize> for Storage {
    /// A signal frame saves 17 registers, and an `ms_abi` function 19.
    type Rules = [(Register, RegisterRule<usize>); 20];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// Kept with the thread's state, being too large for a small stack.
pub type Context = UnwindContext<usize, Storage>;

pub struct Row<'a> {
    row: &'a UnwindTableRow<usize, Storage>,
    section: EhFrame<Bytes>,
    pub is_signal_frame: bool,
}

impl Row<'_> {
    pub fn cfa(&self) -> &CfaRule<usize> {
        self.row.cfa()
    }

    pub fn rule(&self, register: Register) -> Option<RegisterRule<usize>> {
        self.row.register(register).filter(|rule| *rule != RegisterRule::Undefined)
    }

    pub fn bytes(&self, expression: UnwindExpression<usize>) -> Option<&'static [u8]> {
        Some(expression.get(&self.section).ok()?.0.slice())
    }
}

/// The steps are separate functions so that their large frames follow one another on the stack instead of adding up.
#[inline(always)]
pub fn row<'a>(module: &Found, address: u64, context: &'a mut Context) -> Option<Row<'a>> {
    let (section, bases, offset) = locate(module, address)?;
    let entry = parse(&section, &bases, offset).filter(|entry| entry.contains(address))?;
    let row = evaluate(&entry, &section, &bases, context, address)?;
    Some(Row { row, section, is_signal_frame: entry.is_signal_trampoline() })
}

/// The last entry that starts at or before `address`. Without the linker's sorted table there is none.
#[inline(never)]
fn locate(module: &Found, address: u64) -> Option<(EhFrame<Bytes>, BaseAddresses, EhFrameOffset)> {
    let header = EhFrameHdr::new(module.bytes_from(module.eh_frame_header)?, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame_hdr(module.eh_frame_header);
    let header = header.parse(&bases, 8).ok()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let offset = header.table()?.lookup(address, &bases).ok()?.direct().ok()?.checked_sub(start)?;
    Some((
        EhFrame::new(module.bytes_from(start)?, LittleEndian),
        bases.set_eh_frame(start),
        EhFrameOffset(offset as usize),
    ))
}

#[inline(never)]
fn parse(
    section: &EhFrame<Bytes>,
    bases: &BaseAddresses,
    offset: EhFrameOffset,
) -> Option<FrameDescriptionEntry<Bytes>> {
    section.fde_from_offset(bases, offset, EhFrame::cie_from_offset).ok()
}

#[inline(never)]
fn evaluate<'a>(
    entry: &FrameDescriptionEntry<Bytes>,
    section: &EhFrame<Bytes>,
    bases: &BaseAddresses,
    context: &'a mut Context,
    address: u64,
) -> Option<&'a UnwindTableRow<usize, Storage>> {
    entry.unwind_info_for_address(section, bases, context, address).ok()
}
