//! The sink that cuts the trace into segments and writes them.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use memtrace_format::segments::{Boundary, Cutter};
use memtrace_format::{Chunk, SegmentHeader, Writer};
use memtrace_model::diagnostic::DiagnosticKind;

use super::folder::SegmentFolder;
use super::names::FunctionNames;
use super::sender::Waker;
use crate::console::say;
use crate::trace::{Batch, Sink};

/// At two batches a second, this bridges a disk that stalls for half a minute.
const MAX_QUEUED_BATCHES: usize = 64;

enum Request {
    Write(Box<Batch>),
    Cut(Boundary),
    Finish,
}

pub struct SegmentSink {
    requests: SyncSender<Request>,
    thread: JoinHandle<io::Result<u64>>,
}

fn is_lasting(code: &[u8]) -> bool {
    DiagnosticKind::with_code(&String::from_utf8_lossy(code)).is_some_and(|kind| kind.is_lasting)
}

impl SegmentSink {
    pub fn start(header: SegmentHeader, folder: SegmentFolder, waker: Option<Waker>) -> Self {
        let (requests, queue) = sync_channel(MAX_QUEUED_BATCHES);
        let files = SegmentFiles { folder, waker, open: None, is_failing: false, bytes_written: 0 };
        Self { requests, thread: thread::spawn(move || cut_stream(Cutter::new(header, is_lasting), files, &queue)) }
    }
}

fn cut_stream(mut cutter: Cutter, mut files: SegmentFiles, queue: &Receiver<Request>) -> io::Result<u64> {
    let mut names = FunctionNames::default();
    let mut add_names = |cutter: &mut Cutter| {
        for record in cutter.used_modules().into_iter().flat_map(|used| names.records_for(used)) {
            cutter.add_record(&record);
        }
    };
    files.begin();
    loop {
        match queue.recv().map_err(io::Error::other)? {
            Request::Write(mut batch) => batch
                .encode(|chunk| cutter.feed(&std::mem::take(chunk)).map_err(|_| io::ErrorKind::InvalidData.into()))?,
            Request::Cut(boundary) => {
                add_names(&mut cutter);
                files.end(cutter.cut(&boundary));
                files.begin();
            }
            Request::Finish => {
                add_names(&mut cutter);
                files.end(cutter.take_chunks());
                return Ok(files.bytes_written);
            }
        }
        files.write(cutter.take_chunks());
    }
}

struct OpenFile {
    path: PathBuf,
    /// It holds the lock.
    file: File,
    /// `None` after a failure.
    writer: Option<Writer<File>>,
}

/// A segment that cannot be written is cut short or missing, and the next one is tried all the same.
struct SegmentFiles {
    folder: SegmentFolder,
    waker: Option<Waker>,
    open: Option<OpenFile>,
    is_failing: bool,
    bytes_written: u64,
}

impl SegmentFiles {
    fn check<T>(&mut self, result: io::Result<T>) -> Option<T> {
        if let Err(error) = &result
            && !std::mem::replace(&mut self.is_failing, true)
        {
            say(&format!(
                "warning: cannot write a segment ({error}); recording goes on, with a gap until that is mended"
            ));
        }
        result.ok()
    }

    fn begin(&mut self) {
        let created = self.folder.create();
        let Some((path, file)) = self.check(created) else { return };
        let writer = self.check(file.try_clone().and_then(Writer::new));
        self.open = Some(OpenFile { path, file, writer });
    }

    fn write(&mut self, mut chunks: Vec<Chunk>) {
        let Some(OpenFile { writer: slot, .. }) = &mut self.open else { return };
        let Some(writer) = slot else { return };
        let result = chunks.iter_mut().try_for_each(|chunk| writer.write(chunk));
        slot.take_if(|_| result.is_err());
        self.check(result);
    }

    fn end(&mut self, last_chunks: Vec<Chunk>) {
        self.write(last_chunks);
        let Some(OpenFile { path, file, writer }) = self.open.take() else { return };
        let is_whole = writer.is_some_and(|mut writer| self.check(writer.finish().and(file.sync_data())).is_some());
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        self.bytes_written += size;
        // What a full disk has cut short would pass for the work of a killed recorder, and its room is needed.
        let closed = if is_whole { self.folder.close(&path) } else { self.folder.discard(&path) };
        if self.check(closed).is_some() && is_whole {
            self.is_failing = false;
        }
        if let Some(waker) = &self.waker {
            waker.wake();
        }
    }
}

impl Sink for SegmentSink {
    fn write(&mut self, batch: Batch) {
        let _ = self.requests.send(Request::Write(Box::new(batch)));
    }

    fn end_segment(&mut self, boundary: Boundary) {
        let _ = self.requests.send(Request::Cut(boundary));
    }

    fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Its size has no limit at which the recording would end.
    fn bytes_written(&self) -> u64 {
        0
    }

    fn finish(self: Box<Self>) -> io::Result<u64> {
        let _ = self.requests.send(Request::Finish);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
