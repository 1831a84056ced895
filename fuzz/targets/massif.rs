//! Fuzzes the importer of massif's snapshots.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| memtrace_fuzz::exercise("massif", bytes));
