//! Keeps the lists of snapshots in a temporary file, until names are known and they can be analysed one by one.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use memtrace_format::varint::{put, take, take_u32};
use memtrace_format::{Area, SnapshotList, for_each_pair};
use rustc_hash::FxHashMap;
use tempfile::SpooledTempFile;

use crate::error::Result;
use crate::profile::{LocationId, ProcessId, SiteId};

const MAX_BYTES_IN_MEMORY: usize = 16 << 20;
const BLOCKS_PER_PART: usize = 1 << 16;

/// A block that the trace has as live.
#[derive(Clone, Copy)]
pub struct RecordedBlock {
    pub address: u64,
    pub size: u64,
    pub site: SiteId,
}

pub struct RawArea {
    /// Its module has the builder's id.
    pub area: Area,
    /// For a stack's frame, the code that it belongs to.
    pub location: Option<LocationId>,
}

#[derive(Default)]
pub struct RawSnapshot {
    pub process: ProcessId,
    pub time_ns: u64,
    pub is_mid_run: bool,
    pub pause_ns: Option<u64>,
    pub free_bytes: Option<u64>,
    /// The site for the blocks that only the snapshot knows, if those count.
    pub unrecorded_site: Option<SiteId>,
    pub areas: Vec<RawArea>,
    /// The names of Python's types, by address.
    pub python_types: BTreeMap<u64, String>,
    /// Where its parts are in the file. Those without a list are the recorded blocks.
    parts: Vec<(Option<SnapshotList>, Range<u64>)>,
}

pub struct ListFile {
    file: SpooledTempFile,
    length: u64,
    error: Option<io::Error>,
}

impl Default for ListFile {
    fn default() -> Self {
        Self { file: SpooledTempFile::new(MAX_BYTES_IN_MEMORY), length: 0, error: None }
    }
}

impl ListFile {
    /// An error comes up when the file is read.
    fn append(&mut self, bytes: &[u8]) -> Range<u64> {
        if self.error.is_none() {
            self.error = self.file.write_all(bytes).err();
        }
        self.length += bytes.len() as u64;
        self.length - bytes.len() as u64..self.length
    }

    fn for_each_part(
        &mut self,
        snapshot: &RawSnapshot,
        list: Option<SnapshotList>,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)?;
        let mut bytes = Vec::new();
        for (_, range) in snapshot.parts.iter().filter(|(found, _)| *found == list) {
            bytes.resize((range.end - range.start) as usize, 0);
            self.file.seek(SeekFrom::Start(range.start))?;
            self.file.read_exact(&mut bytes)?;
            visit(&bytes)?;
        }
        Ok(())
    }

    pub fn for_each_pair(
        &mut self,
        snapshot: &RawSnapshot,
        list: SnapshotList,
        mut visit: impl FnMut(u64, u64),
    ) -> Result<()> {
        self.for_each_part(snapshot, Some(list), |bytes| Ok(for_each_pair(bytes, &mut visit)?))
    }

    /// In order of address.
    pub fn for_each_recorded_block(
        &mut self,
        snapshot: &RawSnapshot,
        mut visit: impl FnMut(RecordedBlock),
    ) -> Result<()> {
        self.for_each_part(snapshot, None, |mut bytes| {
            let mut address = 0;
            while !bytes.is_empty() {
                address += take(&mut bytes)?;
                visit(RecordedBlock { address, size: take(&mut bytes)?, site: SiteId(take_u32(&mut bytes)?) });
            }
            Ok(())
        })
    }
}

#[derive(Default)]
pub struct RawSnapshots {
    pub lists: ListFile,
    /// The whole ones, in the order of their ends.
    pub finished: Vec<RawSnapshot>,
    /// One that was given up stays here until its process has another.
    open: FxHashMap<ProcessId, RawSnapshot>,
}

/// A method that returns `None` was given a process without an open snapshot, or pairs that cannot be read.
impl RawSnapshots {
    pub fn begin(
        &mut self,
        process: ProcessId,
        time_ns: u64,
        is_mid_run: bool,
        unrecorded_site: Option<SiteId>,
        mut blocks: Vec<RecordedBlock>,
    ) {
        let mut snapshot = RawSnapshot { process, time_ns, is_mid_run, unrecorded_site, ..RawSnapshot::default() };
        // Of two at one address, the outer one comes first.
        blocks.sort_unstable_by_key(|block| (block.address, !block.size));
        for part in blocks.chunks(BLOCKS_PER_PART) {
            let (mut bytes, mut previous) = (Vec::new(), 0);
            for block in part {
                for number in [block.address - previous, block.size, block.site.0.into()] {
                    put(&mut bytes, number);
                }
                previous = block.address;
            }
            snapshot.parts.push((None, self.lists.append(&bytes)));
        }
        self.open.insert(process, snapshot);
    }

    pub fn add_part(&mut self, process: ProcessId, list: SnapshotList, pairs: &[u8]) -> Option<()> {
        for_each_pair(pairs, |_, _| {}).ok()?;
        self.open.get_mut(&process)?.parts.push((Some(list), self.lists.append(pairs)));
        Some(())
    }

    /// Areas must come in order of address.
    pub fn add_area(&mut self, process: ProcessId, new: RawArea) -> Option<()> {
        let areas = &mut self.open.get_mut(&process)?.areas;
        let is_in_order = areas.last().is_none_or(|last| last.area.range.end <= new.area.range.start);
        (is_in_order && !new.area.range.is_empty()).then(|| areas.push(new))
    }

    pub fn add_python_type(&mut self, process: ProcessId, address: u64, name: String) -> Option<()> {
        self.open.get_mut(&process)?.python_types.insert(address, name);
        Some(())
    }

    pub fn end(&mut self, process: ProcessId, pause_ns: Option<u64>, free_bytes: Option<u64>) -> Option<()> {
        let snapshot = self.open.remove(&process)?;
        self.finished.push(RawSnapshot { pause_ns, free_bytes, ..snapshot });
        Some(())
    }
}
