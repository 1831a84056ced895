use std::path::{Path, PathBuf};

use anyhow::Result;
use memtrace_binaries::{ElfFile, ModuleFiles};
use memtrace_model::api::{Accepted, SymbolKind, SymbolOffer};
use memtrace_model::names::{printable, shell_word};
use memtrace_model::units;
use serde::de::IgnoredAny;

use crate::sources::{parse_folder, send_sources};
use crate::transfer::send;
use crate::{DEFAULT_SERVER, Server};

/// A project on a server.
#[derive(clap::Args, Clone, Debug)]
pub struct Place {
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
    pub place: Place,
    /// A label for the trace; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    pub labels: Vec<(String, String)>,
    /// Also send the source files under this folder that the trace's own functions come from
    #[arg(long, value_name = "DIR", value_parser = parse_folder)]
    pub sources: Option<PathBuf>,
}

fn parse_label(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('=').filter(|(key, _)| !key.is_empty());
    parts.map(|(key, value)| (key.into(), value.into())).ok_or_else(|| "write a label as KEY=VALUE".into())
}

/// A binary that a trace names, with the regular ELF files on this machine that really have its id.
pub struct NamedModule {
    pub path: PathBuf,
    pub id: String,
    pub files: ModuleFiles,
    /// The trace's format has no ids, so the server is told which file stood at this path.
    pub is_known_by_path: bool,
}

impl Place {
    fn parameters(&self) -> Vec<(&'static str, String)> {
        self.project.iter().map(|project| ("project", project.clone())).collect()
    }

    /// Sends the files that the project lacks, and lists them on stderr. Returns how many were sent, and how many failed.
    pub fn send_symbols(&self, modules: &[NamedModule]) -> Result<(u64, u64)> {
        let (server, parameters, mut counts) = (Server::chosen(&self.server)?, self.parameters(), (0, 0));
        for offers in offers_for(modules).chunks(1000) {
            let offered = serde_json::to_vec(&offers.iter().map(|(offer, _)| offer).collect::<Vec<_>>())?;
            let wanted: Vec<SymbolOffer> = server.post_json("symbols/wanted", &parameters, &offered)?;
            for (offer, path) in offers.iter().filter(|(offer, _)| wanted.contains(offer)) {
                let (route, name) =
                    (format!("symbols/{}/{}", offer.id, offer.kind.name()), printable(&path.to_string_lossy()));
                let owner = modules.iter().find(|module| module.id == offer.id).map(|module| &module.path);
                let owner = owner.filter(|owner| owner.file_name() != path.file_name());
                let purpose = owner.map(|it| format!(", for {}", printable(&it.to_string_lossy()))).unwrap_or_default();
                let result = send::<IgnoredAny>(&server, &route, &parameters, path);
                *if result.is_ok() { &mut counts.0 } else { &mut counts.1 } += 1;
                match result {
                    Ok((_, length)) => eprintln!("memtrace: sent {name} ({}){purpose}", units::bytes(length)),
                    Err(error) => {
                        eprintln!("memtrace: warning: {name} was not sent, so names may be missing: {error:#}")
                    }
                }
            }
        }
        Ok(counts)
    }
}

impl Destination {
    /// Sends the binaries that the server lacks, and then the trace, which is worth having even without them. Returns
    /// its link.
    pub fn upload(&self, trace: &Path, modules: &[NamedModule]) -> Result<String> {
        let (server, mut parameters) = (Server::chosen(&self.place.server)?, self.place.parameters());
        // Without retries, so that a wrong address or token is told at once.
        server.get::<IgnoredAny>("session", &[])?;
        self.place.send_symbols(modules)?;
        parameters.extend(self.labels.iter().map(|(key, value)| ("label", format!("{key}={value}"))));
        let by_path = modules.iter().filter(|module| module.is_known_by_path);
        parameters.extend(by_path.map(|module| ("module", format!("{}={}", module.id, module.path.display()))));
        let (accepted, _): (Accepted, _) = send(&server, "traces", &parameters, trace)?;
        if let Some(Err(error)) = self.sources.as_ref().map(|root| send_sources(&server, &accepted.id, root)) {
            eprintln!("memtrace: warning: not all source files were sent: {}", printable(&format!("{error:#}")));
        }
        Ok(format!("{}/traces/{}", server.url(), printable(&accepted.id)))
    }

    /// The command that makes the same upload.
    pub fn command_for(&self, trace: &Path) -> String {
        let mut words = vec![trace.to_string_lossy().into_owned(), "--server".into(), self.place.server.clone()];
        words.extend(self.place.project.iter().map(|project| format!("--project={project}")));
        words.extend(self.labels.iter().map(|(key, value)| format!("--label={key}={value}")));
        words.extend(self.sources.iter().map(|root| format!("--sources={}", root.display())));
        format!("memtrace upload {}", words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" "))
    }
}

/// An executable precedes its debug file, which the server may need it to check.
fn offers_for(modules: &[NamedModule]) -> Vec<(SymbolOffer, &Path)> {
    let mut offers: Vec<(SymbolOffer, &Path)> = Vec::new();
    for NamedModule { id, files, .. } in modules {
        let supplement_id = files.supplement.as_ref().and_then(|file| file.build_id.as_ref()).unwrap_or(id);
        let all = [
            (id, SymbolKind::Executable, &files.executable),
            (id, SymbolKind::Debuginfo, &files.debug),
            (supplement_id, SymbolKind::Debuginfo, &files.supplement),
        ];
        for (id, kind, file) in all {
            let is_new = !offers.iter().any(|(offer, _)| offer.id == *id && offer.kind == kind);
            let offer = |file: &'_ ElfFile| SymbolOffer { id: id.clone(), kind, detail: file.detail as u8 };
            offers.extend(file.iter().filter(|_| is_new).map(|file| (offer(file), file.path.as_path())));
        }
    }
    offers
}
