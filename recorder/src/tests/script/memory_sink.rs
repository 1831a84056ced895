//! A sink that keeps the trace in memory.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use memtrace_format::{Chunk, Writer};

use crate::trace::{Batch, Sink};

#[derive(Default)]
struct Content {
    chunks: Vec<Chunk>,
    /// The file, once it is finished.
    bytes: Vec<u8>,
    is_full: bool,
}

/// All clones share their content.
#[derive(Clone, Default)]
pub struct MemorySink(Rc<RefCell<Content>>);

impl MemorySink {
    pub fn chunk_count(&self) -> usize {
        self.0.borrow().chunks.len()
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0.borrow().bytes.clone()
    }

    /// Makes the sink lose all further chunks, as a full disk would.
    pub fn fail(&self) {
        self.0.borrow_mut().is_full = true;
    }
}

impl Sink for MemorySink {
    fn write(&mut self, mut batch: Batch) {
        if !self.has_failed() {
            let keep = |chunk: &mut Chunk| {
                self.0.borrow_mut().chunks.push(std::mem::take(chunk));
                Ok(())
            };
            batch.encode(keep).unwrap();
        }
    }

    fn has_failed(&self) -> bool {
        self.0.borrow().is_full
    }

    /// Until the end, each chunk counts as 1,000 bytes.
    fn bytes_written(&self) -> u64 {
        self.chunk_count() as u64 * 1000
    }

    fn finish(self: Box<Self>) -> io::Result<u64> {
        let Content { chunks, bytes, is_full } = &mut *self.0.borrow_mut();
        let mut writer = Writer::new(bytes)?;
        for chunk in chunks {
            writer.write(chunk)?;
        }
        if *is_full {
            return Err(io::ErrorKind::StorageFull.into());
        }
        writer.finish()?;
        Ok(writer.bytes_written())
    }
}
