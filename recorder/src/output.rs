//! The trace file. Chunks are compressed and written on a thread of their own, so the drain never waits for zstd.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use memtrace_format::{Chunk, Encoder, Writer};

const CHUNKS_IN_FLIGHT: usize = 4;

/// The file, opened before the program starts so that a wrong path costs no run.
pub struct Destination {
    file: File,
    path: PathBuf,
    is_new: bool,
    is_named: bool,
}

impl Destination {
    pub fn open(chosen: Option<&Path>) -> Result<Self> {
        let path =
            chosen.map_or_else(|| format!("memtrace-record.{}.mtrace", std::process::id()).into(), PathBuf::from);
        let is_new = path.symlink_metadata().is_err();
        // Not truncated yet: a mistyped command must not cost the last trace.
        let file = File::options().write(true).create(true).truncate(false).open(&path).with_context(|| {
            let place = chosen.map_or("the current folder".into(), |path| path.display().to_string());
            format!("cannot write the trace to {place} (choose another file with -o)")
        })?;
        Ok(Self { file, path, is_new, is_named: chosen.is_some() })
    }

    pub fn discard(self) {
        if self.is_new {
            let _ = fs::remove_file(self.path);
        }
    }

    pub fn begin(mut self, program: &OsStr, pid: u32) -> (PathBuf, Output) {
        if !self.is_named {
            let mut name = Path::new(program).file_name().unwrap_or(program).to_owned();
            name.push(format!(".{pid}.mtrace"));
            if fs::rename(&self.path, &name).is_ok() {
                self.path = name.into();
            }
        }
        (self.path, Output::start(self.file))
    }
}

pub struct Output {
    pub encoder: Encoder,
    /// `None` asks for the end mark, which a recorder that panics therefore never writes.
    full: SyncSender<Option<Chunk>>,
    empty: Receiver<Chunk>,
    bytes_written: Arc<AtomicU64>,
    writer: JoinHandle<io::Result<u64>>,
}

impl Output {
    fn start(file: File) -> Self {
        let (full, to_write) = sync_channel(CHUNKS_IN_FLIGHT);
        let (written, empty) = channel();
        let bytes_written = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&bytes_written);
        let writer = std::thread::spawn(move || {
            if file.metadata()?.is_file() {
                file.set_len(0)?;
            }
            let mut writer = Writer::new(file)?;
            while let Some(mut chunk) = to_write.recv().map_err(io::Error::other)? {
                writer.write(&mut chunk)?;
                counter.store(writer.bytes_written(), Relaxed);
                let _ = written.send(chunk);
            }
            writer.finish()?;
            Ok(writer.bytes_written())
        });
        Self { encoder: Encoder::default(), full, empty, bytes_written, writer }
    }

    #[cold]
    pub fn flush(&mut self) {
        let chunk = self.encoder.swap_chunk(self.empty.try_recv().unwrap_or_default());
        // If the writer has failed, `finish` tells why.
        let _ = self.full.send(Some(chunk));
    }

    pub fn has_failed(&self) -> bool {
        self.writer.is_finished()
    }

    pub fn bytes_written(&self) -> u64 {
        self.bytes_written.load(Relaxed)
    }

    /// Returns the size of the file.
    pub fn finish(mut self) -> io::Result<u64> {
        self.flush();
        let _ = self.full.send(None);
        self.writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
