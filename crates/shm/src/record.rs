//! The records in a ring. Each is a [`Header`], a timestamp and a payload of 64-bit words.

use crate::arch::ADDRESS_BITS;
use crate::ring::PAGE_WORDS;

/// The words before a record's payload: its header and its timestamp.
pub const RECORD_PREFIX_WORDS: usize = 2;

/// A record never spans two pages.
pub const MAX_PAYLOAD_WORDS: usize = PAGE_WORDS - RECORD_PREFIX_WORDS;

/// Modules that one process can have in its stacks at a time.
pub const MODULE_SLOTS: usize = 8192;

/// Set in the address of a block that the program reported itself, since it may lie inside a malloc block.
pub const REPORTED_BLOCK: u64 = 1 << 63;

/// What a record says. Each comment lists the payload.
///
/// A *stack* is a change to the ring's previous one: keep its outermost `detail` frames, then add the
/// [`FrameWord`]s, outermost first. *Text* is `detail` bytes, packed into words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// The rest of the page is unused. This record is its header alone.
    Padding,
    /// Address, size, stack. Stamped after the allocator returned.
    Alloc,
    /// Address. Published before the allocator is called.
    Free,
    /// Stack: the outer part of one that is too long for a page.
    Frames,
    /// Address of a block that a running realloc may free. The thread's next `Alloc`, `Commit` or `Cancel` says whether
    /// it did.
    MayFree,
    /// Address, length of pages that a running call may unmap. `Remap`, `Commit` or `Cancel` follows.
    MayUnmap,
    /// No payload: the call announced by `MayFree` or `MayUnmap` has released the memory.
    Commit,
    /// No payload: the call announced by `MayFree` or `MayUnmap` has failed, and the memory is still in use.
    Cancel,
    /// Address, length, stack: a new anonymous mapping.
    Map,
    /// Address, length, stack: where the pages of `MayUnmap` are now.
    Remap,
    /// Address, length: pages that a file mapping replaced.
    Unmap,
    /// Parent's process number if forked (else 0), 1 if only patches can show its blocks; text: the command line.
    Process,
    /// Thread id (0 for the ring's own), text: its name.
    ThreadName,
    /// Slot, start address, load bias, length of the build id, a [`ModuleRole`]; text: build id, then path.
    Module,
    /// Process id, 1 if the writing process is the one to be replaced; text: the program about to run there.
    Exec,
    /// Process id: the last `Exec` returned.
    ExecFailed,
    /// No payload: the process has begun to exit. Its remaining blocks end at this time.
    Exiting,
    /// Address, length of memory that the recorder added to the process.
    OwnMemory,
    /// Text: the name of an allocator function whose effect is not recorded.
    Unseen,
    /// Text: the start of the process's `/proc/thread-self/status`, just before it exits or calls exec.
    Status,
    /// Address, length, and 1 if an allocator has mapped those pages or 0 if it is about to unmap them.
    AllocatorPages,
    /// A [`crate::PlanKey`]; text: the path of a module, whose plan the process waits for.
    PlanWanted,
    /// A [`crate::PlanKey`], a [`PatchOutcome`] of that module's plan, 1 if the plan records blocks, and 1 if it does so
    /// through known entry points.
    Patched,
    /// A [`Request`], its argument, and the writer's process id, thread id and PID namespace.
    Request,
    /// The [`crate::PlanKey`] and the load bias of the CPython whose frames follow, and how many code objects it has freed.
    /// Their addresses may be used again, and the next Python stack is a whole one.
    Interpreter,
    /// A [`crate::python::CodePart`]; text: more of that part of the ring's next `PythonCode`.
    PythonCodePart,
    /// The address of a code object, its first line, and the bytes in each character of its name and of its file.
    PythonCode,
    /// A change to the ring's Python stack, in [`crate::python::PythonWord`]s. It holds for the stacks that follow.
    PythonFrames,
    /// How many modules the process has unloaded. Their slots may be used again, and the next stack is a whole one.
    Unloads,
}

