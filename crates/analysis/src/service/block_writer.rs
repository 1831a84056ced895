//! Writes a block, one column at a time.

use std::path::Path;

use indexmap::IndexMap;
use memtrace_format::varint::put_bytes;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::block::{Header, MAGIC, Section, compress, damaged};
use super::columns::Column;
use super::digest::{Digest, InstanceInfo, Total};
use super::rows;
use crate::error::Result;

/// With fewer digests, reading them all is as quick as reading their sum.
const MIN_DIGESTS_FOR_SUM: usize = 4;

#[derive(Default)]
pub struct BlockWriter {
    header: Header,
    instances: IndexMap<String, InstanceInfo>,
    data: Vec<u8>,
}

/// What the catalogue keeps of a block.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WrittenBlock {
    pub digests: u64,
    pub size_bytes: u64,
}

/// One digest's part of a column.
pub struct Cell {
    pub total: Total,
    pub rows: Vec<u8>,
}

impl BlockWriter {
    /// Returns the digest's index. Its totals come with the columns.
    pub(super) fn add_digest(&mut self, instance: &InstanceInfo, digest: Digest) -> usize {
        let entry = self.instances.entry(instance.id.clone());
        let index = entry.index() as u32;
        entry.and_modify(|known| known.update(instance)).or_insert_with(|| instance.clone());
        self.header.digests.push(Digest { instance: index, totals: Vec::new(), ..digest });
        self.header.digests.len() - 1
    }

    pub(super) fn absorb(&mut self, index: usize, instance: &InstanceInfo, digest: &Digest) {
        self.instances[self.header.digests[index].instance as usize].update(instance);
        self.header.digests[index].absorb(digest);
    }

    /// Call this only after all digests have been added. `cells` are by digest.
    pub(super) fn add_column(&mut self, column: Column, cells: &[Option<Cell>]) -> Result<()> {
        let mut plain = Vec::new();
        for (digest, cell) in self.header.digests.iter_mut().zip(cells) {
            put_bytes(&mut plain, cell.as_ref().map_or(&[], |cell| &cell.rows));
            let index = self.header.columns.len() as u32;
            digest.totals.extend(cell.as_ref().map(|cell| Total { column: index, ..cell.total }));
        }
        let by_digest = compress(&plain)?;
        let mut sum = Vec::new();
        if cells.len() >= MIN_DIGESTS_FOR_SUM && !column.is_from_snapshots() {
            sum = compress(&rows::sum(cells.iter().flatten().map(|cell| &cell.rows[..])).map_err(damaged)?)?;
        }
        let (offset, rows_length, sum_length) = (self.data.len() as u64, by_digest.len() as u64, sum.len() as u64);
        self.header.sections.push(Section { offset, rows_length, sum_length });
        self.header.columns.push(column);
        self.data.extend(by_digest.into_iter().chain(sum));
        Ok(())
    }

    pub fn write(mut self, path: &Path) -> Result<WrittenBlock> {
        self.header.instances = self.instances.into_values().collect();
        let header = compress(&self.header.encode_to_vec())?;
        let content = [&MAGIC[..], &(header.len() as u64).to_le_bytes(), &header, &self.data].concat();
        std::fs::write(path, &content)?;
        Ok(WrittenBlock { digests: self.header.digests.len() as u64, size_bytes: content.len() as u64 })
    }
}
