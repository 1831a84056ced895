//! How the preload library finds a thread's Python frames, and how it writes them to a ring.

use bytemuck::{Pod, Zeroable};

/// The part of a plan that describes the CPython in its module. It is all zeros for any other module.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Interpreter {
    /// The 11 of Python 3.11.
    pub minor_version: u64,
    /// `PyGILState_GetThisThreadState`. This and the others are the image addresses of exported functions.
    pub own_thread_state: u64,
    /// `Py_IsFinalizing`
    pub is_finalizing: u64,
    /// `_PyThreadState_UncheckedGet`. It is 0 from 3.12, where the thread's own state follows it into subinterpreters.
    pub running_thread_state: u64,
    /// `PyInterpreterState_Head`
    pub newest_interpreter: u64,
    /// `PyInterpreterState_Main`
    pub main_interpreter: u64,
    /// `PyMem_GetAllocator` and `PyMem_SetAllocator`, or 0 unless objects are to be recorded.
    pub get_allocator: u64,
    pub set_allocator: u64,
    /// `PyRefTracer_SetTracer`, or 0 unless objects are to be recorded and integers have a free list.
    pub set_tracer: u64,
}

impl Interpreter {
    // SAFETY: it holds only numbers.
    pub const NONE: Self = unsafe { core::mem::zeroed() };
}

/// The offsets of the fields that are read, in one version's structures. One that the version lacks is 0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// In a thread state. In 3.11 and 3.12 it leads to a structure that has the frame at `frame_in_c_frame`.
    pub current_frame: u8,
    pub frame_in_c_frame: u8,
    /// In a frame.
    pub previous: u8,
    pub code: u8,
    pub instruction: u8,
    pub is_entry: u8,
    pub owner: u8,
    /// In a code object.
    pub bytecode: u8,
    pub first_traceable: u8,
    pub name: u8,
    pub file: u8,
    pub line_table: u8,
    pub first_line: u8,
    /// In a thread state.
    pub thread_id: u8,
    /// In a string.
    pub ascii_text: u8,
    pub other_text: u8,
}

/// By minor version, in the order of [`Layout`]'s fields. `e2e/python.test.js` compares them with each version's headers.
const LAYOUTS: [(u64, [u8; 16]); 6] = [
    (9, [24, 0, 24, 32, 104, 0, 0, 0, 0, 112, 104, 120, 40, 176, 48, 72]),
    (10, [24, 0, 24, 32, 96, 0, 0, 0, 0, 112, 104, 120, 40, 176, 48, 72]),
    (11, [56, 8, 48, 32, 56, 68, 69, 184, 168, 128, 112, 136, 72, 152, 48, 72]),
    (12, [56, 0, 8, 0, 56, 0, 70, 192, 176, 128, 112, 136, 68, 136, 40, 56]),
    (13, [72, 0, 8, 0, 56, 0, 70, 200, 184, 128, 112, 136, 68, 152, 40, 56]),
    (14, [72, 0, 8, 0, 56, 0, 74, 208, 192, 128, 112, 136, 68, 152, 40, 56]),
];

impl Layout {
    #[inline]
    pub fn of(minor_version: u64) -> Option<&'static Self> {
        let (_, row) = LAYOUTS.get(minor_version.wrapping_sub(LAYOUTS[0].0) as usize)?;
        Some(bytemuck::cast_ref(row))
    }
}

/// What a `PythonCodePart` record holds.
#[derive(Clone, Copy)]
pub enum CodePart {
    Name,
    File,
    LineTable,
}

/// A Python frame in a ring. From the top: its code object's address, its position, and whether it is an entry.
///
/// An *entry* is the outermost frame that one call of the interpreter's loop runs. A word without code is only that mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct PythonWord(pub u64);

impl PythonWord {
    /// The bits that remain beside the entry flag and the code's address, whose lowest three bits are 0 and are not stored.
    const POSITION_BITS: u32 = u64::BITS - (crate::arch::ADDRESS_BITS - 3) - 1;
    const MAX_POSITION: u64 = (1 << Self::POSITION_BITS) - 1;
    const CODE_SHIFT: u32 = Self::POSITION_BITS + 1 - 3;

    pub const ENTRY: Self = Self(1);

    /// `instruction` counts in units of two bytes, and is negative in a frame that has not begun.
    #[inline]
    pub fn new(code: u64, instruction: i64, is_entry: bool) -> Self {
        let position = (instruction.saturating_add(1).max(0) as u64).min(Self::MAX_POSITION);
        Self(code << Self::CODE_SHIFT | position << 1 | u64::from(is_entry))
    }

    #[inline]
    pub fn code(self) -> u64 {
        self.0 >> Self::CODE_SHIFT & !7
    }

    /// `None` if it lies too far into its code to be told.
    pub fn instruction(self) -> Option<i64> {
        Some(self.0 >> 1 & Self::MAX_POSITION).filter(|&position| position < Self::MAX_POSITION).map(|at| at as i64 - 1)
    }

    #[inline]
    pub fn is_entry(self) -> bool {
        self.0 & 1 != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_keeps_its_parts() {
        const CODE: u64 = 0xffff_ffff_fff8;
        for (instruction, kept) in [(-1, Some(-1)), (0, Some(0)), (250_000, Some(250_000)), (300_000, None)] {
            for is_entry in [false, true] {
                let word = PythonWord::new(CODE, instruction, is_entry);
                assert_eq!((word.code(), word.instruction(), word.is_entry()), (CODE, kept, is_entry));
            }
        }
    }
}
