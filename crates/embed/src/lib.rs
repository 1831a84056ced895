//! For build scripts: builds another crate of this workspace as a shared library, so that `cargo install` alone
//! yields programs that carry the preload library and the viewer.

#![forbid(unsafe_code)]

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Library<'a> {
    pub package: &'a str,
    pub profile: &'a str,
    pub target: &'a str,
    /// The name of the file that the build produces.
    pub file: &'a str,
    /// Folders whose change calls for a new build, relative to the workspace.
    pub sources: &'a [&'a str],
    pub cargo_arguments: &'a [&'a str],
    pub rustc_arguments: &'a [&'a str],
    /// Another compiler than that of the outer build.
    pub rustc: Option<PathBuf>,
}

/// The top folder of the repository. It is read at run time, since `cargo install --git` and a plain build can share
/// this crate's compiled code.
pub fn workspace() -> PathBuf {
    let package = env::var_os("CARGO_MANIFEST_DIR").expect("called from a build script");
    Path::new(&package).parent().expect("the package is one folder down").into()
}

fn out_folder() -> PathBuf {
    env::var_os("OUT_DIR").expect("called from a build script").into()
}

/// `target/embedded`. The outer build holds the lock on its own folder; one beside it serves all profiles and clippy.
pub fn target_folder() -> PathBuf {
    let out = out_folder();
    out.ancestors().nth(4).unwrap_or(&out).join("embedded")
}

impl Library<'_> {
    /// Returns the path of the built file.
    pub fn build(&self) -> Result<PathBuf, String> {
        for source in self.sources.iter().chain(&["Cargo.toml", "Cargo.lock"]) {
            println!("cargo::rerun-if-changed={}", workspace().join(source).display());
        }
        let (out, target_folder) = (out_folder(), target_folder());
        let mut cargo = Command::new(env::var_os("CARGO").ok_or("CARGO is not set")?);
        cargo.current_dir(workspace()).args(["rustc", "--crate-type", "cdylib", "--package", self.package]);
        cargo.args(["--profile", self.profile, "--target", self.target]).arg("--target-dir").arg(&target_folder);
        cargo.args(self.cargo_arguments).arg("--").args(self.rustc_arguments);
        // Flags and lints that are meant for the outer program do not suit a library without std, or WebAssembly.
        cargo.env("CARGO_ENCODED_RUSTFLAGS", "").env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("CLIPPY_ARGS");
        cargo.envs(self.rustc.iter().map(|rustc| ("RUSTC", rustc)));

        if !cargo.status().map_err(|error| format!("cannot run cargo: {error}"))?.success() {
            return Err(format!("{} did not build; cargo's messages are above", self.package));
        }
        // Copied, since another checkout may share the target folder.
        let (built, copy) = (target_folder.join(self.target).join(self.profile).join(self.file), out.join(self.file));
        std::fs::copy(&built, &copy).map(|_| copy).map_err(|error| format!("{}: {error}", built.display()))
    }
}