impl Kind {
    /// In the order of their discriminants.
    const ALL: [Self; 29] = [
        Self::Padding,
        Self::Alloc,
        Self::Free,
        Self::Frames,
        Self::MayFree,
        Self::MayUnmap,
        Self::Commit,
        Self::Cancel,
        Self::Map,
        Self::Remap,
        Self::Unmap,
        Self::Process,
        Self::ThreadName,
        Self::Module,
        Self::Exec,
        Self::ExecFailed,
        Self::Exiting,
        Self::OwnMemory,
        Self::Unseen,
        Self::Status,
        Self::AllocatorPages,
        Self::PlanWanted,
        Self::Patched,
        Self::Request,
        Self::Interpreter,
        Self::PythonCodePart,
        Self::PythonCode,
        Self::PythonFrames,
        Self::Unloads,
    ];
}

/// What has become of a module's plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PatchOutcome {
    Applied,
    /// The code in memory is not the file's, or the process may not change it.
    Failed,
    /// The program has reached the inside of an allocator without passing an entry point.
    Bypassed,
}

impl PatchOutcome {
    pub const ALL: [Self; 3] = [Self::Applied, Self::Failed, Self::Bypassed];
}

/// What a thread needs from the recorder before it starts another program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    /// Trace the thread, and map the library into the static program that it is about to run.
    FollowExec,
    /// The program has not been started after all.
    Unfollow,
    /// Send a pool and the library through the socket that is the argument. The program could not reach them otherwise.
    Descriptors,
}

impl Request {
    pub const ALL: [Self; 3] = [Self::FollowExec, Self::Unfollow, Self::Descriptors];
}

/// What a module is to its process.
pub enum ModuleRole {
    Library,
    /// The main executable.
    Program,
    /// An allocator whose entry points are recorded.
    HookedAllocator,
}

/// A record's first word: kind (8 bits), words of payload (24), detail (32).
#[derive(Clone, Copy, PartialEq)]
pub struct Header(pub u64);

impl Header {
    #[inline]
    pub fn new(kind: Kind, payload_words: usize, detail: usize) -> Self {
        Self(kind as u64 | (payload_words as u64) << 8 | (detail as u64) << 32)
    }

    /// `None` if the word is damaged.
    #[inline]
    pub fn kind(self) -> Option<Kind> {
        Kind::ALL.get(self.0 as u8 as usize).copied()
    }

    #[inline]
    pub fn is(self, kind: Kind) -> bool {
        self.0 as u8 == kind as u8
    }

    #[inline]
    pub fn payload_words(self) -> usize {
        (self.0 as u32 >> 8) as usize
    }

    /// The number of frames that a stack keeps, or of bytes in a text; see [`Kind`].
    #[inline]
    pub fn detail(self) -> usize {
        (self.0 >> 32) as usize
    }
}

/// A frame in a ring: the module's slot, above the [`ADDRESS_BITS`] of an address inside the calling instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameWord(pub u64);

impl FrameWord {
    /// The slot of code outside any module.
    pub const NO_MODULE: u16 = 0;
    /// The slot of the preload library, whose frames the recorder drops.
    pub const OWN_MODULE: u16 = 1;
    /// The outermost frame of a stack that could not be followed to its root.
    pub const TRUNCATED: Self = Self(0);

    #[inline]
    pub fn new(slot: u16, address: u64) -> Self {
        Self(u64::from(slot) << ADDRESS_BITS | Self(address).address())
    }

    /// The frame of a return address that is known to be a user's, and so needs no mask.
    #[inline]
    pub fn of_call(slot: u16, return_address: u64) -> Self {
        Self((u64::from(slot) << ADDRESS_BITS).wrapping_add(return_address).wrapping_sub(1))
    }

    #[inline]
    pub fn slot(self) -> u16 {
        (self.0 >> ADDRESS_BITS) as u16
    }

    #[inline]
    pub fn address(self) -> u64 {
        self.0 & ((1 << ADDRESS_BITS) - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_decodes_as_itself() {
        for kind in Kind::ALL {
            let header = Header::new(kind, MAX_PAYLOAD_WORDS, 1 << 20);
            assert_eq!((header.kind(), header.payload_words(), header.detail()), (Some(kind), 510, 1 << 20));
        }
        assert_eq!(Header(0xff).kind(), None);
    }
}
