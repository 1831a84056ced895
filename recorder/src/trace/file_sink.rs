//! The sink that writes one file. Several threads encode and compress its batches, and one more writes them in order.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use memtrace_format::{Effort, PackedChunk, Packer, Writer};

use super::batch::Batch;
use super::sink::Sink;
use crate::cores::worker_limit;

/// The batches that may wait besides those that are being packed.
const MAX_WAITING_BATCHES: usize = 2;

type Packed = io::Result<Vec<PackedChunk>>;

/// Where the chunks of the next batch will come from, or `None` for the end mark.
type Request = Option<Receiver<Packed>>;

/// What the packing threads share.
struct Packing {
    effort: Effort,
    jobs: Mutex<Receiver<(Batch, Sender<Packed>)>>,
    unfinished_jobs: AtomicUsize,
    give_back: Sender<Batch>,
    /// Those that have been written. New memory for each would cost page faults.
    spare_chunks: Mutex<Receiver<PackedChunk>>,
}

pub struct FileSink {
    packing: Arc<Packing>,
    packer_count: usize,
    jobs: Sender<(Batch, Sender<Packed>)>,
    used_batches: Receiver<Batch>,
    requests: SyncSender<Request>,
    bytes_written: Arc<AtomicU64>,
    thread: JoinHandle<io::Result<u64>>,
}

impl FileSink {
    pub fn start(file: Arc<File>, replaces_content: bool, effort: Effort) -> Self {
        let (requests, queue) = sync_channel(worker_limit() + MAX_WAITING_BATCHES);
        let ((jobs, job_queue), (give_back, used_batches)) = (channel(), channel());
        let (written_chunks, spare_chunks) = channel();
        let packing = Arc::new(Packing {
            effort,
            jobs: job_queue.into(),
            unfinished_jobs: 0.into(),
            give_back,
            spare_chunks: spare_chunks.into(),
        });
        let first_packing = Arc::clone(&packing);
        packer_thread().spawn(move || pack_batches(&first_packing)).expect("the recorder needs a few threads");
        let bytes_written = Arc::new(AtomicU64::new(0));
        let progress = Arc::clone(&bytes_written);
        let thread = thread::spawn(move || write_file(&file, replaces_content, &queue, &written_chunks, &progress));
        Self { packing, packer_count: 1, jobs, used_batches, requests, bytes_written, thread }
    }
}

fn packer_thread() -> thread::Builder {
    thread::Builder::new().name("memtrace-pack".into())
}

/// Runs until the sink is dropped.
fn pack_batches(packing: &Packing) {
    let mut packer = Packer::new(packing.effort);
    let next_job = || packing.jobs.lock().unwrap_or_else(PoisonError::into_inner).recv();
    let spare_chunk =
        || packing.spare_chunks.lock().unwrap_or_else(PoisonError::into_inner).try_recv().unwrap_or_default();
    while let Ok((mut batch, reply)) = next_job() {
        let mut packed = Vec::new();
        let result = batch.encode(|chunk| {
            packed.push(packer.as_mut().map_err(|error| error.kind())?.pack(chunk, spare_chunk())?);
            Ok(())
        });
        packing.unfinished_jobs.fetch_sub(1, Relaxed);
        let _ = reply.send(result.map(|()| packed));
        let _ = packing.give_back.send(batch);
    }
}

fn write_file(
    file: &File,
    replaces_content: bool,
    queue: &Receiver<Request>,
    written_chunks: &Sender<PackedChunk>,
    progress: &AtomicU64,
) -> io::Result<u64> {
    // The path may also lead to a pipe or a device. An empty file is left alone, since ext4 is slow to close one that
    // has been truncated.
    let metadata = file.metadata()?;
    if replaces_content && metadata.is_file() && metadata.len() > 0 {
        file.set_len(0)?;
    }
    let mut writer = Writer::new(file)?;
    while let Some(reply) = queue.recv().map_err(io::Error::other)? {
        for chunk in reply.recv().map_err(io::Error::other)?? {
            writer.write_packed(&chunk)?;
            let _ = written_chunks.send(chunk);
        }
        progress.store(writer.bytes_written(), Relaxed);
    }
    writer.finish()?;
    Ok(writer.bytes_written())
}

impl Sink for FileSink {
    fn write(&mut self, batch: Batch) {
        let (reply, packed) = channel();
        // If the writing thread has failed, `finish` tells why.
        if self.requests.send(Some(packed)).is_err() {
            return;
        }
        let are_all_busy = self.packing.unfinished_jobs.fetch_add(1, Relaxed) >= self.packer_count;
        if are_all_busy && self.packer_count < worker_limit() {
            let packing = Arc::clone(&self.packing);
            self.packer_count += usize::from(packer_thread().spawn(move || pack_batches(&packing)).is_ok());
        }
        let _ = self.jobs.send((batch, reply));
    }

    fn empty_batch(&mut self) -> Batch {
        self.used_batches.try_recv().unwrap_or_default()
    }

    fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    fn bytes_written(&self) -> u64 {
        self.bytes_written.load(Relaxed)
    }

    fn finish(self: Box<Self>) -> io::Result<u64> {
        let _ = self.requests.send(None);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
