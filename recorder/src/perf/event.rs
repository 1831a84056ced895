//! One open perf event, and the system calls on it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use perf_event_open_sys::{bindings as sys, ioctls, perf_event_open};
use rustix::io::Errno;

use super::attribute::Attribute;

/// In place of a thread's id, this means the calling thread.
pub const CALLING_THREAD: u32 = 0;

pub struct Event(File);

impl Event {
    /// The event counts while thread `tid` runs on `cpu`, or on any CPU if none is given.
    pub fn open(attribute: Attribute, tid: u32, cpu: Option<u32>) -> io::Result<Self> {
        // Linux can count an event's lost records since 6.0, and refuses the request before that.
        match Self::open_with_read_format(attribute, sys::PERF_FORMAT_LOST, tid, cpu) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => {
                Self::open_with_read_format(attribute, 0, tid, cpu)
            }
            result => result,
        }
    }

    fn open_with_read_format(mut attribute: Attribute, format: u32, tid: u32, cpu: Option<u32>) -> io::Result<Self> {
        attribute.read_format = format.into();
        attribute.size = size_of::<Attribute>() as u32;
        let cpu = cpu.map_or(-1, |cpu| cpu as i32);
        let no_group = -1;
        // SAFETY: the attribute states its own size, so the kernel stays within it.
        let result =
            unsafe { perf_event_open(&mut attribute, tid as i32, cpu, no_group, sys::PERF_FLAG_FD_CLOEXEC.into()) };
        let descriptor = check(result)?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { File::from_raw_fd(descriptor) }))
    }

    /// Makes it write to the buffer that was mapped from `owner`.
    pub fn set_output(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: the call takes two open descriptors, and no memory.
        check(unsafe { ioctls::SET_OUTPUT(self.as_raw_fd(), owner.as_raw_fd()) }).map(drop)
    }

    /// Also enables the copies that other threads have inherited.
    pub fn enable(&self) {
        // SAFETY: the call takes an open descriptor and flags, and no memory.
        unsafe { ioctls::ENABLE(self.as_raw_fd(), 0) };
    }

    /// Also disables the copies that other threads have inherited.
    pub fn disable(&self) {
        // SAFETY: the call takes an open descriptor and flags, and no memory.
        unsafe { ioctls::DISABLE(self.as_raw_fd(), 0) };
    }

    /// How many records found no room, with those of inherited copies. It is 0 on a kernel that does not count them.
    pub fn lost_records(&self) -> u64 {
        // The event's own count comes first.
        let mut words = [[0; 8]; 2];
        (&self.0).read(words.as_flattened_mut()).map_or(0, |_| u64::from_ne_bytes(words[1]))
    }
}

impl AsRawFd for Event {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
