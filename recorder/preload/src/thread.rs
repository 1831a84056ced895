//! Each thread's ring and unwinder. There is no destructor: the recorder sees a thread die by its robust mutex.

use core::arch::{asm, global_asm};
use core::cell::Cell;
use core::num::NonZeroU64;
use core::ptr::null_mut;
use core::sync::atomic::{Ordering, compiler_fence};

use memtrace_shm::{Kind, Pool};

use crate::process::{self, IMAGE};
use crate::ring::Writer;
use crate::unwind::{CallSite, Unwinder};
use crate::{startup, sys};

/// Signal handlers that interrupt the recording of one another; each level has a ring of its own.
const MAX_NESTING: usize = 8;

pub struct Thread {
    epoch: u64,
    busy: bool,
    nested: *mut Thread,
    pub ring: Writer,
    unwinder: Unwinder,
}

impl Thread {
    /// Writes a record that ends in the stack of `site`.
    #[inline(always)]
    pub fn write_with_stack(&mut self, kind: Kind, numbers: [u64; 2], site: CallSite) -> Option<()> {
        self.unwinder.write(&mut self.ring, kind, numbers, site)
    }
}

/// Thread-local storage; it starts as zeros.
#[repr(C)]
pub struct Local {
    thread: Cell<*mut Thread>,
    found_no_ring: Cell<bool>,
    /// A hook has called the allocator and it has not returned.
    pub in_allocator: Cell<bool>,
    /// Address and length of the environment built for an exec. A vfork child cannot unmap it, so its parent does.
    pub exec_memory: Cell<(u64, usize)>,
    /// Address and size of the block from the last malloc, to recognise it if the program reports it as well.
    pub last_block: Cell<(u64, u64)>,
    /// The recorded block that the program has reported to be resizing.
    pub resizing: Cell<Option<NonZeroU64>>,
    /// See [`crate::sampling`].
    pub budget: Cell<u64>,
}

// Stable Rust has no thread-locals without std, and std's could call malloc on first use. Initial-exec never does.
global_asm!(
    ".pushsection .tbss.memtrace_local, \"awT\", @nobits",
    ".p2align 3",
    ".globl memtrace_local",
    ".hidden memtrace_local",
    "memtrace_local: .zero {size}",
    ".popsection",
    size = const size_of::<Local>(),
);

#[inline(always)]
pub fn local() -> &'static Local {
    let offset: u64;
    // SAFETY: reads a GOT entry. `Local` is not `Sync`, so the reference stays on this thread.
    unsafe {
        asm!("mov {}, qword ptr [rip + memtrace_local@GOTTPOFF]", out(reg) offset, options(pure, nomem, nostack));
        &*(descriptor().wrapping_add(offset) as *const Local)
    }
}

/// `pthread_self`, without a call.
#[inline(always)]
pub fn descriptor() -> u64 {
    let address: u64;
    // SAFETY: the ABI keeps the thread pointer at fs:0.
    unsafe { asm!("mov {}, qword ptr fs:[0]", out(reg) address, options(pure, readonly, nostack)) };
    address
}

/// Runs `write` with this thread's state, if the recording goes on.
#[inline(always)]
pub fn record(write: impl FnOnce(&mut Thread) -> Option<()>) {
    if process::is_recording() {
        with_state(write);
    }
}

#[inline(always)]
pub fn with_state(write: impl FnOnce(&mut Thread) -> Option<()>) {
    let mut thread = local().thread.get();
    // SAFETY: the state is this thread's alone and is never unmapped; `busy` keeps signal handlers off it.
    unsafe {
        if thread.is_null() || (*thread).busy || (*thread).epoch != IMAGE.epoch.load(Ordering::Relaxed) {
            let Some(prepared) = prepare() else { return };
            thread = prepared;
        }
        (*thread).busy = true;
        compiler_fence(Ordering::SeqCst);
        write(&mut *thread);
        compiler_fence(Ordering::SeqCst);
        (*thread).busy = false;
    }
}

