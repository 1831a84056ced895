//! The kernel and the vdso have no file that a reader could find, so their frames enter the trace by name.

use memtrace_binaries::{VDSO, kallsyms, own_vdso};
use memtrace_format::{KERNEL_MODULE, Record};
use object::{Object, ObjectSymbol};
use rustc_hash::FxHashMap;

use crate::trace::{FrameKey, ModuleFile, Trace};

/// The code from one address up to the next entry's.
struct Symbol {
    start: u64,
    /// `None` for a gap between functions.
    name: Option<String>,
}

pub struct NamedCode {
    path: &'static str,
    /// They are sorted by address. The first is a gap, which stands for all gaps.
    symbols: Vec<Symbol>,
    /// By index in `symbols`.
    keys: FxHashMap<usize, FrameKey>,
}

impl NamedCode {
    /// Where the kernel hides its addresses, they read as 0, and all its frames are one.
    pub fn kernel() -> Self {
        let text = std::fs::read_to_string(kallsyms::PATH).unwrap_or_default();
        let visible = kallsyms::parse(&text).filter(|symbol| symbol.address != 0);
        let symbols = visible
            .map(|symbol| Symbol { start: symbol.address, name: symbol.is_function.then(|| symbol.name.into()) });
        Self::new(KERNEL_MODULE, symbols.collect())
    }

    pub fn vdso() -> Self {
        let elf = object::File::parse(own_vdso()).ok();
        let mut symbols = Vec::new();
        for symbol in elf.iter().flat_map(|elf| elf.dynamic_symbols()) {
            if symbol.size() > 0 && !symbol.is_weak() {
                symbols.push(Symbol { start: symbol.address(), name: symbol.name().ok().map(String::from) });
                symbols.push(Symbol { start: symbol.address() + symbol.size(), name: None });
            }
        }
        Self::new(VDSO, symbols)
    }

    fn new(path: &'static str, mut symbols: Vec<Symbol>) -> Self {
        symbols.push(Symbol { start: 0, name: None });
        // Where a function starts at the end of another one, it comes after that gap, and so is found.
        symbols.sort_by_key(|symbol| (symbol.start, symbol.name.is_some()));
        Self { path, symbols, keys: FxHashMap::default() }
    }

    /// The file gets the symbol's index in place of its address, which the kernel keeps secret.
    pub fn key_of(&mut self, address: u64, trace: &mut Trace) -> FrameKey {
        let covering = self.symbols.partition_point(|symbol| symbol.start <= address) - 1;
        let index = if self.symbols[covering].name.is_some() { covering } else { 0 };
        *self.keys.entry(index).or_insert_with(|| {
            let source = ModuleFile { path: self.path.into(), build_id: None, file: None, pid: None };
            let module = trace.modules.intern(source, &mut trace.writer);
            let name = self.symbols[index].name.as_deref().unwrap_or(self.path);
            trace.writer.write(Record::Symbol { module, address: index as u64, name: name.into() });
            trace.stacks.place_module(module, 0, 0).key_of(index as u64)
        })
    }
}
