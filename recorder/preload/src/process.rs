//! This process's membership of the recording, from start-up and again after each fork.

use core::ffi::CStr;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, Ordering::Relaxed};

use memtrace_shm::{Kind, Message, Pool, RINGS, SessionInfo};

use crate::thread::{self, Thread};
use crate::unwind::RuleCache;
use crate::{loader, modules, sampling, startup, sys};

/// State that a forked child must not inherit. The kernel zeroes it there, even for a raw `clone`, which runs no
/// fork handler and would otherwise go on writing to its parent's rings.
#[repr(C, align(4096))]
pub struct Image {
    /// Changes whenever threads must drop what they remember of stacks; 0 in a child that has not joined yet.
    pub epoch: AtomicU64,
    pub modules: modules::Table,
    pub rules: RuleCache,
    pub watched: sampling::Watched,
    /// By ring. Whoever takes a ring inherits the memory of the dead thread that last had it.
    pub threads: [AtomicPtr<Thread>; RINGS],
}

// SAFETY: it holds only atomics, for which zero is valid.
pub static IMAGE: Image = unsafe { core::mem::zeroed() };

static POOL: AtomicPtr<Pool> = AtomicPtr::new(null_mut());
static RECORDING: AtomicBool = AtomicBool::new(false);
static NUMBER: AtomicU32 = AtomicU32::new(0);
static PID: AtomicU32 = AtomicU32::new(0);
static PID_NAMESPACE: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub struct Identity {
    pub number: u32,
    pub pid: u32,
    pub pid_namespace: u64,
}

pub fn identity() -> Identity {
    Identity { number: NUMBER.load(Relaxed), pid: PID.load(Relaxed), pid_namespace: PID_NAMESPACE.load(Relaxed) }
}

#[inline(always)]
pub fn is_recording() -> bool {
    RECORDING.load(Relaxed)
}

/// The pool, while the recorder reads it. Once it does not, every hook just forwards.
pub fn open_pool() -> Option<&'static Pool> {
    // SAFETY: the pool stays attached for good.
    let pool = unsafe { POOL.load(Relaxed).as_ref() }.filter(|pool| pool.control.is_open());
    if pool.is_none() {
        RECORDING.store(false, Relaxed);
    }
    pool
}

/// Tells all threads that code or stacks that they remember may be gone.
pub fn begin_epoch() {
    // The upper half is the process number, so an epoch from before a fork never comes back.
    let next = |epoch: u64| (epoch != 0).then_some(epoch >> 32 << 32 | u64::from((epoch as u32).wrapping_add(1)));
    let _ = IMAGE.epoch.fetch_update(Relaxed, Relaxed, next);
}

pub fn join<'a>(pool: &'static Pool, arguments: impl Iterator<Item = &'a CStr>) -> bool {
    // Threads tell their old state from a current one by the number, so after an earlier recording it must be new.
    let earlier = NUMBER.swap(0, Relaxed);
    pool.control.last_process.fetch_max(earlier, Relaxed);
    sampling::configure(pool.control.sample_bytes.load(Relaxed), !startup::get().has_allocators());
    // SAFETY: both ranges are ours. `IMAGE` is page-aligned in .bss, which is anonymous memory.
    unsafe {
        sys::advise(core::ptr::from_ref(pool) as u64, size_of::<Pool>(), libc::MADV_DONTDUMP);
        sys::advise(&raw const IMAGE as u64, size_of::<Image>(), libc::MADV_WIPEONFORK);
        if earlier == 0 {
            libc::pthread_atfork(None, None, Some(join_after_fork));
        }
    }
    POOL.store(core::ptr::from_ref(pool).cast_mut(), Relaxed);
    PID_NAMESPACE.store(pid_namespace(), Relaxed);
    announce(arguments.map(CStr::to_bytes_with_nul));
    // A recorder that has died meanwhile gives no number, and the next must not repeat an old one.
    NUMBER.fetch_max(earlier, Relaxed);
    // The recorder inspects the main program for allocators that we cannot see, even if no stack ever holds it.
    thread::record(|thread| {
        let program = loader::libraries().next()?;
        modules::slot_of(program, &mut thread.ring);
        Some(())
    });
    is_recording()
}

