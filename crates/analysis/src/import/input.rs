//! The bytes of a trace: from a file or a pipe, plain, gzip or zstd.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use memtrace_model::diagnostic;
use memtrace_model::units;

use crate::build::Builder;
use crate::error::{Error, Result};

pub const HEAD_BYTES: usize = 64 << 10;
/// A compressed file may expand beyond this size only up to [`MAX_EXPANSION`] times.
const FREE_EXPANSION_BYTES: u64 = 2 << 30;
const MAX_EXPANSION: u64 = 1000;

pub struct Input {
    reader: Box<dyn Read + Send>,
    /// The same file, if it can be mapped.
    file: Option<File>,
    progress: Arc<AtomicU64>,
}

impl Input {
    pub fn from_file(file: File) -> io::Result<Self> {
        let is_regular = file.metadata()?.is_file();
        Ok(Self { file: is_regular.then(|| file.try_clone()).transpose()?, ..Self::from_stream(file) })
    }

    pub fn from_stream(reader: impl Read + Send + 'static) -> Self {
        Self { reader: Box::new(reader), file: None, progress: Arc::default() }
    }

    /// Counts the bytes that have been read.
    pub fn progress(&self) -> Arc<AtomicU64> {
        Arc::clone(&self.progress)
    }
}

struct Counted(Box<dyn Read + Send>, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| _ = self.1.fetch_add(*length as u64, Relaxed))
    }
}

/// Why decompression stopped early.
enum Stop {
    Cut,
    Damaged(String),
    TooLarge,
}

/// Ends quietly at a fault, so that the importer keeps what came before.
struct Decompressed {
    decoder: Box<dyn Read + Send>,
    consumed: Arc<AtomicU64>,
    produced: u64,
    stop: Arc<OnceLock<Stop>>,
}

impl Read for Decompressed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.stop.get().is_some() {
            return Ok(0);
        }
        let stop = match self.decoder.read(buffer) {
            Ok(_) if self.produced > FREE_EXPANSION_BYTES.max(self.consumed.load(Relaxed) * MAX_EXPANSION) => {
                Stop::TooLarge
            }
            Ok(length) => {
                self.produced += length as u64;
                return Ok(length);
            }
            Err(error) if error.raw_os_error().is_some() => return Err(error),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Stop::Cut,
            Err(error) => Stop::Damaged(error.to_string()),
        };
        let _ = self.stop.set(stop);
        Ok(0)
    }
}

/// The plain bytes of an input.
pub struct Source {
    head: Vec<u8>,
    reader: BufReader<Box<dyn Read + Send>>,
    file: Option<File>,
    progress: Arc<AtomicU64>,
    stop: Arc<OnceLock<Stop>>,
}

fn peek(mut reader: Box<dyn Read + Send>, length: usize) -> io::Result<(Vec<u8>, Box<dyn Read + Send>)> {
    let mut head = Vec::new();
    reader.by_ref().take(length as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(reader))))
}

impl Source {
    pub fn open(Input { reader, mut file, progress }: Input) -> Result<Self> {
        let (magic, raw) = peek(Box::new(Counted(reader, Arc::clone(&progress))), 4)?;
        let stop = Arc::new(OnceLock::new());
        let mut guarded = |decoder: Box<dyn Read + Send>| -> Box<dyn Read + Send> {
            file = None;
            let (consumed, stop) = (Arc::clone(&progress), Arc::clone(&stop));
            Box::new(Decompressed { decoder, consumed, produced: 0, stop })
        };
        let plain = match magic[..] {
            [0x1f, 0x8b, ..] => guarded(Box::new(flate2::read::MultiGzDecoder::new(raw))),
            // The second is a skippable frame, with which pzstd starts.
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => guarded(Box::new(zstd::Decoder::new(raw)?)),
            _ => raw,
        };
        let (head, plain) = peek(plain, HEAD_BYTES)?;
        let source = Self { head, reader: BufReader::with_capacity(1 << 18, plain), file, progress, stop };
        match source.stop.get().filter(|_| source.head.is_empty()) {
            Some(stop) => Err(Error::Input(format!("{}, before any data", source.describe(stop)))),
            None => Ok(source),
        }
    }

    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// All bytes at once, for formats that cannot be read in order. A stream goes through a temporary file.
    #[allow(unsafe_code)]
    pub fn map(&mut self) -> Result<memmap2::Mmap> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                let mut copy = tempfile::tempfile()?;
                io::copy(&mut self.reader, &mut copy)?;
                copy
            }
        };
        // SAFETY: a server's uploads never change, and recorders only append.
        Ok(unsafe { memmap2::Mmap::map(&file) }?)
    }

    /// Reports how far the reading of a mapped file has come.
    pub fn set_progress(&self, offset: usize) {
        self.progress.fetch_max(offset as u64, Relaxed);
    }

    fn describe(&self, stop: &Stop) -> String {
        let offset = self.progress.load(Relaxed);
        match stop {
            Stop::Cut => format!("the compressed data is cut off at byte {offset}"),
            Stop::Damaged(cause) => format!("the compressed data is damaged before byte {offset} ({cause})"),
            Stop::TooLarge => format!(
                "it expands to over {} and over {MAX_EXPANSION} times its size; if it is a real trace, decompress it first",
                units::bytes(FREE_EXPANSION_BYTES)
            ),
        }
    }

    /// Adds what decompression found to the importer's result.
    pub fn conclude(mut self, result: Result<()>, builder: &mut Builder) -> Result<()> {
        if result.is_ok() && self.file.is_none() {
            // A checksum comes after the last byte that the importer needed.
            self.reader.fill_buf()?;
        }
        let Some(stop) = self.stop.get() else { return result };
        match (stop, result) {
            (Stop::Cut, Ok(())) => {
                builder.metadata.diagnose(diagnostic::TRUNCATED, self.describe(stop));
                Ok(())
            }
            // Damage may have changed bytes long before it was noticed.
            _ => Err(Error::Input(self.describe(stop))),
        }
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

impl BufRead for Source {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.reader.fill_buf()
    }

    #[inline]
    fn consume(&mut self, amount: usize) {
        self.reader.consume(amount);
    }
}
