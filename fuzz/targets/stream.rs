//! Fuzzes the importer of the stream of memtrace-utils.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| memtrace_fuzz::exercise("memtrace-stream", bytes));
