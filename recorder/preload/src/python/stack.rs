//! One thread's previous Python stack, from which the next is written as a difference.

use memtrace_shm::Kind;
use memtrace_shm::python::PythonWord;

use super::interpreter::Python;
use super::{codes, frames};
use crate::arch::frame::Frame;
use crate::ring::Writer;

/// Of a deeper stack, the innermost frames are kept.
const MAX_FRAMES: usize = 2048;
const MAX_FRAMES_PER_RECORD: usize = 128;

/// All zeros are a stack that the recorder does not know.
pub struct PythonStack {
    is_known_to_recorder: bool,
    /// That of [`codes::freed_count`], when the stack was read.
    freed_count: u64,
    length: usize,
    /// Which of the buffers has the stack. The next one is read into the other.
    current: bool,
    /// Innermost first.
    buffers: [[PythonWord; MAX_FRAMES]; 2],
}

impl PythonStack {
    pub fn forget(&mut self) {
        self.is_known_to_recorder = false;
    }

    /// Brings the recorder's copy up to date. `native` is the calling thread's stack, outermost first.
    #[inline(never)]
    pub fn write(&mut self, native: &[Frame], ring: &mut Writer) {
        let outcome = match Python::on_stack(native.iter().rev().map(|frame| frame.return_address)) {
            // SAFETY: the module is on the stack, and the state is the one that was passed.
            Some(python) => unsafe {
                frames::with_thread_state(python, |state| self.read_and_write(python, state, ring))
            },
            None if self.length == 0 => return,
            None => ring.write(Kind::PythonFrames, &[]).map(|()| self.length = 0),
        };
        self.is_known_to_recorder &= outcome.is_some();
    }

    /// # Safety
    /// `thread_state` is the one that [`frames::with_thread_state`] has passed.
    #[inline(always)]
    unsafe fn read_and_write(&mut self, python: Python, thread_state: u64, ring: &mut Writer) -> Option<()> {
        let freed_count = codes::freed_count();
        let has_same_codes = core::mem::replace(&mut self.freed_count, freed_count) == freed_count;
        let was_known = core::mem::replace(&mut self.is_known_to_recorder, true) && has_same_codes;
        if !was_known {
            ring.write(Kind::Interpreter, &[python.loaded.key.0, python.loaded.bias, freed_count])?;
        }
        let [first, second] = &mut self.buffers;
        let (old, new) = if self.current { (second, first) } else { (first, second) };
        // SAFETY: passed on to the caller.
        let length = if thread_state == 0 { 0 } else { unsafe { frames::walk(python, thread_state, new) } };
        let (old, new) = (old.get(..self.length)?, new.get(..length)?);
        let equal = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new);
        let mut kept = if was_known { equal.count() } else { 0 };
        if was_known && kept == old.len() && kept == new.len() {
            return Some(());
        }
        (self.current, self.length) = (!self.current, length);

        let added = new.get(..length - kept)?;
        for word in added.iter().filter(|word| word.code() != 0) {
            // SAFETY: it is the code of one of this thread's frames.
            unsafe { codes::ensure_announced(python, word.code(), ring) }?;
        }
        for words in added.rchunks(MAX_FRAMES_PER_RECORD).chain(added.is_empty().then_some(added)) {
            ring.write_with(Kind::PythonFrames, &[], kept, words.iter().rev().map(|word| word.0))?;
            kept += words.len();
        }
        Some(())
    }
}
