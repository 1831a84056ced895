//! Gets one file to the server, through cut connections, restarts and a full queue.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use memtrace_binaries::{open_regular_file, sha256_of};
use memtrace_model::names::printable;
use memtrace_model::team::UploadState;
use serde::de::DeserializeOwned;

use crate::Server;
use crate::server::{Parameters, Setback};

/// Pauses double from the first, so these take half a minute.
const MAX_TRIES: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_QUEUEING: Duration = Duration::from_secs(30 * 60);
/// Proxies often limit the size of a request.
const MAX_PART_BYTES: u64 = 32 << 20;

struct Transfer<'a> {
    server: &'a Server,
    parameters: Parameters<'a>,
    file: File,
    length: u64,
    sha256: String,
    bar: ProgressBar,
    /// The most that the server has had.
    furthest: u64,
}

impl Transfer<'_> {
    fn with(&self, name: &'static str, value: impl ToString) -> Vec<(&str, String)> {
        let wanted = self.parameters.iter().filter(|(key, _)| name == "upload" || *key == "project");
        wanted.cloned().chain([(name, value.to_string())]).collect()
    }

    /// `may_be_known`: the server may have the file already, from a try whose answer was lost.
    fn attempt<T: DeserializeOwned>(&mut self, route: &str, may_be_known: bool) -> Result<T> {
        let parts = format!("uploads/{}", self.sha256);
        let UploadState { mut offset } = self.server.get(&parts, &self.with("size", self.length))?;
        if may_be_known && offset == 0 {
            match self.server.post(route, &self.with("upload", &self.sha256)) {
                Err(error)
                    if error.downcast_ref().is_some_and(|it: &Setback| it.is_conflict || it.retry_after.is_some()) => {}
                other => return other,
            }
        }
        // An empty file is sent too, so that the server says what is wrong with it.
        while offset < self.length || offset == 0 {
            self.furthest = self.furthest.max(offset);
            self.bar.set_position(offset);
            (&self.file).seek(SeekFrom::Start(offset))?;
            let size = (self.length - offset).min(MAX_PART_BYTES);
            let mut content = self.bar.wrap_read((&self.file).take(size));
            let state: UploadState = self.server.patch(&parts, &self.with("offset", offset), &mut content, size)?;
            ensure!(state.offset >= offset + size, "{} does not keep what it is sent", self.server.url());
            offset = state.offset.max(1);
        }
        self.server.post(route, &self.with("upload", &self.sha256))
    }
}

/// Sends the file and then posts to `route`. Returns the answer and the file's size.
pub fn send<T: DeserializeOwned>(
    server: &Server,
    route: &str,
    parameters: Parameters,
    path: &Path,
) -> Result<(T, u64)> {
    let file = open_regular_file(path).with_context(|| format!("cannot read {}", path.display()))?;
    // A recording may still be growing.
    let length = file.metadata()?.len();
    let sha256 = sha256_of((&file).take(length))?;
    let style =
        ProgressStyle::with_template("uploading {msg} [{wide_bar}] {decimal_bytes}/{decimal_total_bytes}, {eta}")?;
    let bar = ProgressBar::new(length)
        .with_style(style.progress_chars("=> "))
        .with_message(printable(&path.file_name().unwrap_or_default().to_string_lossy()))
        .with_finish(ProgressFinish::AndClear);
    let mut transfer = Transfer { server, parameters, file, length, sha256, bar, furthest: 0 };

    let (mut tries, mut progressed, mut said) = (0, Instant::now(), String::new());
    loop {
        let before = transfer.furthest;
        let error = match transfer.attempt(route, route == "traces") {
            Ok(answer) => return Ok((answer, length)),
            Err(error) => error,
        };
        if transfer.furthest > before {
            (tries, progressed) = (0, Instant::now());
        }
        let pause = match error.downcast_ref::<Setback>().map(|setback| setback.retry_after) {
            Some(Some(pause)) if progressed.elapsed().saturating_add(pause) < MAX_QUEUEING => pause.max(FIRST_PAUSE),
            Some(None) if tries + 1 < MAX_TRIES => {
                tries += 1;
                FIRST_PAUSE * (1 << (tries - 1))
            }
            _ => return Err(error),
        };
        let cause = error.to_string().split(';').next().unwrap_or_default().to_owned();
        if std::mem::replace(&mut said, cause) != said {
            transfer.bar.suspend(|| eprintln!("memtrace: {said}; trying again"));
        }
        std::thread::sleep(pause);
    }
}
