//! The way to the recorder: the preload library's function if it is there, or else datagrams. The layout is in
//! "Reports from the program" in `docs/format.md`. Nothing here may allocate.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

const HELLO: u64 = 5;
const HEADER_WORDS: usize = 6;
const MAX_FRAMES: usize = 256;
const AT_BASE: u64 = 7;
const AT_ENTRY: u64 = 9;
const SYS_GETTID: i64 = 186;

unsafe extern "C" {
    fn getenv(name: *const c_char) -> *const c_char;
    fn dlsym(handle: *mut c_void, name: *const c_char) -> Option<extern "C" fn(u64, u64, u64)>;
    fn readlink(path: *const c_char, buffer: *mut u8, length: usize) -> isize;
    fn syscall(number: i64, ...) -> i64;
    fn __errno_location() -> *mut c_int;
    safe fn getauxval(key: u64) -> u64;
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, &mut Datagram) -> c_int, state: &mut Datagram) -> c_int;
    safe fn _Unwind_FindEnclosingFunction(address: *const ()) -> u64;
    fn _Unwind_GetIP(context: *mut c_void) -> u64;
}

enum Route {
    Preload(extern "C" fn(u64, u64, u64)),
    Socket { address: SocketAddr, token: u64 },
}

static IS_OFF: AtomicBool = AtomicBool::new(false);
static ROUTE: OnceLock<Option<Route>> = OnceLock::new();
static GREETED_PID: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static IS_REPORTING: Cell<bool> = const { Cell::new(false) };
}

#[inline(always)]
pub fn report(message: u64, block: *mut u8, size: usize) {
    if !IS_OFF.load(Ordering::Relaxed) {
        deliver(message, block as u64, size as u64);
    }
}

#[cold]
fn deliver(message: u64, block: u64, size: u64) {
    if IS_REPORTING.replace(true) {
        return;
    }
    match ROUTE.get_or_init(find_route) {
        None => IS_OFF.store(true, Ordering::Relaxed),
        Some(Route::Preload(function)) => function(message, block, size),
        // SAFETY: errno is this thread's. It is restored, since the caller may be about to read it.
        Some(Route::Socket { address, token }) => unsafe {
            let errno = *__errno_location();
            send(address, *token, [message, block, size]);
            *__errno_location() = errno;
        },
    }
    IS_REPORTING.set(false);
}

fn find_route() -> Option<Route> {
    // SAFETY: both take and return C strings or null. A static program has no loader to ask.
    let (session_info, preloaded) = unsafe {
        let session_info = CStr::from_ptr(getenv(c"MEMTRACE_RECORDING".as_ptr()).as_ref()?).to_str().ok()?;
        (session_info, (getauxval(AT_BASE) != 0).then(|| dlsym(std::ptr::null_mut(), c"memtrace_report_v1".as_ptr())))
    };
    preloaded.flatten().map(Route::Preload).or_else(|| {
        let mut name = *b"memtrace-0000000000000000";
        name[9..].copy_from_slice(session_info.get(..16)?.as_bytes());
        let token = u64::from_str_radix(session_info.get(17..33)?, 16).ok()?;
        Some(Route::Socket { address: SocketAddr::from_abstract_name(name).ok()?, token })
    })
}

#[repr(C)]
struct Datagram {
    words: [[u8; 8]; HEADER_WORDS + MAX_FRAMES],
    length: usize,
}

extern "C" fn add_frame(context: *mut c_void, datagram: &mut Datagram) -> c_int {
    const STOP: c_int = 5;
    let Some(word) = datagram.words.get_mut(datagram.length) else { return STOP };
    // SAFETY: the unwinder passes its context.
    *word = unsafe { _Unwind_GetIP(context) }.to_ne_bytes();
    datagram.length += 1;
    0
}

fn send(address: &SocketAddr, token: u64, [message, block, size]: [u64; 3]) {
    // SAFETY: gettid has no arguments.
    let (pid, tid) = (std::process::id(), unsafe { syscall(SYS_GETTID) } as u64);
    let mut datagram = Datagram { words: [[0; 8]; _], length: HEADER_WORDS };
    // No descriptor is kept, since the program may close or reuse it.
    let post = |datagram: &mut Datagram, [message, a, b]: [u64; 3], bytes: usize| {
        datagram.words[..HEADER_WORDS].copy_from_slice(&[token, message, pid.into(), tid, a, b].map(u64::to_ne_bytes));
        let attempt = || UnixDatagram::unbound()?.send_to_addr(&datagram.words.as_flattened()[..bytes], address);
        let mut outcomes = std::iter::repeat_with(attempt).map(|result| result.err().map(|error| error.kind()));
        if outcomes.find(|&error| error != Some(ErrorKind::Interrupted)) == Some(Some(ErrorKind::ConnectionRefused)) {
            IS_OFF.store(true, Ordering::Relaxed);
        }
    };
    let greeted_pid = GREETED_PID.load(Ordering::Acquire);
    if greeted_pid != pid {
        let path = datagram.words[HEADER_WORDS..].as_flattened_mut();
        // SAFETY: it writes within `path`.
        let length = unsafe { readlink(c"/proc/self/exe".as_ptr(), path.as_mut_ptr(), path.len()) }.max(0) as usize;
        post(&mut datagram, [HELLO, getauxval(AT_ENTRY), greeted_pid.into()], HEADER_WORDS * 8 + length);
        GREETED_PID.store(pid, Ordering::Release);
    }
    // Before constructors and after destructors, a static program's unwinder knows no code, and would abort.
    let can_unwind = || _Unwind_FindEnclosingFunction((send as *const ()).wrapping_byte_add(1)) != 0;
    if matches!(message, crate::ALLOC | crate::RESIZE_END) && can_unwind() {
        // SAFETY: `add_frame` takes a `Datagram`.
        unsafe { _Unwind_Backtrace(add_frame, &mut datagram) };
    }
    let bytes = datagram.length * 8;
    post(&mut datagram, [message, block, size], bytes);
}
