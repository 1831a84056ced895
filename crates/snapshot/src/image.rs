//! What is known of a process besides the content of its memory.

use std::ops::Range;

use rangemap::RangeSet;

use crate::arch::{self, Architecture};

/// The kernel's name for the stack of a process's first thread.
pub const MAIN_STACK: &[u8] = b"[stack]";
/// The recorder's frames take less than this while a thread waits in them. The kernel's frame for a signal takes more.
const MAX_EXIT_FRAME_BYTES: u64 = 1024;

/// One mapping.
#[derive(Clone, Debug, Default)]
pub struct Region {
    pub range: Range<u64>,
    /// A file's path, one of the kernel's names such as `[heap]`, or empty.
    pub path: Vec<u8>,
    pub file_offset: u64,
    /// False for guard pages and for address space that is only reserved.
    pub is_accessible: bool,
    pub is_writable: bool,
    /// Whether the process may have written to it, so that it can hold pointers.
    pub has_data: bool,
}

impl Region {
    pub fn is_file(&self) -> bool {
        self.path.starts_with(b"/")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Thread {
    pub name: Vec<u8>,
    pub stack_pointer: u64,
    pub thread_pointer: u64,
    /// The words in all of its registers.
    pub registers: Vec<u64>,
    /// Innermost first, and empty if it was not unwound.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// An address inside the instruction that it stands at.
    pub address: u64,
    pub stack_pointer: u64,
}

/// Which of the process's blocks the trace has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum KnownBlocks {
    /// Some or none, so the heap must be walked.
    #[default]
    Partial,
    /// All but those that it has inherited through fork.
    Own,
    All,
}

#[derive(Default)]
pub struct Image {
    /// `None` for a process of this machine.
    pub foreign_architecture: Option<Architecture>,
    /// In order of address.
    pub regions: Vec<Region>,
    pub threads: Vec<Thread>,
    pub known_blocks: KnownBlocks,
    /// The recorder's own memory, which is no root.
    pub recorder_memory: RangeSet<u64>,
    /// What allocators other than glibc's are known to have mapped.
    pub allocator_memory: RangeSet<u64>,
    /// An allocator is linked into one of its modules, or the C library is not a shared glibc.
    pub has_unwalked_allocator: bool,
    /// Blocks may also lie in a binary's global data or on the main stack.
    pub may_have_static_arena: bool,
    /// Mappings that are known to hold no block.
    pub memory_without_blocks: RangeSet<u64>,
    /// What the process has given the kernel to keep, such as the data of its epoll events.
    pub kernel_words: Vec<u64>,
    /// The address of Python's type `object`, if the process's objects are recorded.
    pub python_base_type: Option<u64>,
    /// An address in the main program, or 0 if none is known.
    pub entry_point: u64,
}

impl Image {
    pub fn architecture(&self) -> Architecture {
        self.foreign_architecture.unwrap_or(arch::HOST)
    }

    /// For a process with a thread that waits in the recorder's library, whose frames end at `end`. The library has stored
    /// the program's registers above that. All below, and the registers now, could only hide leaks with stale pointers.
    pub fn leave_out_exit_frames(&mut self, end: u64) {
        let red_zone_bytes = self.architecture().red_zone_bytes;
        let own_frames = end.saturating_sub(MAX_EXIT_FRAME_BYTES)..end;
        if let Some(thread) = self.threads.iter_mut().find(|thread| own_frames.contains(&thread.stack_pointer)) {
            thread.registers = vec![thread.thread_pointer];
            self.recorder_memory.insert(thread.stack_pointer.saturating_sub(red_zone_bytes)..end);
        }
    }

    /// The index of the region that has the address.
    pub fn region_at(&self, address: u64) -> Option<usize> {
        let index = self.regions.partition_point(|region| region.range.end <= address);
        self.regions.get(index)?.range.contains(&address).then_some(index)
    }
}
