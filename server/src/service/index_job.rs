//! The child process that reads an upload, so that a hostile or huge one cannot take the server down.
//!
//! It talks to the server in lines of JSON, and opens no file but those that the server names.

use std::fs::File;
use std::io::{Write, stdin, stdout};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use memtrace_analysis::{Error, Input, Module, ReadMode, SymbolSource, Trace};
use memtrace_binaries::{ElfFile, Found, ModuleFiles};
use serde::{Deserialize, Serialize};

use super::catalogue::{FunctionTotals, Indexed};

#[derive(Serialize, Deserialize)]
pub enum Message {
    Progress(f32),
    /// Answered with [`Files`].
    Find {
        id: Option<String>,
        path: String,
    },
    Done(Box<Indexed>),
    /// The upload is at fault.
    Unreadable(String),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Files {
    pub executable: Option<PathBuf>,
    pub debug: Option<PathBuf>,
}

fn send(message: &Message) -> Result<()> {
    Ok(writeln!(stdout().lock(), "{}", serde_json::to_string(message)?)?)
}

struct ServerFiles;

impl ServerFiles {
    fn ask(id: Option<String>, path: &Path) -> Result<[Option<ElfFile>; 2]> {
        send(&Message::Find { id, path: path.to_string_lossy().into_owned() })?;
        let mut answer = String::new();
        stdin().read_line(&mut answer)?;
        let files: Files = serde_json::from_str(&answer)?;
        Ok([files.executable, files.debug].map(|path| ElfFile::open(&path?).ok()))
    }
}

impl SymbolSource for ServerFiles {
    fn find(&mut self, module: &Module) -> Found {
        let [executable, debug] = Self::ask(module.id.clone(), &module.path).unwrap_or_default();
        let mut files = ModuleFiles { executable, debug, supplement: None };
        if let Some((path, id)) = files.best().and_then(|best| best.supplement.clone()) {
            [_, files.supplement] = Self::ask(Some(id), &path).unwrap_or_default();
        }
        Found { files, is_replaced: false }
    }
}

pub fn run(trace: &Path, index: &Path) -> Result<()> {
    let file = File::open(trace)?;
    let size = file.metadata()?.len().max(1);
    let input = Input::from_file(file)?;
    let progress = input.progress();
    std::thread::spawn(move || {
        while send(&Message::Progress((progress.load(Relaxed) as f32 / size as f32).min(1.0))).is_ok() {
            std::thread::sleep(Duration::from_millis(250));
        }
    });
    match Trace::read(input, ReadMode::Index(index), &mut ServerFiles) {
        Ok(trace) => send(&Message::Done(Box::new(Indexed {
            summary: trace.summary().clone(),
            functions: FunctionTotals::of(&trace)?,
        }))),
        Err(Error::Input(cause)) => send(&Message::Unreadable(cause)),
        Err(other) => Err(other.into()),
    }
}
