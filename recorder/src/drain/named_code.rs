//! The kernel and the vdso have no file that a reader could find, so their frames enter the trace by name.

use std::path::PathBuf;

use memtrace_binaries::{VDSO, own_vdso};
use memtrace_format::Record;
use object::{Object, ObjectSymbol};
use rustc_hash::FxHashMap;

use super::stacks::FrameKey;
use super::transcript::Transcript;

pub struct NamedCode {
    path: &'static str,
    /// Sorted starts, each of a function or, with no name, of a gap.
    symbols: Vec<(u64, Option<String>)>,
    frames: FxHashMap<usize, FrameKey>,
}

impl NamedCode {
    /// Where the kernel hides its addresses, all its frames are one.
    pub fn kernel() -> Self {
        let parse = |line: &str| {
            let mut fields = line.split_ascii_whitespace();
            let address = u64::from_str_radix(fields.next()?, 16).ok().filter(|&address| address != 0)?;
            let name = fields.next().filter(|kind| ["t", "T", "w", "W"].contains(kind)).and(fields.next());
            Some((address, name.map(String::from)))
        };
        let list = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        Self::new(memtrace_format::KERNEL_MODULE, list.lines().filter_map(parse).collect())
    }

    pub fn vdso() -> Self {
        let elf = object::File::parse(own_vdso()).ok();
        let symbols = elf.iter().flat_map(|elf| elf.dynamic_symbols()).filter(|it| it.size() > 0 && !it.is_weak());
        let bounds =
            symbols.flat_map(|it| [(it.address(), it.name().ok().map(String::from)), (it.address() + it.size(), None)]);
        Self::new(VDSO, bounds.collect())
    }

    fn new(path: &'static str, mut symbols: Vec<(u64, Option<String>)>) -> Self {
        symbols.push((0, None));
        symbols.sort_by_key(|(address, name)| (*address, name.is_some()));
        Self { path, symbols, frames: FxHashMap::default() }
    }

    /// The file holds the symbol's number and not its address, which the kernel keeps secret.
    pub fn frame(&mut self, address: u64, transcript: &mut Transcript) -> FrameKey {
        let index = self.symbols.partition_point(|(start, _)| *start <= address) - 1;
        let index = if self.symbols[index].1.is_some() { index } else { 0 };
        *self.frames.entry(index).or_insert_with(|| {
            let module = transcript.module_of_file(PathBuf::from(self.path), None, None, None);
            let name = self.symbols[index].1.as_deref().unwrap_or(self.path).into();
            transcript.record(Record::Symbol { module, address: index as u64, name });
            transcript.stacks.place(module, 0, 0).key_of(index as u64)
        })
    }
}
