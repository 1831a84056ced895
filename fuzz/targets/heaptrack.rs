//! Fuzzes the importer of heaptrack's text.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| memtrace_fuzz::exercise("heaptrack", bytes));
