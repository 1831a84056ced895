//! `memtrace symbols upload`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use memtrace_binaries::{ElfFile, ModuleFiles};
use memtrace_client::{NamedModule, ProjectOptions, Server, SymbolCounts};
use memtrace_model::names::printable;
use memtrace_model::units::counted;

#[derive(Subcommand)]
pub enum SymbolsCommand {
    /// Send binaries and debug files, before or after recording; traces that they improve gain the names
    Upload {
        /// Files, or folders to search for them
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        target: ProjectOptions,
    },
}

/// The named files, which must be ELF files, and the ELF files in the named folders.
fn find_elf_files(paths: &[PathBuf]) -> Result<Vec<ElfFile>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(ElfFile::open(path).with_context(|| format!("cannot send {}", path.display()))?);
            continue;
        }
        for entry in walkdir::WalkDir::new(path).sort_by_file_name() {
            // Object files are left out. They are never loaded, and have no id.
            if let Ok(file) = ElfFile::open(entry?.path())
                && (file.loaded_bytes > 0 || file.build_id.is_some())
            {
                files.push(file);
            }
        }
    }
    Ok(files)
}

/// A debug file without a build id takes the id of the program among `all` that links to it.
fn module_id(file: &ElfFile, all: &[ElfFile]) -> Result<String> {
    if file.has_code || file.build_id.is_some() {
        return Ok(file.id()?);
    }
    let program = all.iter().find(|program| program.has_code && file.is_debug_file_of(program)).with_context(|| {
        format!("{} has no build id; name its program too, which has a debug link to it", file.path.display())
    })?;
    Ok(program.id()?)
}

fn module_of(file: &ElfFile, all: &[ElfFile]) -> Result<NamedModule> {
    let id = module_id(file, all)?;
    let files = if file.has_code {
        memtrace_binaries::find(&file.path, &id).files
    } else {
        ModuleFiles { debug: Some(file.clone()), ..ModuleFiles::default() }
    };
    Ok(NamedModule { path: file.path.clone(), id, files, is_known_by_path: false })
}

pub fn run(SymbolsCommand::Upload { paths, target }: SymbolsCommand) -> Result<()> {
    let mut files = find_elf_files(&paths)?;
    ensure!(!files.is_empty(), "there is no ELF binary or debug file there");
    // Of several files with one id, the first is sent. A program precedes its debug file.
    files.sort_by_key(|file| (!file.has_code, std::cmp::Reverse(file.detail)));
    let modules = files.iter().map(|file| module_of(file, &files)).collect::<Result<Vec<_>>>()?;
    let SymbolCounts { sent, failed } = target.send_symbols(&modules)?;
    ensure!(failed == 0, "{} could not be sent", counted(failed, "file"));
    let project = printable(&Server::chosen(&target.server)?.project(target.project)?);
    match sent {
        0 => eprintln!("memtrace: the project {project} has all of that already"),
        _ => eprintln!("memtrace: sent {} for the traces of the project {project}", counted(sent, "file")),
    }
    Ok(())
}
