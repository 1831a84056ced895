//! Fuzzes the importer of pprof's protocol buffer.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| memtrace_fuzz::exercise("pprof", bytes));
