//! `memtrace symbols upload`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use memtrace_analysis::unpack_perf_archive;
use memtrace_binaries::{ElfFile, ModuleFiles, SplitFileUse};
use memtrace_client::{NamedModule, ProjectOptions, Server, SymbolCounts, say};
use memtrace_model::names::printable;
use memtrace_model::team::ModuleReport;
use memtrace_model::units::counted;

use crate::symbols::{CheckOptions, run_check};

/// A folder of a whole build may hold hundreds of files that no trace uses.
const MAX_UNUSED_WARNINGS: usize = 5;

#[derive(Subcommand)]
pub enum SymbolsCommand {
    /// Send binaries, debug files and split DWARF, before or after recording; traces that they improve gain the names
    Upload {
        /// Files, folders to search for them, or archives from `perf archive`
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        target: ProjectOptions,
    },
    /// Check an uploaded file; the server runs this itself
    #[command(hide = true)]
    CheckJob(CheckOptions),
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
                && (file.loaded_bytes > 0 || file.build_id.is_some() || file.is_split_dwarf)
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

/// Warns of a damaged file, and counts it.
fn read_split_files(files: &[ElfFile], damaged: &mut u64) -> Vec<SplitFileUse> {
    let mut readable = Vec::new();
    for file in files {
        match SplitFileUse::whole(&file.path) {
            Ok(split) => readable.push(split),
            Err(damage) => {
                *damaged += 1;
                say(&format!("warning: {} is damaged ({damage})", printable(&file.path.to_string_lossy())));
            }
        }
    }
    readable
}

/// Says why no trace gains from the module's files, if none does.
fn describe_if_unused(module: &NamedModule, reports: &[ModuleReport]) -> Option<String> {
    let mut used = reports.iter().filter(|report| report.traces > 0);
    if used.clone().any(|report| report.id == module.id) {
        return None;
    }
    let is_namesake = |path: &String| Path::new(path).file_stem() == module.path.file_stem();
    let cause = match used.find(|report| report.path.as_ref().is_some_and(is_namesake)) {
        Some(other) if other.id.starts_with("sha256-") => {
            "; the recorded one has no build id, so only that very file fits, or a debug file that it links to".into()
        }
        Some(other) => format!("; it is the build {}, and the recorded one is {}", module.id, other.id),
        None => String::new(),
    };
    Some(format!("no trace uses {}{cause}", module.path.display()))
}

pub fn run(command: SymbolsCommand) -> Result<()> {
    match command {
        SymbolsCommand::Upload { paths, target } => upload(&paths, target),
        SymbolsCommand::CheckJob(options) => run_check(&options),
    }
}

fn upload(paths: &[PathBuf], target: ProjectOptions) -> Result<()> {
    let mut archives = Vec::new();
    let mut paths = paths.to_vec();
    for path in paths.iter_mut().filter(|path| path.is_file()) {
        if let Some(archive) = unpack_perf_archive(path).with_context(|| format!("cannot send {}", path.display()))? {
            *path = archive.folder().into();
            archives.push(archive);
        }
    }
    let files = find_elf_files(&paths)?;
    ensure!(!files.is_empty(), "there is no ELF binary or debug file there");
    let (split, mut files): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.is_split_dwarf);
    let mut unreadable = 0;
    let split_files = read_split_files(&split, &mut unreadable);
    // Of several files with one id, the first good one is kept. A program precedes its debug file.
    files.sort_by_key(|file| (!file.has_code, std::cmp::Reverse(file.detail)));
    let modules = files.iter().map(|file| module_of(file, &files)).collect::<Result<Vec<_>>>()?;
    let SymbolCounts { sent, failed, damaged } = target.send_symbols(&modules, &split_files)?;
    ensure!(failed == 0, "{} could not be sent", counted(failed, "file"));
    ensure!(damaged + unreadable == 0, "the debug information in {} is damaged", counted(damaged + unreadable, "file"));
    let server = Server::chosen(&target.server)?;
    let project = server.project(target.project)?;
    let reports: Vec<ModuleReport> = server.get("symbols", &[("project", project.clone())])?;
    let unused: Vec<_> = modules.iter().filter_map(|module| describe_if_unused(module, &reports)).collect();
    for warning in unused.iter().take(MAX_UNUSED_WARNINGS) {
        say(&format!("warning: {}", printable(warning)));
    }
    let project = printable(&project);
    match sent {
        _ if split_files.is_empty() && unused.len() == modules.len() => say(&format!(
            "no trace of the project {project} gains anything; the files are kept for later traces. If yours \
             is in another project, name that with --project"
        )),
        0 => say(&format!("the project {project} has all of that already")),
        _ => say(&format!("sent {} for the traces of the project {project}", counted(sent, "file"))),
    }
    Ok(())
}
