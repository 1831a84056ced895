//! A file of digests, whose layout is in `docs/services.md`. Only its header is read until a column is asked for.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use memtrace_format::varint::take_bytes;
use prost::Message;

use super::columns::{Column, Merge};
use super::digest::{Digest, InstanceInfo, Total};
use crate::error::{Error, Result};

pub const MAGIC: [u8; 8] = *b"\x89MTBLK1\n";

/// Where a column's two frames are, counted from the end of the header.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Section {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    /// The length of the frame with each digest's rows.
    #[prost(uint64, tag = "2")]
    pub rows_length: u64,
    /// The length of the frame with their sum, or 0 if there is none.
    #[prost(uint64, tag = "3")]
    pub sum_length: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Header {
    #[prost(message, repeated, tag = "1")]
    pub instances: Vec<InstanceInfo>,
    #[prost(message, repeated, tag = "2")]
    pub columns: Vec<Column>,
    /// By column.
    #[prost(message, repeated, tag = "3")]
    pub sections: Vec<Section>,
    #[prost(message, repeated, tag = "4")]
    pub digests: Vec<Digest>,
}

pub struct Block {
    pub(super) header: Header,
    path: PathBuf,
    data_offset: u64,
}

pub fn damaged<Cause>(_: Cause) -> Error {
    Error::Io(std::io::Error::other("a stored part of the service is damaged; restore the data from a backup"))
}

/// Each frame has a checksum.
pub fn compress(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(3)?;
    compressor.include_checksum(true)?;
    Ok(compressor.compress(bytes)?)
}

/// A column's rows, by digest.
pub struct ColumnRows {
    bytes: Vec<u8>,
    ranges: Vec<std::ops::Range<usize>>,
}

impl ColumnRows {
    /// Empty if the block lacks the column.
    pub fn of(&self, digest: usize) -> &[u8] {
        self.ranges.get(digest).map_or(&[], |range| &self.bytes[range.clone()])
    }
}

impl Block {
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        let (mut magic, mut length) = ([0; 8], [0; 8]);
        file.read_exact(&mut magic).and_then(|()| file.read_exact(&mut length)).map_err(damaged)?;
        let length = u64::from_le_bytes(length);
        let plain = zstd::decode_all(file.take(length)).ok().filter(|_| magic == MAGIC).ok_or_else(|| damaged(()))?;
        let header = Header::decode(&plain[..]).map_err(damaged)?;
        Ok(Self { header, path: path.into(), data_offset: 16 + length })
    }

    pub(super) fn column_index(&self, name: &str) -> Option<usize> {
        self.header.columns.iter().position(|column| column.name == name)
    }

    /// `None` if the digest has not measured the column.
    pub(super) fn total<'a>(&self, digest: &'a Digest, name: &str) -> Option<&'a Total> {
        digest.totals.iter().find(|total| self.header.columns[total.column as usize].name == name)
    }

    /// Whether the digest is of pushed profiles without a duration, whose length is therefore only assumed.
    pub(super) fn is_pushed_level(&self, digest: &Digest) -> bool {
        let is_level = |total: &Total| self.header.columns[total.column as usize].merge() == Merge::Area;
        digest.segments == 0 && digest.totals.iter().all(is_level)
    }

    fn frame(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        let mut stored = vec![0; length as usize];
        File::open(&self.path)?.read_exact_at(&mut stored, self.data_offset + offset)?;
        zstd::decode_all(&stored[..]).map_err(damaged)
    }

    pub(super) fn rows(&self, name: &str) -> Result<ColumnRows> {
        let section = self.column_index(name).map(|index| self.header.sections[index]);
        let bytes = section.map_or(Ok(Vec::new()), |section| self.frame(section.offset, section.rows_length))?;
        let mut ranges = Vec::new();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let length = take_bytes(&mut rest).map_err(damaged)?.len();
            let end = bytes.len() - rest.len();
            ranges.push(end - length..end);
        }
        Ok(ColumnRows { bytes, ranges })
    }

    /// The sum of all digests' rows, if that is stored.
    pub(super) fn summed_rows(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let section = self.column_index(name).map(|index| self.header.sections[index]);
        let section = section.filter(|section| section.sum_length > 0);
        section.map(|section| self.frame(section.offset + section.rows_length, section.sum_length)).transpose()
    }
}
