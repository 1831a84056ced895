//! The bytes of the two kinds of checkpoint.

use memtrace_format::Malformed;
use memtrace_format::varint::{put, take, take_u32, unzigzag, zigzag};

use super::LiveBlock;
use crate::ledger::{HeapCounts, Sum, Totals};
use crate::profile::SiteId;

pub const TOTALS: &str = "totals";
pub const LIVE_BLOCKS: &str = "live_blocks";

pub fn encode_totals(totals: &Totals) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut write = |values: &[i64]| values.iter().for_each(|&value| put(&mut bytes, zigzag(value)));
    write(&[totals.heap.len() as i64]);
    for it in &totals.heap {
        write(&[it.allocations, it.allocated, it.temporary, it.live, it.leaked.wrapping_sub(it.live)]);
    }
    for column in &totals.series {
        write(&[column.len() as i64]);
        column.iter().for_each(|sum| write(&[sum.amount, sum.entries]));
    }
    bytes
}

pub fn decode_totals(mut bytes: &[u8]) -> Result<Totals, Malformed> {
    let read = |bytes: &mut &[u8]| take(bytes).map(unzigzag);
    let (bytes, mut totals) = (&mut bytes, Totals::default());
    for _ in 0..read(bytes)? {
        let (allocations, allocated, temporary, live) = (read(bytes)?, read(bytes)?, read(bytes)?, read(bytes)?);
        totals.heap.push(HeapCounts {
            allocations,
            allocated,
            temporary,
            live,
            leaked: live.wrapping_add(read(bytes)?),
        });
    }
    while !bytes.is_empty() {
        let column = (0..read(bytes)?).map(|_| Ok(Sum { amount: read(bytes)?, entries: read(bytes)? }));
        totals.series.push(column.collect::<Result<_, _>>()?);
    }
    Ok(totals)
}

pub fn put_block(bytes: &mut Vec<u8>, block: LiveBlock) {
    [block.site.0.into(), block.size, block.birth].into_iter().for_each(|value| put(bytes, value));
}

pub fn decode_blocks(mut bytes: &[u8], mut visit: impl FnMut(LiveBlock)) -> Result<(), Malformed> {
    while !bytes.is_empty() {
        visit(LiveBlock { site: SiteId(take_u32(&mut bytes)?), size: take(&mut bytes)?, birth: take(&mut bytes)? });
    }
    Ok(())
}
