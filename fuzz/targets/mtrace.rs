//! Fuzzes the importer of memtrace's own format.

#![no_main]

use memtrace_format::{MAGIC, VERSION, varint};

/// A file whose one chunk has the pieces between separators as its columns. Mutations would never get past a checksum.
fn with_columns(bytes: &[u8]) -> Vec<u8> {
    let mut payload = Vec::new();
    for column in bytes.split(|&byte| byte == 0xfe).chain(std::iter::repeat(&[][..])).take(11) {
        varint::put(&mut payload, column.len() as u64);
        if !column.is_empty() {
            varint::put_bytes(&mut payload, &zstd::bulk::compress(column, 1).unwrap());
        }
    }
    let checksum = crc32fast::hash(&[&[0; 4], &payload[..]].concat());
    [&MAGIC[..], &VERSION.to_le_bytes(), &(payload.len() as u32).to_le_bytes(), &checksum.to_le_bytes(), &payload]
        .concat()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    memtrace_fuzz::exercise("mtrace", &if bytes.starts_with(&MAGIC) { bytes.into() } else { with_columns(bytes) });
});
