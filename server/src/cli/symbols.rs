//! `memtrace symbols upload`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use memtrace_binaries::{ElfFile, ModuleFiles};
use memtrace_client::{NamedModule, Place, Server, SymbolCounts};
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
        place: Place,
    },
}

fn elf_files(paths: &[PathBuf]) -> Result<Vec<ElfFile>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(ElfFile::open(path).with_context(|| format!("cannot send {}", path.display()))?);
            continue;
        }
        for entry in walkdir::WalkDir::new(path).sort_by_file_name() {
            // Object files are never loaded, and have no id.
            files.extend(
                ElfFile::open(entry?.path()).ok().filter(|file| file.loaded_bytes > 0 || file.build_id.is_some()),
            );
        }
    }
    Ok(files)
}

pub fn run(SymbolsCommand::Upload { paths, place }: SymbolsCommand) -> Result<()> {
    let mut files = elf_files(&paths)?;
    ensure!(!files.is_empty(), "there is no ELF binary or debug file there");
    // Of several files with one id, the first is sent. A program precedes its debug file.
    files.sort_by_key(|file| (!file.has_code, std::cmp::Reverse(file.detail)));
    let module = |file: &ElfFile| {
        let program = || files.iter().find(|program| program.has_code && file.is_debug_file_of(program));
        let Some(owner) = (file.has_code || file.build_id.is_some()).then_some(file).or_else(program) else {
            bail!("{} has no build id; name its program too, which has a debug link to it", file.path.display());
        };
        let id = owner.id()?;
        let found = match file.has_code {
            true => memtrace_binaries::find(&file.path, &id).files,
            false => ModuleFiles { debug: Some(file.clone()), ..ModuleFiles::default() },
        };
        Ok(NamedModule { path: file.path.clone(), id, files: found, is_known_by_path: false })
    };
    let modules = files.iter().map(module).collect::<Result<Vec<_>>>()?;
    let SymbolCounts { sent, failed } = place.send_symbols(&modules)?;
    ensure!(failed == 0, "{} could not be sent", counted(failed, "file"));
    let project = printable(&Server::chosen(&place.server)?.project(place.project)?);
    match sent {
        0 => eprintln!("memtrace: the project {project} has all of that already"),
        _ => eprintln!("memtrace: sent {} for the traces of the project {project}", counted(sent, "file")),
    }
    Ok(())
}
