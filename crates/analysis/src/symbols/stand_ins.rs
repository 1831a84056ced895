//! Names that come as text: a JIT compiler's `/tmp/perf-PID.map`, and the running kernel's `/proc/kallsyms`. Each
//! becomes an ELF file with only a symbol table, which is then resolved and uploaded like any binary.

use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use memtrace_binaries::{VDSO, open_regular_file, own_vdso};
use object::write::{Object, StandardSection, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, SectionKind, SymbolFlags, SymbolKind, SymbolScope};
use rangemap::RangeMap;

use crate::profile::Module;

pub const KERNEL: &str = "[kernel.kallsyms]";
/// Where an x86-64 kernel is linked, so that its real debug file fits the same addresses.
pub const KERNEL_TEXT: u64 = 0xffff_ffff_8100_0000;

pub fn jit_map_of(pid: u32) -> String {
    format!("/tmp/perf-{pid}.map")
}

pub fn is_jit_map(path: &Path) -> bool {
    let pid = path.to_str().and_then(|path| path.strip_prefix("/tmp/perf-")?.strip_suffix(".map")?.parse().ok());
    pid.is_some_and(|pid| Path::new(&jit_map_of(pid)) == path)
}

/// The ELF file for a module that has none on this machine.
pub fn build(module: &Module) -> Option<Vec<u8>> {
    if module.path == Path::new(VDSO) {
        return kernel_note(own_vdso(), &hex::decode(module.id.as_ref()?).ok()?).map(|_| own_vdso().to_vec());
    }
    if module.path == Path::new(KERNEL) {
        let note = kernel_note(&std::fs::read("/sys/kernel/notes").ok()?, &hex::decode(module.id.as_ref()?).ok()?)?;
        return write_elf(kernel_symbols(&std::fs::read_to_string("/proc/kallsyms").ok()?)?, Some(&note));
    }
    let mut file = open_regular_file(is_jit_map(&module.path).then_some(&module.path)?).ok()?;
    // Anyone can put a file in /tmp, so as in perf it must be ours or root's, and no link to another.
    let (owner, me) = (
        module.path.symlink_metadata().ok().filter(|it| it.is_file())?.uid(),
        std::fs::metadata("/proc/self").ok()?.uid(),
    );
    let mut text = Vec::new();
    file.read_to_end(&mut text).ok().filter(|_| owner == 0 || owner == me || me == 0)?;
    write_elf(jit_symbols(&String::from_utf8_lossy(&text)), None)
}

/// The build id note, if the running kernel has this id.
fn kernel_note(notes: &[u8], id: &[u8]) -> Option<Vec<u8>> {
    let note = [&4u32.to_le_bytes()[..], &(id.len() as u32).to_le_bytes(), &3u32.to_le_bytes(), b"GNU\0", id].concat();
    memchr::memmem::find(notes, &note).map(|_| note)
}

/// `None` where the kernel hides its addresses.
fn kernel_symbols(kallsyms: &str) -> Option<Vec<(Range<u64>, &str)>> {
    let parse = |line| match str::split_whitespace(line).collect::<Vec<_>>()[..] {
        [address, "t" | "T" | "w" | "W", name] => Some((u64::from_str_radix(address, 16).ok()?, name)),
        _ => None,
    };
    let mut symbols: Vec<_> = kallsyms.lines().filter_map(parse).collect();
    symbols.sort_by_key(|(address, _)| *address);
    let (text, _) = *symbols.iter().find(|(address, name)| *address != 0 && matches!(*name, "_text" | "_stext"))?;
    let linked = |address: u64| address.wrapping_sub(text).wrapping_add(KERNEL_TEXT);
    Some(symbols.windows(2).map(|pair| (linked(pair[0].0)..linked(pair[1].0), pair[0].1)).collect())
}

/// Lines of `START SIZE NAME`. Where code was replaced, the later line wins.
fn jit_symbols(map: &str) -> Vec<(Range<u64>, &str)> {
    let number = |digits: &str| u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok();
    let parse = |line| {
        let mut fields = str::splitn(line, 3, ' ');
        let (start, size) = (number(fields.next()?)?, number(fields.next()?)?);
        Some((start..start.checked_add(size).filter(|_| size > 0)?, fields.next()?.trim()))
    };
    map.lines().filter_map(parse).collect::<RangeMap<_, _>>().into_iter().collect()
}

fn write_elf(symbols: Vec<(Range<u64>, &str)>, build_id_note: Option<&[u8]>) -> Option<Vec<u8>> {
    let mut elf = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    elf.section_id(StandardSection::Text);
    if let Some(note) = build_id_note {
        let section = elf.add_section(Vec::new(), b".note.gnu.build-id".into(), SectionKind::Note);
        elf.append_section_data(section, note, 4);
    }
    for (range, name) in symbols.into_iter().filter(|(range, name)| !range.is_empty() && !name.contains('\0')) {
        elf.add_symbol(Symbol {
            name: name.into(),
            value: range.start,
            size: range.end - range.start,
            kind: SymbolKind::Text,
            scope: SymbolScope::Compilation,
            weak: false,
            section: SymbolSection::Absolute,
            flags: SymbolFlags::None,
        });
    }
    elf.write().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_code_replaces_earlier_and_the_kernel_is_moved_to_its_link_address() {
        assert_eq!(jit_symbols("10 20 old\r\nbad\n0x10 8 new one\n"), [(0x10..0x18, "new one"), (0x18..0x30, "old")]);
        let kallsyms =
            "ffffffff9a000000 T _text\nffffffff9a000010 t f\nffffffff9a000020 D data\nffffffff9a000030 T g\n";
        assert_eq!(kernel_symbols(kallsyms).unwrap()[1], (KERNEL_TEXT + 0x10..KERNEL_TEXT + 0x30, "f"));
        assert_eq!(kernel_symbols("0000000000000000 T _text\n"), None);
    }
}
