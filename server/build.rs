//! Builds the viewer's WebAssembly module, which the program carries together with `web/`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use memtrace_embed::{Library, target_folder, workspace};

const WASM: &str = "wasm32-unknown-unknown";
/// Names a compiler that has the WebAssembly target, where the usual one cannot get it.
const WASM_RUSTC: &str = "MEMTRACE_WASM_RUSTC";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-env-changed={WASM_RUSTC}");
    let viewer = Library {
        package: "memtrace-viewer",
        profile: if env::var("PROFILE")? == "release" { "viewer" } else { "viewer-dev" },
        target: WASM,
        file: "memtrace_viewer.wasm",
        sources: &["viewer-wasm", "crates/model"],
        cargo_arguments: &[],
        rustc_arguments: &[],
        rustc: wasm_compiler()?,
    };
    let out = PathBuf::from(env::var("OUT_DIR")?);
    generate_glue(&viewer.build()?, &out.join("viewer"))?;

    // The compiler notices a change to a file that it has embedded, but not a new file beside it.
    println!("cargo::rerun-if-changed={}", workspace().join("web").display());
    Ok(())
}

/// Writes `viewer_bg.wasm`, and `viewer.js`, which loads it.
fn generate_glue(module: &Path, folder: &Path) -> Result<()> {
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    bindgen.input_path(module).web(true)?.omit_default_module_path(false).typescript(true).out_name("viewer");
    bindgen.generate(folder)?;
    // tsconfig.json needs the declarations at a fixed place.
    fs::copy(folder.join("viewer.d.ts"), target_folder().join("viewer.d.ts"))?;
    Ok(())
}

fn has_wasm_target(rustc: &Path) -> bool {
    let output = Command::new(rustc).args(["--print", "target-libdir", "--target", WASM]).output();
    output.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
}

/// The compiler to build the viewer with, or `None` if the usual one will do.
fn wasm_compiler() -> Result<Option<PathBuf>> {
    if let Some(chosen) = env::var_os(WASM_RUSTC) {
        return Ok(Some(chosen.into()));
    }
    let usual = PathBuf::from(env::var("RUSTC")?);
    // scripts/setup puts one there if rustup cannot help.
    let fallback = env::home_dir().unwrap_or_default().join(".cache/memtrace/wasm-toolchain/bin/rustc");
    if has_wasm_target(&usual) {
        Ok(None)
    } else if has_wasm_target(&fallback) {
        Ok(Some(fallback))
    } else if Command::new("rustup").args(["target", "add", WASM]).status().is_ok() && has_wasm_target(&usual) {
        println!("cargo::warning=added the {WASM} target with rustup, to build the viewer");
        Ok(None)
    } else {
        Err(format!("the viewer needs Rust's {WASM} target: install it, or set {WASM_RUSTC} to a rustc that has it")
            .into())
    }
}
