//! The bytes of the checkpoints: all totals, and all live blocks.
//!
//! The totals take two rows at one position, since a timeline reads the live bytes of many checkpoints, and nothing else.

use memtrace_format::Malformed;
use memtrace_format::varint::{put, take, take_u32, unzigzag, zigzag};

use crate::profile::{HeapCounts, LiveBlock, SeriesSum, SiteId, Totals};

/// The values of the `kind` column.
pub const LIVE_BYTES: &str = "live_bytes";
pub const OTHER_TOTALS: &str = "other_totals";
pub const LIVE_BLOCKS: &str = "live_blocks";

fn put_signed(bytes: &mut Vec<u8>, values: &[i64]) {
    for &value in values {
        put(bytes, zigzag(value));
    }
}

#[inline(always)]
fn take_signed(bytes: &mut &[u8]) -> Result<i64, Malformed> {
    take(bytes).map(unzigzag)
}

pub fn encode_live_bytes(totals: &Totals) -> Vec<u8> {
    let mut bytes = Vec::new();
    for counts in &totals.heap {
        put_signed(&mut bytes, &[counts.live]);
    }
    bytes
}

/// The heap's other counts, and then each series after its length.
pub fn encode_other_totals(totals: &Totals) -> Vec<u8> {
    let mut bytes = Vec::new();
    for counts in &totals.heap {
        // The two are equal until a process ends, so their difference compresses to nothing.
        let released = counts.leaked.wrapping_sub(counts.live);
        put_signed(&mut bytes, &[counts.allocations, counts.allocated, counts.temporary, released]);
    }
    for column in &totals.series {
        put_signed(&mut bytes, &[column.len() as i64]);
        for sum in column {
            put_signed(&mut bytes, &[sum.amount, sum.entries]);
        }
    }
    bytes
}

pub fn decode_live_bytes(mut bytes: &[u8]) -> Result<Vec<i64>, Malformed> {
    let mut live = Vec::with_capacity(bytes.len());
    while !bytes.is_empty() {
        live.push(take_signed(&mut bytes)?);
    }
    Ok(live)
}

/// `bytes` are the other totals.
pub fn decode_totals(live_bytes: Vec<i64>, mut bytes: &[u8]) -> Result<Totals, Malformed> {
    let bytes = &mut bytes;
    let mut totals = Totals::default();
    for live in live_bytes {
        let allocations = take_signed(bytes)?;
        let allocated = take_signed(bytes)?;
        let temporary = take_signed(bytes)?;
        let leaked = live.wrapping_add(take_signed(bytes)?);
        totals.heap.push(HeapCounts { allocations, allocated, temporary, live, leaked });
    }
    while !bytes.is_empty() {
        let length = take_signed(bytes)?;
        let column = (0..length).map(|_| Ok(SeriesSum { amount: take_signed(bytes)?, entries: take_signed(bytes)? }));
        totals.series.push(column.collect::<Result<_, _>>()?);
    }
    Ok(totals)
}

pub fn encode_live_block(bytes: &mut Vec<u8>, block: LiveBlock) {
    put(bytes, block.site.0.into());
    put(bytes, block.size);
    put(bytes, block.birth_tick);
}

pub fn decode_live_blocks(mut bytes: &[u8], mut visit: impl FnMut(LiveBlock)) -> Result<(), Malformed> {
    let bytes = &mut bytes;
    while !bytes.is_empty() {
        visit(LiveBlock { site: SiteId(take_u32(bytes)?), size: take(bytes)?, birth_tick: take(bytes)? });
    }
    Ok(())
}
