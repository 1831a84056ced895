//! A module's machine code, function by function.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, NativeEndian, UnwindSection};
use memtrace_shm::plan::{CodeRange, InferredRule};
use memtrace_shm::prologue::{JUMP_BYTES, Prologue};
use object::{Object, ObjectSection, ObjectSegment};
use rangemap::RangeSet;

use super::symbols::Symbol;
use crate::arch::branches::{self, Branch};
use crate::arch::frame_sizes;

/// Prefixes of functions that are no part of an allocator, even if it calls them. The first allocates a `bad_alloc` that
/// the program frees, so that block must be recorded.
const OUTSIDE_ALLOCATORS: [&str; 3] = ["__cxa_", "abort", "exit"];

/// The code of one compilation unit is taken to lie within this distance.
const MAX_UNIT_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub struct Code<'a> {
    /// The executable segments, each with its address.
    segments: Vec<(u64, &'a [u8])>,
    /// From symbols and unwind tables, in order.
    functions: Vec<Range<u64>>,
    with_unwind_tables: RangeSet<u64>,
    /// The starts of the functions in [`OUTSIDE_ALLOCATORS`].
    outsiders: Vec<u64>,
}

impl<'a> Code<'a> {
    pub fn new(elf: &object::File<'a>, symbols: &[Symbol]) -> Self {
        let executable = elf.segments().filter(|segment| segment.permissions().executable());
        let described = described_functions(elf).unwrap_or_default();
        let named = || symbols.iter().filter(|symbol| symbol.is_function);
        let mut functions: Vec<_> = named().map(|symbol| symbol.addresses.clone()).chain(described.clone()).collect();
        functions.sort_unstable_by_key(|function| (function.start, std::cmp::Reverse(function.end)));
        functions.dedup_by_key(|function| function.start);
        let is_outsider =
            |symbol: &&Symbol| OUTSIDE_ALLOCATORS.iter().any(|start| symbol.name.starts_with(start.as_bytes()));
        Self {
            segments: executable.filter_map(|segment| Some((segment.address(), segment.data().ok()?))).collect(),
            functions,
            with_unwind_tables: described.into_iter().collect(),
            outsiders: named().filter(is_outsider).map(|symbol| symbol.addresses.start).collect(),
        }
    }

    /// The code from `address` to the end of its segment.
    fn from(&self, address: u64) -> Option<&'a [u8]> {
        let rest = |&(start, bytes): &(u64, &'a [u8])| bytes.get(address.checked_sub(start)? as usize..);
        self.segments.iter().filter_map(rest).find(|rest| !rest.is_empty())
    }

    pub fn function_at(&self, address: u64) -> Option<&Range<u64>> {
        let before = &self.functions[..self.functions.partition_point(|function| function.start <= address)];
        before.last().filter(|function| function.contains(&address))
    }

