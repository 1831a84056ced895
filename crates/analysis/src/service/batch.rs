//! Turns newly arrived segments into blocks, and into the next part of their dictionary.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::block_writer::{BlockWriter, Cell};
use super::columns::{self, Column};
use super::dictionary::Dictionary;
use super::digest::{Digest, Gauge, InstanceInfo, KillInfo};
use super::interner::{Interner, SegmentCode};
use super::rows;
use super::segment::{Figures, Segment};
use super::tiers::HOUR_US;
use super::upload::{PushedAs, instance_of, pushed_columns, recorded_columns, span_of};
use crate::build::{Builder, BuiltProfile};
use crate::error::Result;
use crate::import::{self, Input};
use crate::symbolize::{self, SymbolSource};
use crate::{findings, holders};

/// What the catalogue keeps of a segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SegmentReceipt {
    pub instance: InstanceInfo,
    /// `None` for a pushed profile.
    pub number: Option<u64>,
    pub start_us: i64,
    pub end_us: i64,
    pub live_bytes: Option<u64>,
    pub resident_bytes: Option<u64>,
    pub is_last: bool,
    pub is_killed: bool,
    pub kills: Vec<KillInfo>,
}

struct Entry {
    instance: InstanceInfo,
    digest: Digest,
    cells: Vec<(Column, Cell)>,
}

pub struct Batch {
    interner: Interner,
    /// By the hour that has their middle.
    entries: BTreeMap<i64, Vec<Entry>>,
}

impl Batch {
    pub fn new(dictionary: Dictionary) -> Self {
        Self { interner: Interner::new(dictionary), entries: BTreeMap::new() }
    }

    /// Returns `None`, and adds nothing, for a segment that `is_repeat` knows by its instance and number.
    pub fn add(
        &mut self,
        input: Input,
        pushed: &PushedAs,
        files: &mut dyn SymbolSource,
        is_repeat: impl FnOnce(&str, u64) -> bool,
    ) -> Result<Option<SegmentReceipt>> {
        let mut builder = Builder::new(None);
        import::read(input, &mut builder, files)?;
        let BuiltProfile { mut profile, mut tables, finding_inputs: inputs, snapshots, origin, .. } =
            builder.finish()?;
        let span = span_of(&profile, &origin, pushed)?;
        let is_address: Vec<_> = tables.locations.iter().map(|location| location.frames.is_empty()).collect();
        let embedded_symbols = tables.embedded_symbols.clone();
        // Holders are named after the functions that allocate them, so a segment with a snapshot needs its names at once.
        let has_snapshots = !snapshots.finished.is_empty();
        if has_snapshots {
            symbolize::name_locations(&mut tables, files, &mut Default::default());
        }
        profile.code = tables.finish();
        if has_snapshots {
            findings::add_to(&mut profile, &inputs, |profile| holders::add_to(profile, snapshots, files))?;
        }
        let instance = instance_of(&profile, &origin, pushed, span)?;
        let number = origin.segment.as_ref().map(|header| header.number);
        if number.is_some_and(|number| is_repeat(&instance.id, number)) {
            return Ok(None);
        }

        let code = SegmentCode { code: &profile.code, is_address: &is_address, embedded_symbols: &embedded_symbols };
        let stacks = self.interner.add_stacks(&code);
        let is_last = number.is_some() && !origin.continues;
        let segment = Segment { profile: &profile, inputs: &inputs, span, stacks: &stacks, is_last };
        let mut digest = segment.digest();
        let mut all = if number.is_some() { recorded_columns(&segment) } else { pushed_columns(&segment)? };
        all.extend(segment.snapshot_columns(&mut self.interner));
        digest.heap = all.iter().find(|figures| figures.column.name == columns::LIVE).map(|live| {
            let area = live.total.value as f64;
            Gauge {
                area,
                peak: profile
                    .summary
                    .heap
                    .as_ref()
                    .map_or((area / digest.seconds()).round() as u64, |heap| heap.peak_bytes),
            }
        });
        match number {
            Some(number) => (digest.first_segment, digest.last_segment, digest.segments) = (number, number, 1),
            None => digest.kind = all.iter().map(|figures| figures.column.name.as_str()).collect::<Vec<_>>().join(" "),
        }

        let receipt = SegmentReceipt {
            instance: instance.clone(),
            number,
            start_us: span.start_us,
            end_us: span.end_us,
            live_bytes: digest.mean_of(digest.heap),
            resident_bytes: digest.mean_of(digest.resident),
            is_last,
            is_killed: digest.is_killed,
            kills: digest.kills.clone(),
        };
        let cell = |Figures { column, total, rows }| (column, Cell { total, rows: rows::encode(rows) });
        let entry = Entry { instance, digest, cells: all.into_iter().map(cell).collect() };
        self.entries.entry(span.middle_us() / HOUR_US * HOUR_US).or_default().push(entry);
        Ok(Some(receipt))
    }

    /// Names the new addresses. With `tries_again`, it also looks for better names for the old ones. Returns the ids of
    /// the modules that had no lines for them.
    pub fn name_addresses(&mut self, files: &mut dyn SymbolSource, tries_again: bool) -> Vec<String> {
        if tries_again {
            self.interner.ask_for_better_names();
        }
        self.interner.name_addresses(files, tries_again)
    }

    pub fn stack_count(&self) -> usize {
        self.interner.dictionary.stack_count()
    }

    /// What has been added to the dictionary, or with `is_whole` all of it. `None` if that is nothing.
    pub fn dictionary_part(&self, is_whole: bool) -> Result<Option<Vec<u8>>> {
        let Interner { dictionary, changes, .. } = &self.interner;
        dictionary.encode_part(is_whole.then(|| dictionary.everything()).as_ref().unwrap_or(changes))
    }

    /// One for each hour, with its start.
    pub fn into_blocks(self) -> Result<Vec<(i64, BlockWriter)>> {
        self.entries.into_iter().map(|(hour_us, entries)| Ok((hour_us, block_of(entries)?))).collect()
    }
}

fn block_of(entries: Vec<Entry>) -> Result<BlockWriter> {
    let mut writer = BlockWriter::default();
    let mut by_column = BTreeMap::<String, (Column, Vec<Option<Cell>>)>::new();
    let count = entries.len();
    for Entry { instance, digest, cells } in entries {
        let index = writer.add_digest(&instance, digest);
        for (column, cell) in cells {
            let empty = || (0..count).map(|_| None).collect();
            by_column.entry(column.name.clone()).or_insert_with(|| (column, empty())).1[index] = Some(cell);
        }
    }
    for (column, cells) in by_column.into_values() {
        writer.add_column(column, &cells)?;
    }
    Ok(writer)
}
