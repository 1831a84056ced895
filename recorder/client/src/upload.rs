use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use memtrace_binaries::{ElfFile, ModuleFiles, open_regular_file};
use memtrace_model::api::{Accepted, SymbolKind, SymbolOffer};
use memtrace_model::names::{printable, shell_word};
use memtrace_model::units;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::{DEFAULT_SERVER, Server};

/// Where an upload goes and how it is filed.
#[derive(clap::Args, Clone, Debug)]
pub struct Destination {
    /// The server to upload to
    #[arg(long, value_name = "URL", env = "MEMTRACE_SERVER", default_value = DEFAULT_SERVER)]
    pub server: String,
    /// The project to file the trace under
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub project: String,
    /// A label for the trace; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    pub labels: Vec<(String, String)>,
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

impl Destination {
    /// Sends the binaries that the server lacks, listing them on stderr, and then the trace. Returns its link.
    pub fn upload(&self, trace: &Path, modules: &[NamedModule]) -> Result<String> {
        let server = Server::chosen(&self.server)?;
        let mut parameters = vec![("project", self.project.clone())];
        let mut offers = offers_for(modules);
        let offered = serde_json::to_vec(&offers.iter().map(|(offer, _)| offer).collect::<Vec<_>>())?;
        let wanted: Vec<SymbolOffer> = server.post_json("symbols/wanted", &parameters, &offered)?;
        offers.retain(|(offer, _)| wanted.contains(offer));

        for (offer, path) in offers {
            let route = format!("symbols/{}/{}", offer.id, offer.kind.name());
            let name = printable(&path.to_string_lossy());
            // The trace is worth having without the names.
            match send::<IgnoredAny>(&server, &route, &parameters, path) {
                Ok((_, length)) => eprintln!("memtrace: sent {name} ({})", units::bytes(length)),
                Err(error) => eprintln!("memtrace: warning: {name} was not sent, so names may be missing: {error:#}"),
            }
        }
        parameters.extend(self.labels.iter().map(|(key, value)| ("label", format!("{key}={value}"))));
        let by_path = modules.iter().filter(|module| module.is_known_by_path);
        parameters.extend(by_path.map(|module| ("module", format!("{}={}", module.id, module.path.display()))));
        let (accepted, _): (Accepted, _) = send(&server, "traces", &parameters, trace)?;
        Ok(format!("{}/traces/{}", server.url(), printable(&accepted.id)))
    }

    /// The command that makes the same upload.
    pub fn command_for(&self, trace: &Path) -> String {
        let mut words = vec![trace.to_string_lossy().into_owned(), "--server".into(), self.server.clone()];
        words.push(format!("--project={}", self.project));
        words.extend(self.labels.iter().map(|(key, value)| format!("--label={key}={value}")));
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

fn send<T: DeserializeOwned>(
    server: &Server,
    route: &str,
    parameters: &[(&str, String)],
    path: &Path,
) -> Result<(T, u64)> {
    let file = open_regular_file(path).with_context(|| format!("cannot read {}", path.display()))?;
    // A recording may still be growing.
    let length = file.metadata()?.len();
    let style =
        ProgressStyle::with_template("uploading {msg} [{wide_bar}] {decimal_bytes}/{decimal_total_bytes}, {eta}")?;
    let bar = ProgressBar::new(length)
        .with_style(style.progress_chars("=> "))
        .with_message(printable(&path.file_name().unwrap_or_default().to_string_lossy()))
        .with_finish(ProgressFinish::AndClear);
    Ok((server.post_file(route, parameters, &mut bar.wrap_read(file.take(length)), length)?, length))
}
