//! The ring in which the kernel leaves one CPU's records.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::event::Event;
use super::packets::PacketRing;

const PAGE: usize = 4096;
const HEADER_BYTES: usize = 8;

pub struct Buffer {
    pub holder: Event,
    control: *mut perf_event_mmap_page,
    size: usize,
    /// For a record that wraps around.
    joined: Vec<u8>,
    packets: Option<memmap2::MmapRaw>,
}

impl Buffer {
    /// `size` is a power of two, and at least a page.
    pub fn map(holder: Event, size: usize) -> io::Result<Self> {
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping disturbs nothing.
        match unsafe { libc::mmap(std::ptr::null_mut(), PAGE + size, rights, libc::MAP_SHARED, holder.descriptor(), 0) }
        {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            address => Ok(Self { holder, control: address.cast(), size, joined: Vec::new(), packets: None }),
        }
    }

    /// Adds the area for a hardware trace. The CPU overwrites one that we cannot write, and else waits for us.
    pub fn map_packets(&mut self, size: usize, is_streaming: bool) -> io::Result<()> {
        let offset = (PAGE + self.size) as u64;
        // SAFETY: the kernel reads both fields only in the call that follows.
        unsafe { ((*self.control).aux_offset, (*self.control).aux_size) = (offset, size as u64) };
        let (mut options, descriptor) = (memmap2::MmapOptions::new(), self.holder.descriptor());
        options.offset(offset).len(size);
        self.packets =
            Some(if is_streaming { options.map_raw(descriptor) } else { options.map_raw_read_only(descriptor) }?);
        Ok(())
    }

    pub fn packets(&self) -> Option<PacketRing<'_>> {
        // SAFETY: as in `read`. The ring reads only the bytes that the CPU has left.
        self.packets.as_ref().map(|area| unsafe {
            PacketRing {
                bytes: std::slice::from_raw_parts(area.as_ptr(), area.len()),
                head: AtomicU64::from_ptr(&raw mut (*self.control).aux_head),
                tail: AtomicU64::from_ptr(&raw mut (*self.control).aux_tail),
            }
        })
    }

    /// Visits the type, flags and body of each new record. Returns the share of the buffer that they took.
    pub fn read(&mut self, mut visit: impl FnMut(u32, u16, &[u8])) -> f64 {
        // SAFETY: both fields are aligned words of the mapping, which the kernel accesses atomically.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*self.control).data_head),
                AtomicU64::from_ptr(&raw mut (*self.control).data_tail),
            )
        };
        let (start, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let (data, size) = (self.control.cast::<u8>().wrapping_add(PAGE), self.size);
        // SAFETY: the pieces lie between tail and head, which the kernel leaves alone.
        let piece =
            |at: usize, length: usize| unsafe { std::slice::from_raw_parts(data.add(at), length.min(size - at)) };

        let mut position = start;
        while position < end {
            let at = position as usize % size;
            let &[a, b, c, d, e, f, g, h] = piece(at, HEADER_BYTES) else { break };
            let length = usize::from(u16::from_ne_bytes([g, h])).max(HEADER_BYTES);
            let mut record = piece(at, length);
            if record.len() < length {
                self.joined.clear();
                self.joined.extend_from_slice(record);
                self.joined.extend_from_slice(piece(0, length - record.len()));
                record = &self.joined;
            }
            visit(u32::from_ne_bytes([a, b, c, d]), u16::from_ne_bytes([e, f]), &record[HEADER_BYTES..]);
            position += length as u64;
        }
        tail.store(end, Ordering::Release);
        (end - start) as f64 / size as f64
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.packets = None;
        // SAFETY: nothing refers to the mapping any more.
        unsafe { libc::munmap(self.control.cast(), PAGE + self.size) };
    }
}
