//! What the recorder has found in one module's file, and the preload library is to do about it.
//!
//! A plan is a header and four arrays. Its addresses are image addresses, so one plan serves every process.

use bytemuck::{Pod, Zeroable};

use crate::prologue::Prologue;
use crate::python::Interpreter;

/// What the calls of a patched function mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// It is the entry point at this index of [`crate::allocators::ENTRY_POINTS`].
    EntryPoint(u16),
    /// The user has named it.
    Named(Signature),
    /// The calls that it makes of entry points are the allocator's own business.
    Housekeeping,
    /// It lies behind the entry points or has an inlined copy of one, so a call from elsewhere has passed them by.
    Inner,
    /// It is a static program's own copy of a function of the C library.
    Libc(LibcFunction),
}

/// The positions of a named function's arguments. It frees `block` if it has one, and allocates if it has a `size`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Signature {
    pub block: Option<u8>,
    pub size: Option<u8>,
    /// What the size is multiplied by.
    pub count: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LibcFunction {
    Mmap,
    Mremap,
    Munmap,
    Execve,
    Exit,
    Prctl,
}

impl LibcFunction {
    /// In the order of their discriminants, each with its names.
    pub const ALL: [(Self, &[&str]); 6] = [
        (Self::Mmap, &["mmap", "mmap64", "__mmap"]),
        (Self::Mremap, &["mremap", "__mremap"]),
        (Self::Munmap, &["munmap", "__munmap"]),
        (Self::Execve, &["execve", "__execve"]),
        (Self::Exit, &["_exit", "_Exit"]),
        (Self::Prctl, &["prctl", "__prctl"]),
    ];
}

impl Role {
    pub fn is_for_launched_program(self) -> bool {
        matches!(self, Self::Libc(LibcFunction::Execve | LibcFunction::Exit))
    }

    fn encode(self) -> [u8; 4] {
        let position = |position: Option<u8>| position.map_or(0, |position| position + 1);
        match self {
            Self::EntryPoint(index) => [0, index as u8, (index >> 8) as u8, 0],
            Self::Named(Signature { block, size, count }) => [1, position(block), position(size), position(count)],
            Self::Housekeeping => [2, 0, 0, 0],
            Self::Inner => [3, 0, 0, 0],
            Self::Libc(function) => [4, function as u8, 0, 0],
        }
    }

    fn decode([kind, first, second, third]: [u8; 4]) -> Option<Self> {
        let [block, size, count] = [first, second, third].map(|position| position.checked_sub(1));
        Some(match kind {
            0 => Self::EntryPoint(u16::from_le_bytes([first, second])),
            1 => Self::Named(Signature { block, size, count }),
            2 => Self::Housekeeping,
            3 => Self::Inner,
            4 => Self::Libc(LibcFunction::ALL.get(usize::from(first))?.0),
            _ => return None,
        })
    }
}

/// One function whose entry is to lead to a hook.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Patch {
    pub address: u64,
    role: [u8; 4],
    flags: u32,
    pub prologue: Prologue,
}

impl Patch {
    /// The function follows the C calling convention and takes and returns nothing unusual, so its hook need not keep
    /// the scratch registers. Others may be relied on to keep some, by a compiler that has seen their code.
    pub const IS_CONVENTIONAL: u32 = 1;
    /// The patch is not needed where the module's exports have been redirected already.
    pub const IS_ONLY_EXPORTED: u32 = 2;

    pub fn new(address: u64, role: Role, flags: u32, prologue: Prologue) -> Self {
        Self { address, role: role.encode(), flags, prologue }
    }

    /// `None` if it is damaged.
    pub fn role(&self) -> Option<Role> {
        Role::decode(self.role)
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CodeRange {
    pub start: u64,
    pub end: u64,
}

/// Whether one of the sorted `ranges` holds the call that returns to `return_address`.
#[inline]
pub fn has_call(ranges: &[CodeRange], return_address: u64) -> bool {
    let first_not_before = ranges.partition_point(|range| range.end < return_address);
    ranges.get(first_not_before).is_some_and(|range| range.start < return_address)
}

/// How to find the caller of code that has no unwind tables, from one of its return addresses.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct InferredRule {
    pub return_address: u64,
    /// How far below the caller's stack pointer the function's own return address is saved.
    pub return_address_distance: u64,
    /// What must be added to the base to get the caller's stack pointer.
    pub offset: i32,
    /// How far below the caller's stack pointer its frame pointer is saved, or 0 if it is still in its register.
    pub frame_pointer_distance: u16,
    /// One of the three constants.
    pub base: u16,
}

impl InferredRule {
    pub const STACK_POINTER: u16 = 0;
    pub const FRAME_POINTER: u16 = 1;
    /// There is no caller.
    pub const ROOT: u16 = 2;
}

/// What keeps a jemalloc off its fast paths. Both addresses are 0 where that is not needed.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct SlowSwitch {
    /// A 32-bit counter. Threads avoid the fast paths while it is not 0.
    pub counter: u64,
    /// The function that makes the existing threads look at the counter again.
    pub recompute: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    has_generated_code: u64,
    python: Interpreter,
    slow_switch: SlowSwitch,
    eh_frame: CodeRange,
    lengths: [u32; 4],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan<'a> {
    /// Where `.eh_frame` is, if the module has no index of it. Otherwise this is empty.
    pub eh_frame: CodeRange,
    pub slow_switch: SlowSwitch,
    pub python: Interpreter,
    /// Its code without unwind tables is like generated code, as the builtins are that V8 has made at build time.
    pub has_generated_code: bool,
    pub patches: &'a [Patch],
    /// The code of the allocators, in order.
    pub allocator_code: &'a [CodeRange],
    /// The code that maps the stacks of threads, in order.
    pub runtime_code: &'a [CodeRange],
    /// In order of address.
    pub rules: &'a [InferredRule],
}

