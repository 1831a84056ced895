//! Source files, which leave the machine only from a folder that the user names.

use std::path::{Path, PathBuf};

use anyhow::Result;
use memtrace_model::api::{SourceFile, SourceText};
use memtrace_model::names::printable;
use memtrace_model::summary::{Summary, SymbolStatus};
use memtrace_model::units::counted;
use serde::de::IgnoredAny;

use crate::Server;

/// A trace can name any path, so only what looks like code is read.
const EXTENSIONS: &str = "c h cc cpp cxx c++ hh hpp hxx h++ inl ipp tcc inc cu rs go zig s asm y l";
const MAX_FILE: u64 = 1 << 20;

pub fn parse_folder(text: &str) -> Result<PathBuf, String> {
    Path::new(text).canonicalize().ok().filter(|path| path.is_dir()).ok_or_else(|| "there is no such folder".into())
}

/// The recorded path, or for a build elsewhere, its end under `root`. A bare file name is too likely another file's.
fn locate(root: &Path, recorded: &Path) -> Option<PathBuf> {
    let parts: Vec<_> = recorded.components().collect();
    let skips = 0..parts.len().saturating_sub(1).max(1);
    let is_code = |path: &Path| {
        path.extension().is_some_and(|found| EXTENSIONS.split(' ').any(|it| found.eq_ignore_ascii_case(it)))
    };
    let candidates = skips.filter_map(|skip| root.join(parts[skip..].iter().collect::<PathBuf>()).canonicalize().ok());
    candidates.into_iter().find(|path| path.starts_with(root) && path.is_file() && is_code(path))
}

/// Those of `paths` that are under `root`. Says on stderr what it leaves out.
pub fn read_sources<'a>(root: &Path, paths: impl IntoIterator<Item = &'a str>, summary: &Summary) -> Vec<SourceText> {
    let with_lines = summary.modules.iter().filter(|module| module.symbols == SymbolStatus::Lines);
    let built = with_lines.filter_map(|module| Path::new(&module.path).metadata().ok()?.modified().ok()).max();
    let read = |recorded: &str| {
        let path = locate(root, Path::new(recorded))?;
        let status = path.metadata().ok()?;
        let outcome = match built.zip(status.modified().ok()) {
            Some((built, changed)) if changed > built => {
                Err("it has changed since the build, so its lines may not fit".into())
            }
            _ if status.len() > MAX_FILE => Err("it is over 1 MiB".into()),
            _ => std::fs::read(&path).map_err(|error| error.to_string()),
        };
        let warn =
            |why: &String| eprintln!("memtrace: warning: {} is left out: {why}", printable(&path.to_string_lossy()));
        let text = String::from_utf8_lossy(&outcome.inspect_err(warn).ok()?).replace('\0', "");
        Some(SourceText { path: recorded.into(), text })
    };
    let sources: Vec<_> = paths.into_iter().filter_map(read).collect();
    if sources.is_empty() {
        eprintln!(
            "memtrace: warning: no source of the trace's functions was taken from {}; name the folder with the program's sources, and build with -g",
            root.display()
        );
    }
    sources
}

pub fn send_sources(server: &Server, id: &str, root: &Path) -> Result<()> {
    let (_, summary) = server.summary_when_ready(id)?;
    let files: Vec<SourceFile> = server.get(&format!("traces/{id}/sources"), &[])?;
    let sources = read_sources(root, files.iter().map(|file| file.path.as_str()), &summary);
    for source in &sources {
        server.post_json::<IgnoredAny>(&format!("traces/{id}/source"), &[], &serde_json::to_vec(source)?)?;
    }
    eprintln!("memtrace: sent {} from {}", counted(sources.len() as u64, "source file"), root.display());
    Ok(())
}