    fn bytes_of(&self, function: &Range<u64>) -> &'a [u8] {
        let code = self.from(function.start).unwrap_or(&[]);
        &code[..code.len().min((function.end - function.start) as usize)]
    }

    fn branches_of(&self, function: &Range<u64>) -> impl Iterator<Item = Branch> {
        branches::branches(self.bytes_of(function), function.start)
    }

    /// The functions near `entry` that update a global variable which it updates, as an inlined copy of it would.
    pub fn sharing_state_with(&self, entry: u64) -> Vec<u64> {
        let globals_of = |function: &Range<u64>| branches::updated_globals(self.bytes_of(function), function.start);
        let state = self.function_at(entry).map(globals_of).unwrap_or_default();
        let near = self
            .functions
            .iter()
            .filter(|function| !state.is_empty() && function.start.abs_diff(entry) < MAX_UNIT_BYTES);
        near.filter(|function| globals_of(function).iter().any(|global| state.contains(global)))
            .map(|function| function.start)
            .collect()
    }

    /// The starts of the functions that call or jump to one of `targets`, from further away than a short jump reaches.
    pub fn callers_of(&self, targets: &[u64]) -> impl Iterator<Item = u64> {
        let suspects = self.segments.iter().flat_map(|&(start, bytes)| branches::suspected_branches(bytes, start));
        let functions =
            suspects.filter(|(_, target)| targets.contains(target)).filter_map(|(at, _)| self.function_at(at));
        functions
            .filter(|function| self.branches_of(function).any(|branch| targets.contains(&branch.target)))
            .map(|function| function.start)
    }

    /// Where the function at `entry` calls or jumps to.
    pub fn targets_of(&self, entry: u64) -> impl Iterator<Item = u64> {
        self.function_at(entry).into_iter().flat_map(|function| self.branches_of(function)).map(|branch| branch.target)
    }

    pub fn segments(&self) -> impl Iterator<Item = Range<u64>> {
        self.segments.iter().map(|&(start, bytes)| start..start + bytes.len() as u64).filter(|range| !range.is_empty())
    }

    /// The function at `entry`, and the parts that the compiler has moved out of it. Those parts jump back into it,
    /// which the target of a tail call does not.
    pub fn with_moved_parts(&self, entry: u64) -> Vec<Range<u64>> {
        let Some(main) = self.function_at(entry) else { return Vec::new() };
        let jumps = |function| self.branches_of(function).filter(|branch| !branch.is_call).map(|branch| branch.target);
        let mut others: Vec<_> =
            jumps(main).filter(|target| !main.contains(target)).filter_map(|target| self.function_at(target)).collect();
        others.sort_by_key(|function| function.start);
        others.dedup();
        others.retain(|other| jumps(other).any(|target| main.contains(&target) && target != entry));
        [main].into_iter().chain(others).cloned().collect()
    }

    /// Where a function leads that does nothing but jump.
    pub fn forwarding_target(&self, address: u64) -> Option<u64> {
        branches::forwarding_target(self.from(address)?, address)
    }

    /// What a patch of the function at `address` would replace. The error says why it cannot be patched.
    pub fn prologue(&self, address: u64) -> Result<Prologue, &'static str> {
        let prologue = branches::prologue(self.from(address).ok_or("its code is not in the file")?, address)?;
        let replaced = address..address + prologue.length().max(JUMP_BYTES) as u64;
        let next = self.functions.get(self.functions.partition_point(|function| function.start <= address));
        if next.is_some_and(|next| replaced.contains(&next.start)) {
            return Err("it is shorter than a jump");
        }
        // A function's cold part jumps back into it. Another function may only jump to its start, as a tail call.
        let function = self.function_at(address).ok_or("its size is not known")?;
        let jumps = || self.branches_of(function).filter(|branch| !branch.is_call);
        let parts =
            jumps().filter(|jump| !function.contains(&jump.target)).filter_map(|jump| self.function_at(jump.target));
        let from_parts = parts.flat_map(|part| self.branches_of(part)).filter(|branch| branch.target != address);
        if jumps().chain(from_parts).any(|branch| replaced.contains(&branch.target)) {
            return Err("a jump leads into its first bytes");
        }
        Ok(prologue)
    }

    /// The functions at `entries`, and all that they lead to by direct jumps and calls.
    pub fn reachable_from(&self, entries: impl Iterator<Item = u64>) -> Vec<CodeRange> {
        let mut reached = RangeSet::new();
        let mut pending: Vec<u64> = entries.collect();
        while let Some(address) = pending.pop() {
            let function = self.function_at(address).filter(|function| !self.outsiders.contains(&function.start));
            if let Some(function) = function.filter(|_| !reached.contains(&address)) {
                reached.insert(function.clone());
                pending.extend(
                    self.branches_of(function).map(|branch| branch.target).filter(|target| !function.contains(target)),
                );
            }
        }
        reached.into_iter().map(|Range { start, end }| CodeRange { start, end }).collect()
    }

    /// Rules for the functions that have no unwind tables.
    pub fn infer_rules(&self, entry_point: u64) -> Vec<InferredRule> {
        let code_at = |address| self.from(address).filter(|_| !self.with_unwind_tables.contains(&address));
        let entries = self.functions.iter().map(|function| function.start).chain([entry_point]);
        frame_sizes::infer_rules(entries.filter(|&entry| code_at(entry).is_some()).collect(), code_at)
    }
}

/// The functions that `.eh_frame` describes, which a stripped file still has.
fn described_functions(elf: &object::File) -> Option<Vec<Range<u64>>> {
    let section = elf.section_by_name(".eh_frame")?;
    let eh_frame = EhFrame::new(section.data().ok()?, NativeEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let mut entries = eh_frame.entries(&bases);
    let all = std::iter::from_fn(|| entries.next().ok()?);
    let parse =
        |entry| if let CieOrFde::Fde(partial) = entry { partial.parse(EhFrame::cie_from_offset).ok() } else { None };
    let functions = all.filter_map(parse).map(|entry| entry.initial_address()..entry.end_address());
    Some(functions.filter(|function| !function.is_empty()).collect())
}