impl<'a> Plan<'a> {
    pub const EMPTY: Self = Self {
        eh_frame: CodeRange { start: 0, end: 0 },
        slow_switch: SlowSwitch { counter: 0, recompute: 0 },
        python: Interpreter::NONE,
        has_generated_code: false,
        patches: &[],
        allocator_code: &[],
        runtime_code: &[],
        rules: &[],
    };

    /// An empty plan has no words.
    pub fn encode(&self, words: &mut impl Extend<u64>) {
        if *self == Self::EMPTY {
            return;
        }
        let lengths = [self.patches.len(), self.allocator_code.len(), self.runtime_code.len(), self.rules.len()];
        let header = [Header {
            has_generated_code: self.has_generated_code.into(),
            python: self.python,
            slow_switch: self.slow_switch,
            eh_frame: self.eh_frame,
            lengths: lengths.map(|length| length as u32),
        }];
        let parts: [&[u64]; 5] = [
            bytemuck::cast_slice(&header),
            bytemuck::cast_slice(self.patches),
            bytemuck::cast_slice(self.allocator_code),
            bytemuck::cast_slice(self.runtime_code),
            bytemuck::cast_slice(self.rules),
        ];
        words.extend(parts.into_iter().flatten().copied());
    }

    /// Reads only the header of an encoded plan.
    pub fn patch_count(words: impl Iterator<Item = u64>) -> Option<usize> {
        let mut header = [0; size_of::<Header>() / size_of::<u64>()];
        let word_count = header.iter_mut().zip(words).map(|(destination, word)| *destination = word).count();
        (word_count == header.len()).then(|| bytemuck::cast::<_, Header>(header).lengths[0] as usize)
    }

    /// `None` if it is empty or damaged.
    pub fn decode(mut words: &'a [u64]) -> Option<Self> {
        fn take<'a, T: Pod>(words: &mut &'a [u64], count: u32) -> Option<&'a [T]> {
            let taken;
            (taken, *words) = words.split_at_checked(count as usize * size_of::<T>() / size_of::<u64>())?;
            bytemuck::try_cast_slice(taken).ok()
        }
        let &Header {
            has_generated_code,
            python,
            slow_switch,
            eh_frame,
            lengths: [patches, allocator_code, runtime_code, rules],
        } = take(&mut words, 1)?.first()?;
        Some(Self {
            eh_frame,
            slow_switch,
            python,
            has_generated_code: has_generated_code != 0,
            patches: take(&mut words, patches)?,
            allocator_code: take(&mut words, allocator_code)?,
            runtime_code: take(&mut words, runtime_code)?,
            rules: take(&mut words, rules)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_survives_its_encoding_and_a_cut_one_is_refused() {
        let roles = [
            Role::EntryPoint(300),
            Role::Named(Signature { block: Some(0), size: Some(5), count: None }),
            Role::Housekeeping,
            Role::Inner,
            Role::Libc(LibcFunction::Prctl),
        ];
        let patches = roles.map(|role| Patch::new(0x1000, role, Patch::IS_CONVENTIONAL, Prologue::new(b"\xc3")));
        let plan = Plan { patches: &patches, runtime_code: &[CodeRange { start: 1, end: 2 }], ..Plan::EMPTY };
        let mut words = Vec::new();
        plan.encode(&mut words);
        assert_eq!(Plan::decode(&words), Some(plan));
        assert_eq!(patches.map(|patch| patch.role().unwrap()), roles);
        assert_eq!(Plan::decode(&words[..words.len() - 1]), None);
    }

    #[test]
    fn a_call_that_ends_a_range_is_in_it_and_one_that_precedes_it_is_not() {
        let ranges = [CodeRange { start: 10, end: 20 }, CodeRange { start: 30, end: 40 }];
        let found = [10, 11, 20, 21, 30, 40, 41].map(|return_address| has_call(&ranges, return_address));
        assert_eq!(found, [false, true, true, false, false, true, false]);
    }
}
