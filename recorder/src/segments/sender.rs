//! Sends the segments in the outbox to the server, oldest first, and removes each once it has arrived.
//!
//! The server knows a segment that it has already, so one may be sent again after a lost answer or by another recorder.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memtrace_client::{Destination, NamedModule, ServiceClient, is_refusal_of_content};
use memtrace_format::{Chunk, Decoder, Event, Malformed, Reader, Record};
use memtrace_model::units::counted;
use rustc_hash::FxHashSet;

use super::folder;
use crate::console::say;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// How long the end of a service is put off for its last segments. A supervisor may be waiting to restart it.
const FINAL_WAIT: Duration = Duration::from_secs(5);
const FINAL_POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Sender {
    pub outbox: PathBuf,
    client: ServiceClient,
    /// The ids of the modules that the server has been offered.
    offered: FxHashSet<String>,
}

/// Tells the sender that there is a new segment.
#[derive(Clone)]
pub struct Waker(SyncSender<()>);

impl Waker {
    pub fn wake(&self) {
        let _ = self.0.try_send(());
    }
}

pub struct RunningSender {
    outbox: PathBuf,
    waker: Waker,
    thread: JoinHandle<()>,
}

/// Where unsent segments wait: in the unit's `StateDirectory=` under systemd, or else in the user's folder for state.
fn state_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).and_then(|paths| std::env::split_paths(&paths).next());
    let state = variable("STATE_DIRECTORY").or_else(|| variable("XDG_STATE_HOME")).filter(|path| path.is_absolute());
    Some(state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("memtrace"))
}

impl Sender {
    /// Each server, project and service has an outbox of its own, so that what is left goes where it was meant to.
    pub fn new(destination: &Destination, service: String, folder: Option<&Path>) -> Result<Self> {
        let client = destination.service(service)?;
        let parent = folder.map(PathBuf::from).or_else(state_folder);
        let parent = parent.context("there is no home folder for unsent segments; give -o a folder")?;
        let outbox = parent.join(format!("unsent-{:08x}", crc32fast::hash(client.link().as_bytes())));
        Ok(Self { outbox, client, offered: FxHashSet::default() })
    }

    pub fn start(self) -> RunningSender {
        say(&self.client.link());
        let (waker, wakings) = sync_channel(1);
        RunningSender {
            outbox: self.outbox.clone(),
            waker: Waker(waker),
            thread: thread::spawn(move || self.run(&wakings)),
        }
    }

    /// Once nobody can wake it any more, it makes one last attempt.
    fn run(mut self, wakings: &Receiver<()>) {
        let mut pause = None;
        loop {
            pause = match (self.send_all(), pause) {
                (Ok(()), None) => None,
                (Ok(()), Some(_)) => {
                    say("the server has taken the segments that were waiting");
                    None
                }
                (Err(error), None) => {
                    say(&format!("warning: segments wait in {}: {error:#}", self.outbox.display()));
                    Some(FIRST_PAUSE)
                }
                (Err(_), Some(pause)) => Some(MAX_PAUSE.min(pause * 2)),
            };
            if wakings.recv_timeout(pause.unwrap_or(MAX_PAUSE)) == Err(RecvTimeoutError::Disconnected) {
                let _ = self.send_all();
                return;
            }
        }
    }

    fn send_all(&mut self) -> Result<()> {
        for path in folder::list(&self.outbox) {
            // The size limit or another recorder may have taken it.
            let Ok(content) = fs::read(&path) else { continue };
            self.offer_modules(&content)?;
            match self.client.send_segment(&content) {
                Err(error) if is_refusal_of_content(&error) => {
                    say(&format!("warning: dropped {}: {error:#}", path.display()))
                }
                result => result?,
            }
            let _ = fs::remove_file(path);
        }
        Ok(())
    }

    fn offer_modules(&mut self, segment: &[u8]) -> Result<()> {
        let new = modules_of(segment).into_iter().filter(|(_, id)| !self.offered.contains(id));
        let modules: Vec<_> = new.filter_map(|(path, id)| NamedModule::find(path, id)).collect();
        if !modules.is_empty() && self.client.send_symbols(&modules)?.failed == 0 {
            self.offered.extend(modules.into_iter().map(|module| module.id));
        }
        Ok(())
    }
}

/// The path and the id of each, as far as the segment can be read.
fn modules_of(segment: &[u8]) -> Vec<(PathBuf, String)> {
    let mut modules: Vec<(PathBuf, String)> = Vec::new();
    let Ok(mut reader) = Reader::new(segment) else { return modules };
    let (mut decoder, mut chunk) = (Decoder::default(), Chunk::default());
    while reader.read(&mut chunk).unwrap_or(false) {
        let _ = decoder.decode(&chunk, |event| {
            let Event::Record(record) = event else { return Ok(()) };
            match *record {
                Record::Module { path, id } => {
                    modules.push((OsStr::from_bytes(&path).into(), String::from_utf8_lossy(&id).into()));
                }
                Record::ModuleHash { module, id } => {
                    let entry = modules.get_mut((module.0 as usize).wrapping_sub(1)).ok_or(Malformed)?;
                    entry.1 = String::from_utf8_lossy(&id).into();
                }
                _ => {}
            }
            Ok::<_, Malformed>(())
        });
    }
    modules
}

impl RunningSender {
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Gives the last segments a little time. The other wakers must be gone.
    pub fn finish(self) {
        drop(self.waker);
        let deadline = Instant::now() + FINAL_WAIT;
        while !self.thread.is_finished() && Instant::now() < deadline {
            thread::sleep(FINAL_POLL_INTERVAL);
        }
        if let left @ 1.. = folder::list(&self.outbox).len() as u64 {
            say(&format!("{} left in {}, for the next start to send", counted(left, "segment"), self.outbox.display()));
        }
    }
}
