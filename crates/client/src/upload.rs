//! Uploading a trace with its binaries, and the options that say where to.

use std::path::{Path, PathBuf};

use anyhow::Result;
use memtrace_binaries::ModuleFiles;
use memtrace_model::api::{Accepted, SymbolKind, SymbolOffer};
use memtrace_model::names::{printable, shell_word};
use memtrace_model::units;
use serde::de::IgnoredAny;

use crate::server::{DEFAULT_SERVER, Server};
use crate::sources::{parse_folder, send_sources};
use crate::transfer::{Completion, Transfer};

const OFFERS_PER_REQUEST: usize = 1000;

/// A project on a server.
#[derive(clap::Args, Clone, Debug)]
pub struct ProjectOptions {
    /// The server to upload to; MEMTRACE_TOKEN is sent there
    #[arg(long, value_name = "URL", env = "MEMTRACE_SERVER", default_value = DEFAULT_SERVER)]
    pub server: String,
    /// The project to file it under [default: the token's own, or else default]
    #[arg(long, value_name = "NAME", env = "MEMTRACE_PROJECT")]
    pub project: Option<String>,
}

/// Where an upload goes and how it is filed.
#[derive(clap::Args, Clone, Debug)]
pub struct Destination {
    #[command(flatten)]
    target: ProjectOptions,
    /// A label for the trace; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    pub labels: Vec<(String, String)>,
    /// Also send the source files under this folder that the trace's own functions come from
    #[arg(long, value_name = "DIR", value_parser = parse_folder)]
    pub sources: Option<PathBuf>,
}

fn parse_label(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("write a label as KEY=VALUE".into()),
    }
}

/// A binary that a trace names, with the regular ELF files on this machine that really have its id.
pub struct NamedModule {
    pub path: PathBuf,
    pub id: String,
    pub files: ModuleFiles,
    /// The trace's format has no ids, so the server is told which file stood at this path.
    pub is_known_by_path: bool,
}

/// How many of the symbol files that a project lacked were sent, and how many could not be.
#[derive(Default)]
pub struct SymbolCounts {
    pub sent: u64,
    pub failed: u64,
}

/// A file on this machine that the server may want.
struct OfferedFile<'a> {
    offer: SymbolOffer,
    path: &'a Path,
}

impl ProjectOptions {
    fn parameters(&self) -> Vec<(&'static str, String)> {
        self.project.iter().map(|project| ("project", project.clone())).collect()
    }

    /// Sends the files that the project lacks, and lists them on standard error.
    pub fn send_symbols(&self, modules: &[NamedModule]) -> Result<SymbolCounts> {
        let server = Server::chosen(&self.server)?;
        let mut counts = SymbolCounts::default();
        for files in offered_files(modules).chunks(OFFERS_PER_REQUEST) {
            let offers: Vec<_> = files.iter().map(|file| &file.offer).collect();
            let wanted: Vec<SymbolOffer> =
                server.post_json("symbols/wanted", &self.parameters(), &serde_json::to_vec(&offers)?)?;
            for file in files.iter().filter(|file| wanted.contains(&file.offer)) {
                let name = printable(&file.path.to_string_lossy());
                match self.send_symbol_file(&server, file) {
                    Ok(length) => {
                        counts.sent += 1;
                        eprintln!("memtrace: sent {name} ({}){}", units::bytes(length), purpose_of(file, modules));
                    }
                    Err(error) => {
                        counts.failed += 1;
                        eprintln!("memtrace: warning: {name} was not sent, so names may be missing: {error:#}");
                    }
                }
            }
        }
        Ok(counts)
    }

    /// Returns the file's length.
    fn send_symbol_file(&self, server: &Server, file: &OfferedFile) -> Result<u64> {
        let route = format!("symbols/{}/{}", file.offer.id, file.offer.kind.name());
        let parameters = self.parameters();
        let completion = Completion { route: &route, parameters: &parameters, recognises_repeats: false };
        let transfer = Transfer::new(server, file.path, completion)?;
        let length = transfer.length();
        transfer.run::<IgnoredAny>()?;
        Ok(length)
    }
}

impl Destination {
    /// Fails if the server's address is malformed. It makes no request.
    pub fn check_server(&self) -> Result<()> {
        Server::chosen(&self.target.server).map(drop)
    }

    /// Sends the binaries that the server lacks, and then the trace, which is worth having even without them. Returns
    /// its link.
    pub fn upload(&self, trace: &Path, modules: &[NamedModule]) -> Result<String> {
        let server = Server::chosen(&self.target.server)?;
        // This request is not retried, so that a wrong address or token is reported at once.
        server.get::<IgnoredAny>("session", &[])?;
        self.target.send_symbols(modules)?;

        let mut parameters = self.target.parameters();
        parameters.extend(self.labels.iter().map(|(key, value)| ("label", format!("{key}={value}"))));
        let by_path = modules.iter().filter(|module| module.is_known_by_path);
        parameters.extend(by_path.map(|module| ("module", format!("{}={}", module.id, module.path.display()))));
        let completion = Completion { route: "traces", parameters: &parameters, recognises_repeats: true };
        let accepted: Accepted = Transfer::new(&server, trace, completion)?.run()?;

        if let Some(root) = &self.sources
            && let Err(error) = send_sources(&server, &accepted.id, root)
        {
            eprintln!("memtrace: warning: not all source files were sent: {}", printable(&format!("{error:#}")));
        }
        Ok(format!("{}/traces/{}", server.url(), printable(&accepted.id)))
    }

    /// The command that makes the same upload.
    pub fn command_for(&self, trace: &Path) -> String {
        let mut words = vec![trace.to_string_lossy().into_owned(), "--server".into(), self.target.server.clone()];
        words.extend(self.target.project.iter().map(|project| format!("--project={project}")));
        words.extend(self.labels.iter().map(|(key, value)| format!("--label={key}={value}")));
        words.extend(self.sources.iter().map(|root| format!("--sources={}", root.display())));
        let quoted: Vec<_> = words.iter().map(|word| shell_word(word)).collect();
        format!("memtrace upload {}", quoted.join(" "))
    }
}

/// One file for each id and kind. An executable precedes its debug file, which the server may need it to check.
fn offered_files(modules: &[NamedModule]) -> Vec<OfferedFile<'_>> {
    let mut offered: Vec<OfferedFile> = Vec::new();
    for NamedModule { id, files, .. } in modules {
        let supplement_id = files.supplement.as_ref().and_then(|file| file.build_id.as_ref()).unwrap_or(id);
        for (id, kind, file) in [
            (id, SymbolKind::Executable, &files.executable),
            (id, SymbolKind::Debuginfo, &files.debug),
            (supplement_id, SymbolKind::Debuginfo, &files.supplement),
        ] {
            let is_new = !offered.iter().any(|known| known.offer.id == *id && known.offer.kind == kind);
            if is_new && let Some(file) = file {
                let offer = SymbolOffer { id: id.clone(), kind, detail: file.detail as u8 };
                offered.push(OfferedFile { offer, path: &file.path });
            }
        }
    }
    offered
}

/// Names the module that a file is for, unless the file's own name says so.
fn purpose_of(file: &OfferedFile, modules: &[NamedModule]) -> String {
    match modules.iter().find(|module| module.id == file.offer.id) {
        Some(module) if module.path.file_name() != file.path.file_name() => {
            format!(", for {}", printable(&module.path.to_string_lossy()))
        }
        _ => String::new(),
    }
}
