//! Builds the viewer, and lists it, `web/` and `migrations/` for the program to carry.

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
    let module = viewer.build()?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut glue = wasm_bindgen_cli_support::Bindgen::new();
    glue.input_path(&module).web(true)?.omit_default_module_path(false).typescript(true).out_name("viewer");
    glue.generate(out.join("viewer"))?;
    // At a fixed place for tsc; see tsconfig.json.
    fs::copy(out.join("viewer/viewer.d.ts"), target_folder().join("viewer.d.ts"))?;

    let generated = ["viewer.js", "viewer_bg.wasm"].map(|name| out.join("viewer").join(name));
    fs::write(out.join("assets.rs"), table([files_in("web")?, generated.into()].concat()))?;
    Ok(fs::write(out.join("migrations.rs"), table(files_in("migrations")?))?)
}

fn files_in(folder: &str) -> Result<Vec<PathBuf>> {
    let folder = workspace().join(folder);
    println!("cargo::rerun-if-changed={}", folder.display());
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// A Rust slice of names and contents.
fn table(paths: Vec<PathBuf>) -> String {
    let row = |path: &PathBuf| format!("({:?}, include_bytes!({path:?})),\n", path.file_name().unwrap_or_default());
    format!("&[\n{}]", paths.iter().map(row).collect::<String>())
}

/// `None` if the usual compiler will do.
fn wasm_compiler() -> Result<Option<PathBuf>> {
    let has_target = |rustc: &Path| {
        let folder = Command::new(rustc).args(["--print", "target-libdir", "--target", WASM]).output();
        folder.is_ok_and(|folder| Path::new(String::from_utf8_lossy(&folder.stdout).trim()).is_dir())
    };
    if let Some(chosen) = env::var_os(WASM_RUSTC) {
        return Ok(Some(chosen.into()));
    }
    let usual = PathBuf::from(env::var("RUSTC")?);
    // scripts/setup puts one there if rustup cannot help.
    let fallback = env::home_dir().unwrap_or_default().join(".cache/memtrace/wasm-toolchain/bin/rustc");
    if has_target(&usual) {
        Ok(None)
    } else if has_target(&fallback) {
        Ok(Some(fallback))
    } else if Command::new("rustup").args(["target", "add", WASM]).status().is_ok() && has_target(&usual) {
        println!("cargo::warning=added the {WASM} target with rustup, to build the viewer");
        Ok(None)
    } else {
        Err(format!("the viewer needs Rust's {WASM} target: install it, or set {WASM_RUSTC} to a rustc that has it")
            .into())
    }
}
