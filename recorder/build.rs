//! Builds the preload library, which the recorder carries inside it.
//!
//! It sets `cfg(can_record)` for the targets that have such a library.

use std::env;

use memtrace_embed::Library;

const TARGETS: [&str; 2] = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"];

fn main() -> Result<(), String> {
    println!("cargo::rustc-check-cfg=cfg(can_record)");
    let Some(target) = TARGETS.into_iter().find(|&target| env::var("TARGET").as_deref() == Ok(target)) else {
        return Ok(());
    };
    let library = Library {
        package: "memtrace-preload",
        profile: "preload",
        target,
        file: "libmemtrace_preload.so",
        sources: &["recorder/preload", "crates/shm"],
        cargo_arguments: &["--features", "standalone"],
        // With `initfirst`, the library redirects allocators before any constructor calls them. The unwind tables let
        // exceptions pass through its hooks. It is linked with no C library, and `defs` makes sure that it needs none.
        rustc_arguments: &[
            "-Clink-arg=-Wl,-z,initfirst,-z,nodelete,-z,defs,--hash-style=both,-Bsymbolic",
            "-Clink-arg=-nostartfiles",
            "-Cforce-unwind-tables=yes",
            // Its hot loops run two or three times, so preparing to run them in bulk costs more than it saves.
            "-Cno-vectorize-loops",
            "-Cllvm-args=-unroll-runtime=false",
        ],
        rustc: None,
    };
    println!("cargo::rustc-env=PRELOAD_LIBRARY={}", library.build()?.display());
    println!("cargo::rustc-cfg=can_record");
    Ok(())
}
