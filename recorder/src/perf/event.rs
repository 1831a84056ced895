//! One perf event.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

pub type Attribute = perf_event_attr;

/// A software event that ends each record in process, thread, time and event id, and needs no privilege.
pub fn attribute(config: u32) -> Attribute {
    let mut it = Attribute::default();
    (it.size, it.type_, it.config) = (size_of::<Attribute>() as u32, sys::PERF_TYPE_SOFTWARE, config.into());
    it.sample_type = (sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_ID).into();
    it.clockid = libc::CLOCK_MONOTONIC;
    it.set_use_clockid(1);
    it.set_sample_id_all(1);
    it.set_exclude_kernel(1);
    it.set_exclude_hv(1);
    it
}

pub struct Event(File);

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Event {
    /// `tid` 0 is the calling thread, and no `cpu` is any.
    pub fn open(attribute: Attribute, tid: u32, cpu: Option<u32>) -> io::Result<Self> {
        let open = |read_format: u32| {
            let mut attribute = attribute;
            attribute.read_format = read_format.into();
            let (cpu, flags) = (cpu.map_or(-1, |cpu| cpu as i32), sys::PERF_FLAG_FD_CLOEXEC.into());
            // SAFETY: the attribute states its own size, and the new descriptor is ours.
            unsafe {
                checked(perf_event_open(&mut attribute, tid as i32, cpu, -1, flags))
                    .map(|fd| Self(File::from_raw_fd(fd)))
            }
        };
        // Linux counts lost records since 6.0.
        open(sys::PERF_FORMAT_LOST)
            .or_else(|error| if error.raw_os_error() == Some(libc::EINVAL) { open(0) } else { Err(error) })
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Makes it write to the buffer of `holder`.
    pub fn redirect(&self, holder: &Self) -> io::Result<()> {
        // SAFETY: it takes two descriptors.
        checked(unsafe { ioctls::SET_OUTPUT(self.descriptor(), holder.descriptor()) }).map(drop)
    }

    /// Also its children.
    pub fn set_enabled(&self, is_enabled: bool) {
        // SAFETY: they take a descriptor and flags.
        unsafe {
            if is_enabled { ioctls::ENABLE(self.descriptor(), 0) } else { ioctls::DISABLE(self.descriptor(), 0) }
        };
    }

    /// The records that found no room, also those of its children.
    pub fn lost(&self) -> u64 {
        let mut values = [0; 16];
        (&self.0).read(&mut values).map_or(0, |_| u64::from_ne_bytes(values.as_chunks().0[1]))
    }
}
