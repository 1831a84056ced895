//! The memory of a process or of its copy, read through `/proc`.
//!
//! `process_vm_readv` would give the copy a page of its own for each that it reads, and so double the memory.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use memtrace_snapshot::{Error, Memory, Region};
use rangemap::RangeMap;

use crate::procfs::{self, MappingUse};

/// A larger shared mapping is a cache or a file, and is not searched for pointers.
const MAX_SHARED_BYTES: u64 = 64 << 20;
/// Asking which pages of a larger range were touched takes seconds. Sanitizers reserve terabytes.
const MAX_UNTOUCHED_BYTES: u64 = 1 << 38;

struct ProcessFiles {
    memory: File,
    pagemap: File,
}

impl ProcessFiles {
    fn open(tid: u32) -> std::io::Result<Self> {
        Ok(Self {
            memory: File::open(format!("/proc/{tid}/mem"))?,
            pagemap: File::open(format!("/proc/{tid}/pagemap"))?,
        })
    }
}

pub struct LiveMemory {
    frozen: ProcessFiles,
    original: ProcessFiles,
    /// For each mapping: its start, which keeps neighbours apart, and whether it is read from the original.
    mappings: RangeMap<u64, (u64, bool)>,
}

impl LiveMemory {
    /// `frozen` is the copy, or the same as `original`. What a copy does not get is read from the original.
    pub fn open(frozen: u32, original: u32) -> Result<(Self, Vec<Region>)> {
        let mut uses = procfs::mapping_uses(frozen)?;
        let mut mappings = RangeMap::new();
        if frozen != original {
            uses.retain(|found| found.is_copied);
            let copied: rangemap::RangeSet<_> = uses.iter().map(|found| found.mapping.range.clone()).collect();
            let others = procfs::mapping_uses(original)?;
            ensure!(!others.is_empty(), "it has ended");
            uses.extend(others.into_iter().filter(|found| !found.is_copied && !copied.overlaps(&found.mapping.range)));
            uses.sort_by_key(|found| found.mapping.range.start);
        }
        let mut regions = Vec::new();
        let mut untouched_bytes = 0;
        for MappingUse { mapping, is_copied, is_shared, written_bytes } in uses {
            let has_data = written_bytes > 0 && (!is_shared || written_bytes <= MAX_SHARED_BYTES);
            if has_data {
                untouched_bytes += (mapping.range.end - mapping.range.start).saturating_sub(written_bytes);
            }
            mappings.insert(mapping.range.clone(), (mapping.range.start, !is_copied));
            let procfs::Mapping { range, path, offset: file_offset, is_accessible, is_writable, .. } = mapping;
            regions.push(Region { range, path, file_offset, is_accessible, is_writable, has_data });
        }
        ensure!(
            untouched_bytes <= MAX_UNTOUCHED_BYTES,
            "it has reserved too much address space to search, as sanitizers do"
        );
        Ok((Self { frozen: ProcessFiles::open(frozen)?, original: ProcessFiles::open(original)?, mappings }, regions))
    }
}

impl Memory for LiveMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let Some((range, &(_, is_original))) = self.mappings.get_key_value(&address) else { return 0 };
        if !is_original {
            let length = buffer.len().min((range.end - address) as usize);
            return self.frozen.memory.read_at(&mut buffer[..length], address).unwrap_or(0);
        }
        // Reading ahead in shared memory would fill it. The program runs on, and may have unmapped the page.
        let length = buffer.len().min(rustix::param::page_size());
        if self.original.memory.read_exact_at(&mut buffer[..length], address).is_err() {
            buffer[..length].fill(0);
        }
        length
    }

    fn touched(&self, range: Range<u64>) -> memtrace_snapshot::Result<Vec<Range<u64>>> {
        let mut touched = Vec::new();
        for (mapping, &(_, is_original)) in self.mappings.overlapping(&range) {
            let files = if is_original { &self.original } else { &self.frozen };
            let part = range.start.max(mapping.start)..range.end.min(mapping.end);
            procfs::add_touched_pages(&files.pagemap, part, &mut touched)
                .map_err(|_| Error::Unreadable(range.start))?;
        }
        Ok(touched)
    }
}
