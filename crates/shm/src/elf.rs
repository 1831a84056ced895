//! Which programs can load the preload library. The library asks before an exec, and the recorder asks to explain why
//! a process never joined.

use crate::arch::ELF_MACHINE;

const ELF_MAGIC: &[u8] = b"\x7fELF";
const CLASS_OFFSET: usize = 4;
const CLASS_64_BIT: u8 = 2;
const MACHINE_OFFSET: usize = 18;
/// Part of the path of musl's loader, which linkers put soon after the program headers.
const MUSL_LOADER: &[u8] = b"/ld-musl-";

/// Whether the first KiB of a file shows an ELF program for another architecture, or for musl.
pub fn is_foreign_program(start: &[u8]) -> bool {
    let is_native = start.get(CLASS_OFFSET) == Some(&CLASS_64_BIT)
        && start.get(MACHINE_OFFSET..MACHINE_OFFSET + 2) == Some(&ELF_MACHINE.to_le_bytes());
    let uses_musl = || start.windows(MUSL_LOADER.len()).any(|window| window == MUSL_LOADER);
    start.starts_with(ELF_MAGIC) && (!is_native || uses_musl())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn program(class: u8, machine: u16, loader: &str) -> Vec<u8> {
        let mut bytes = ELF_MAGIC.to_vec();
        bytes.resize(64, 0);
        bytes[CLASS_OFFSET] = class;
        bytes[MACHINE_OFFSET..][..2].copy_from_slice(&machine.to_le_bytes());
        bytes.extend(loader.as_bytes());
        bytes
    }

    #[test]
    fn other_architectures_and_musl_are_foreign() {
        const EM_RISCV: u16 = 243;
        assert!(is_foreign_program(&program(1, ELF_MACHINE, "/libx32/ld-linux-x32.so.2")));
        assert!(is_foreign_program(&program(2, EM_RISCV, "/lib/ld-linux-riscv64-lp64d.so.1")));
        assert!(is_foreign_program(&program(2, ELF_MACHINE, "/lib/ld-musl-x86_64.so.1")));
    }

    #[test]
    fn glibc_programs_and_scripts_are_not_foreign() {
        assert!(!is_foreign_program(&program(2, ELF_MACHINE, "/lib64/ld-linux-x86-64.so.2")));
        assert!(!is_foreign_program(b"#!/bin/sh\nexec /lib/ld-musl-x86_64.so.1 ./program\n"));
        assert!(!is_foreign_program(b""));
    }
}
