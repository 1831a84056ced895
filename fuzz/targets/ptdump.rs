//! Fuzzes the importer of the processortrace crate's dumps.

#![no_main]

const INFO: &[u8] =
    b"meta family 6\nmeta model 14\nmeta stepping 3\nmeta mtc_freq 4\nmeta nom_freq 40\nmeta tsc_ratio 2 284\n";
/// The packets, the facts about the CPU, the settings and the mappings.
const VALID_FILES: [&[u8]; 4] = [
    b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82",
    INFO,
    b"TraceStop(1, 2)",
    b"0-ff r-xp 0 0 0 /a\n",
];

// The pieces between separators go in front of four files that are valid.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut bundle = b"\x89ptdump\n".to_vec();
    for (valid, piece) in VALID_FILES.iter().zip(bytes.split(|&byte| byte == 0xfe).chain(std::iter::repeat(&[][..]))) {
        bundle.extend([&((piece.len() + valid.len()) as u64).to_le_bytes(), piece, valid].concat());
    }
    memtrace_fuzz::exercise("ptdump", &bundle);
});
