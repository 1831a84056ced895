//! Looks for damage in an uploaded file's debug information.
//!
//! That means unpacking and reading all of it, so a child process does the work, within the limits of an indexer. It
//! opens no file but the upload.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use memtrace_binaries::dwarf::{self, DebugSections, SplitFile, format_dwo_id};
use memtrace_binaries::{Damage, ElfFile, MappedFile, SymbolDetail, mini_debug_info};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::child_limits::{child_command, limit_child};

/// The child's answer.
#[derive(Default, Serialize, Deserialize)]
pub struct CheckResult {
    pub damage: Option<String>,
    /// For a `.dwo` or `.dwp` file, the ids of its units.
    pub unit_ids: Vec<String>,
}

impl CheckResult {
    fn damaged(damage: impl ToString) -> Self {
        Self { damage: Some(damage.to_string()), ..Self::default() }
    }
}

pub struct Checker {
    pub max_memory: u64,
    pub max_time: Duration,
}

impl Checker {
    /// A file that cannot be read within the limits counts as damaged, since an indexer could not use it either.
    pub async fn check(&self, file: &ElfFile) -> Result<CheckResult> {
        let has_mini_debug_info = file.detail == SymbolDetail::SymbolTable && !file.has_symbol_table;
        if file.detail != SymbolDetail::Dwarf && !file.is_split_dwarf && !has_mini_debug_info {
            return Ok(CheckResult::default());
        }
        let mut command = child_command(&["symbols", "check-job"], &[&file.path], self.max_memory);
        command.stdin(Stdio::null());
        let Ok(output) = tokio::time::timeout(self.max_time, command.output()).await else {
            return Ok(CheckResult::damaged("reading it takes longer than the server's --index-time"));
        };
        let output = output.context("cannot check the file")?;
        if output.status.signal() == Some(Signal::ABORT.as_raw()) {
            return Ok(CheckResult::damaged("reading it takes more than the server's --index-memory"));
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "the check of the file failed ({}): {}", output.status, stderr.trim());
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}

#[derive(clap::Args)]
pub struct CheckOptions {
    file: PathBuf,
    /// The limit on its memory, in bytes
    #[arg(long)]
    max_memory: u64,
}

/// The child's work.
pub fn run_check(options: &CheckOptions) -> Result<()> {
    limit_child(options.max_memory)?;
    let file = ElfFile::open(&options.file)?;
    let result = match read_all(&file.path, file.is_split_dwarf) {
        Ok(unit_ids) => CheckResult { damage: None, unit_ids },
        Err(damage) => CheckResult::damaged(damage),
    };
    Ok(std::io::stdout().write_all(&serde_json::to_vec(&result)?)?)
}

/// Returns the ids of the file's split units.
fn read_all(path: &Path, is_split_dwarf: bool) -> Result<Vec<String>, Damage> {
    let mapped = MappedFile::at(path).ok_or(Damage::Headers)?;
    let elf = mapped.parse()?;
    if is_split_dwarf {
        return Ok(SplitFile::load(&elf)?.checked_unit_ids()?.into_iter().map(format_dwo_id).collect());
    }
    mini_debug_info(&elf)?;
    dwarf::check(&DebugSections::load(&elf)?.dwarf(None))?;
    Ok(Vec::new())
}