/// Finds a state that is not in use further up this thread's stack, and brings it up to date.
#[cold]
fn prepare() -> Option<*mut Thread> {
    if IMAGE.epoch.load(Ordering::Relaxed) == 0 {
        process::join_after_fork();
    }
    let pool = process::open_pool()?;
    let epoch = IMAGE.epoch.load(Ordering::Relaxed);
    let mut link = local().thread.as_ptr();
    for _ in 0..MAX_NESTING {
        // SAFETY: `link` points into this thread's storage or into one of its states.
        unsafe {
            let is_from_parent = |thread: *mut Thread| (*thread).epoch >> 32 != epoch >> 32;
            if (*link).is_null() || is_from_parent(*link) {
                let Some(claimed) = claim(pool, epoch) else { break };
                *link = claimed;
            }
            let thread = *link;
            if !(*thread).busy {
                (*thread).epoch = epoch;
                (*thread).unwinder.forget();
                return Some(thread);
            }
            link = &raw mut (*thread).nested;
        }
    }
    pool.control.lost_events.fetch_add(1, Ordering::Relaxed);
    None
}

fn claim(pool: &'static Pool, epoch: u64) -> Option<*mut Thread> {
    let number = take_ring(pool)?;
    let (ring, place) = (pool.rings.get(number)?, IMAGE.threads.get(number)?);
    let length = size_of::<Thread>() + Unwinder::FIRST_MEMORY;
    let mut state = place.load(Ordering::Relaxed);
    let is_new = state.is_null();
    if is_new {
        let Some(memory) = sys::map(length) else {
            pool.rings_taken.remove(number);
            return None;
        };
        state = memory.as_ptr().cast();
        place.store(state, Ordering::Relaxed);
    }
    let (startup, identity, tid) = (startup::get(), process::identity(), sys::tid());
    let is_first = if startup.is_late { tid == identity.pid } else { descriptor() == startup.first_thread };
    let stack_top = if is_first { startup::main_stack_top() } else { descriptor() };

    // SAFETY: the ring's last owner is dead, so the ring and the state are ours. Fields are set one by one because a
    // whole `Thread` is too large for a small stack.
    let thread = unsafe {
        // A robust mutex stays on its thread's list of robust mutexes, and a detached program must keep nothing of ours.
        if !startup.is_late {
            ring.owner.hold();
        }
        if is_new {
            Unwinder::initialize(&raw mut (*state).unwinder, state.add(1).cast());
        }
        (&raw mut (*state).ring).write(Writer::new(pool, ring));
        &mut *state
    };
    (thread.epoch, thread.busy, thread.nested) = (epoch, false, null_mut());
    thread.unwinder.adopt_stack(stack_top);

    ring.process.store(identity.number, Ordering::Relaxed);
    ring.pid.store(identity.pid, Ordering::Relaxed);
    ring.pid_namespace.store(identity.pid_namespace, Ordering::Relaxed);
    ring.tid.store(if startup.is_late { tid } else { ring.owner.holder() }, Ordering::Relaxed);
    pool.rings_new.insert(number);

    write_name(&mut thread.ring, 0, &sys::thread_name());
    if is_new {
        thread.ring.write(Kind::OwnMemory, &[state as u64, length as u64]);
    }
    Some(state)
}

/// When all rings are taken, most belong to dead threads and the recorder frees them within moments.
fn take_ring(pool: &Pool) -> Option<usize> {
    let tries = if local().found_no_ring.get() { 0 } else { 200 };
    for _ in 0..tries {
        match pool.rings_taken.take_lowest() {
            None if pool.control.is_open() => sys::sleep_us(1000),
            found => return found,
        }
    }
    local().found_no_ring.set(true);
    pool.rings_taken.take_lowest()
}

/// `tid` 0 is the writing thread.
pub fn write_name(ring: &mut Writer, tid: u32, name: &[u8]) -> Option<()> {
    let mut padded = [0; 16];
    let length = name.iter().take_while(|&&byte| byte != 0).zip(&mut padded).map(|(byte, to)| *to = *byte).count();
    let words = padded.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
    ring.write_with(Kind::ThreadName, &[tid.into()], length, words)
}
