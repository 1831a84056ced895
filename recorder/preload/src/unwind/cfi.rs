//! Finds the row of `.eh_frame` for an address, in the module's own memory.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow,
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

#[inline(never)]
pub fn row<'a>(module: &Found, address: u64, context: &'a mut Context) -> Option<Row<'a>> {
    let header = EhFrameHdr::new(module.bytes_from(module.eh_frame_header)?, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame_hdr(module.eh_frame_header);
    let header = header.parse(&bases, 8).ok()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let section = EhFrame::new(module.bytes_from(start)?, LittleEndian);
    let bases = bases.set_eh_frame(start);
    let entry = match header.table() {
        Some(table) => table.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset),
        None => section.fde_for_address(&bases, address, EhFrame::cie_from_offset),
    };
    let entry = entry.ok()?;
    let row = entry.unwind_info_for_address(&section, &bases, context, address).ok()?;
    Some(Row { row, section, is_signal_frame: entry.is_signal_trampoline() })
}
