//! Fuzzes the importer of folded stacks.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| memtrace_fuzz::exercise("folded", bytes));
