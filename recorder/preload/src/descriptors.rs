//! The pool and the library as descriptors, on their way across an exec in a sandbox.

use core::ffi::CStr;

use memtrace_shm::DESCRIPTORS_VARIABLE;

use crate::sys;
use crate::text::{self, Buffer};

/// The loader would take a later `dlopen` of the same path for this library, so the path is one that nobody else writes.
const PATH_PREFIX: &[u8] = b"/proc/self/fd/././";

pub struct Descriptors {
    pub pool: u32,
    library: u32,
}

impl Descriptors {
    /// `request` has the recorder send them through the socket that it is given.
    pub fn receive(request: impl FnOnce(u64) -> Option<()>) -> Option<Self> {
        let sockets = sys::socket_pair()?;
        let received = request(sockets[0].into()).and_then(|()| sys::receive_two_descriptors(sockets[1]));
        sockets.into_iter().for_each(sys::close);
        received.map(|[pool, library]| Self { pool, library })
    }

    /// Those that an environment names. It may have been inherited without them.
    pub fn named_in<'a>(entries: impl Iterator<Item = &'a CStr>) -> Option<Self> {
        let value = core::str::from_utf8(text::last_value(entries, DESCRIPTORS_VARIABLE)?).ok()?;
        let (pool, library) = value.split_once(':')?;
        Some(Self { pool: pool.parse().ok()?, library: library.parse().ok()? })
    }

    /// Their entry in an environment.
    pub fn entry(&self) -> Buffer<48> {
        let mut entry = Buffer::new();
        let [pool, library] = [self.pool, self.library].map(text::decimal);
        entry.set([DESCRIPTORS_VARIABLE.as_bytes(), b"=", pool.as_bytes(), b":", library.as_bytes()]);
        entry
    }

    pub fn library_path(&self) -> Buffer<32> {
        let mut path = Buffer::new();
        path.set([PATH_PREFIX, text::decimal(self.library).as_bytes()]);
        path
    }

    /// Whether it names the library by an inherited descriptor. The program has closed that, so it cannot be passed on.
    pub fn is_library_path(path: &CStr) -> bool {
        path.to_bytes().starts_with(PATH_PREFIX)
    }

    pub fn close(self) {
        [self.pool, self.library].into_iter().for_each(sys::close);
    }
}