/// Forgets the recording, and gives back the memory that held what it had learnt.
pub fn leave() {
    RECORDING.store(false, Relaxed);
    POOL.store(null_mut(), Relaxed);
    sampling::configure(0, false);
    // SAFETY: it is anonymous memory that holds only atomics, for which zero is valid.
    unsafe { sys::advise(&raw const IMAGE as u64, size_of::<Image>(), libc::MADV_DONTNEED) };
}

/// The fork handler; the first hook after a fork without handlers calls it too.
pub extern "C" fn join_after_fork() {
    if IMAGE.epoch.load(Relaxed) != 0 && PID.load(Relaxed) == sys::pid() {
        return;
    }
    if IMAGE.epoch.load(Relaxed) != 0 {
        // SAFETY: an emulator ignored MADV_WIPEONFORK. The child has one thread, and zero is valid.
        unsafe { (&raw const IMAGE).cast_mut().write_bytes(0, 1) };
    }
    if sys::parent_pid() == 0 {
        PID_NAMESPACE.store(pid_namespace(), Relaxed);
    }
    announce(core::iter::empty());
}

fn announce<'a>(command: impl Iterator<Item = &'a [u8]>) {
    let Some(pool) = open_pool() else { return };
    let number = pool.control.last_process.fetch_add(1, Relaxed).wrapping_add(1);
    let parent = NUMBER.swap(number, Relaxed);
    PID.store(sys::pid(), Relaxed);
    IMAGE.epoch.store(u64::from(number) << 32, Relaxed);
    sampling::reseed(pool.control.token.load(Relaxed) ^ u64::from(number));
    // Other threads of an attached process start to record only after the announcement.
    thread::with_state(|thread| {
        let own = &startup::get().own;
        thread.ring.write_text(Kind::Process, &[parent.into()], command)?;
        RECORDING.store(true, Relaxed);
        thread.ring.write(Kind::OwnMemory, &[own.start, own.end - own.start])?;
        thread.ring.write(Kind::OwnMemory, &[core::ptr::from_ref(pool) as u64, size_of::<Pool>() as u64])
    });
}

fn pid_namespace() -> u64 {
    sys::status(c"/proc/self/ns/pid").map_or(0, |status| status.st_ino)
}

pub fn find_pool(session_info: &SessionInfo) -> Option<&'static Pool> {
    let status = match sys::segment_status(session_info.segment) {
        Err(libc::EACCES) => ask_for_admission(session_info)?,
        other => other.ok()?,
    };
    // After the recorder has ended, its id may name someone else's segment.
    let creator = status.shm_perm.cuid;
    if status.shm_segsz != size_of::<Pool>() || (creator != session_info.uid && creator != sys::effective_uid()) {
        return None;
    }
    let pool = sys::attach_segment(session_info.segment).ok()? as *mut Pool;
    // SAFETY: the segment has the size of a pool, for which any content is valid.
    unsafe {
        if (*pool).control.token.load(Relaxed) == session_info.token {
            return Some(&*pool);
        }
        sys::unmap(pool as u64, size_of::<Pool>());
    }
    None
}

/// A program that runs as another user than the recorder proves with the token that it belongs to the recording.
fn ask_for_admission(session_info: &SessionInfo) -> Option<libc::shmid_ds> {
    let request = [session_info.token, Message::ADMIT_USER, sys::effective_uid().into()];
    for _ in 0..500 {
        sys::send_datagram(&session_info.socket_name(), &request).then_some(())?;
        sys::sleep_us(2000);
        match sys::segment_status(session_info.segment) {
            Err(libc::EACCES) => {}
            other => return other.ok(),
        }
    }
    None
}
