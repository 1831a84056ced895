//! Fuzzes the importer of perf.data.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| memtrace_fuzz::exercise("perf", bytes));
