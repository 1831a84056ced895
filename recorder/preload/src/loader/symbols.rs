//! Look-up in a library's dynamic symbol table.

use core::ffi::{CStr, c_char};

use libc::Elf64_Sym;

use super::Library;

const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_VERSYM: u64 = 0x6fff_fff0;
const STT_GNU_IFUNC: u8 = 10;
const OLD_VERSION: u16 = 0x8000;

/// A symbol's name with its GNU hash.
#[derive(Clone, Copy)]
pub struct Name {
    pub text: &'static str,
    hash: u32,
}

impl Name {
    pub const fn new(text: &'static str) -> Self {
        let (mut hash, mut index) = (5381u32, 0);
        while index < text.len() {
            hash = hash.wrapping_mul(33).wrapping_add(text.as_bytes()[index] as u32);
            index += 1;
        }
        Self { text, hash }
    }
}

pub struct SymbolTable {
    bias: u64,
    symbols: *const Elf64_Sym,
    strings: *const c_char,
    versions: Option<*const u16>,
    gnu_hash: Option<*const u32>,
    classic_hash: Option<*const u32>,
}

impl Library {
    pub(super) fn dynamic_value(self, tag: u64) -> Option<u64> {
        // SAFETY: the dynamic section ends with tag 0.
        let entry = |index: usize| unsafe { self.0.dynamic.as_ref().map(|_| *self.0.dynamic.add(index)) };
        (0..).map_while(entry).take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The loader has added the bias in place, unless the section is read-only.
    pub(super) fn dynamic_pointer<T>(self, tag: u64) -> Option<*const T> {
        self.dynamic_value(tag).map(|value| if value < self.bias() { value + self.bias() } else { value } as *const T)
    }

    pub fn symbols(self) -> Option<SymbolTable> {
        Some(SymbolTable {
            bias: self.bias(),
            symbols: self.dynamic_pointer(DT_SYMTAB)?,
            strings: self.dynamic_pointer(DT_STRTAB)?,
            versions: self.dynamic_pointer(DT_VERSYM),
            gnu_hash: self.dynamic_pointer(DT_GNU_HASH),
            classic_hash: self.dynamic_pointer(DT_HASH),
        })
    }

    pub fn defines(self, name: &'static str) -> bool {
        self.symbols().is_some_and(|table| table.find(Name::new(name)).is_some())
    }

    pub fn function(self, name: Name) -> Option<u64> {
        self.symbols()?.function(name)
    }
}

impl SymbolTable {
    pub fn function(&self, name: Name) -> Option<u64> {
        // SAFETY: `find` returns an entry of the table. An indirect function's symbol is its resolver.
        unsafe {
            let symbol = &*self.find(name)?;
            let address = self.bias.wrapping_add(symbol.st_value);
            let resolve = || core::mem::transmute::<u64, unsafe extern "C" fn() -> u64>(address)();
            Some(if symbol.st_info & 15 == STT_GNU_IFUNC { resolve() } else { address })
        }
    }

    pub(super) fn find(&self, name: Name) -> Option<*const Elf64_Sym> {
        // SAFETY: the loader relies on the same tables. A GNU hash table is four counts, a Bloom filter, buckets, and
        // a chain of hashes whose low bit ends a bucket; a classic one has the number of symbols second.
        unsafe {
            let Some(table) = self.gnu_hash else {
                return (0..*self.classic_hash?.add(1)).find_map(|index| self.definition(index, name));
            };
            let [bucket_count, first_symbol, bloom_words, _] = *table.cast::<[u32; 4]>();
            let buckets = table.add(4 + 2 * bloom_words as usize);
            let mut index = *buckets.add(name.hash.checked_rem(bucket_count)? as usize);
            while index >= first_symbol.max(1) {
                let hash = *buckets.add((bucket_count + index - first_symbol) as usize);
                let found = (hash | 1 == name.hash | 1).then(|| self.definition(index, name)).flatten();
                if found.is_some() || hash & 1 != 0 {
                    return found;
                }
                index += 1;
            }
            None
        }
    }

    /// # Safety
    /// `index` is within the table.
    unsafe fn definition(&self, index: u32, name: Name) -> Option<*const Elf64_Sym> {
        // SAFETY: passed on to the caller.
        unsafe {
            let symbol = self.symbols.add(index as usize);
            let is_current = self.versions.is_none_or(|versions| *versions.add(index as usize) & OLD_VERSION == 0);
            let text = CStr::from_ptr(self.strings.add((*symbol).st_name as usize));
            ((*symbol).st_shndx != 0 && is_current && text.to_bytes() == name.text.as_bytes()).then_some(symbol)
        }
    }
}
