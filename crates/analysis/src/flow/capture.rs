//! Intel PT packets and what it takes to follow them, the same from every format.

use std::collections::BTreeMap;
use std::ops::Range;

use memtrace_pt::Config;
use serde::{Deserialize, Serialize};

/// Times are on the trace's clock. Ids are the profile's.
#[derive(Default, Serialize, Deserialize)]
pub struct Capture {
    pub config: Config,
    /// TSC values with their times, in order. Empty if they cannot be converted.
    pub anchors: Vec<(u64, u64)>,
    /// TSC packets and all times count instructions.
    pub is_stepped: bool,
    /// Streams are numbered by CPU. Otherwise each is one thread's.
    pub is_per_cpu: bool,
    /// It may hold other processes, of which nothing else is known.
    pub has_strangers: bool,
    pub streams: BTreeMap<u32, Stream>,
    /// By process, in order of time.
    pub mappings: BTreeMap<u32, Vec<Mapping>>,
    /// The ELF files of modules that have none anywhere else, by module.
    pub contents: BTreeMap<u32, Vec<u8>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Stream {
    pub pieces: Vec<Piece>,
    /// From which time on it is about which thread, in order.
    pub contexts: Vec<(u64, Option<u32>)>,
}

/// Decoding starts afresh in each.
#[derive(Default, Serialize, Deserialize)]
pub struct Piece {
    pub follows_loss: bool,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Mapping {
    pub time: u64,
    pub range: Range<u64>,
    pub offset: u64,
    pub module: u32,
}

impl Stream {
    pub fn append(&mut self, bytes: &[u8], follows_loss: bool) {
        match self.pieces.last_mut().filter(|_| !follows_loss) {
            Some(piece) => piece.bytes.extend_from_slice(bytes),
            None => self.pieces.push(Piece { follows_loss, bytes: bytes.to_vec() }),
        }
    }

    /// The kernel starts tracing a little before it says which thread has come, so after a switch it is the next one.
    pub fn thread_at(&self, time: u64) -> Option<u32> {
        let current = self.contexts.partition_point(|(since, _)| *since <= time).saturating_sub(1);
        let (before, after) = self.contexts.split_at(current);
        after.iter().chain(before.iter().rev()).find_map(|(_, thread)| *thread)
    }
}

/// Along the line through the two nearest points, which are sorted by their first number.
pub fn interpolate(points: &[(u64, u64)], at: u64) -> Option<u64> {
    let index =
        points.partition_point(|(from, _)| *from <= at).clamp(1, points.len().checked_sub(1).filter(|&it| it > 0)?);
    let [(x0, y0), (x1, y1)] = [points[index - 1], points[index]].map(|(x, y)| (i128::from(x), i128::from(y)));
    let rise = (i128::from(at) - x0).saturating_mul(y1 - y0).checked_div(x1 - x0).unwrap_or(0);
    Some(y0.saturating_add(rise).clamp(0, i64::MAX.into()) as u64)
}

impl Capture {
    pub fn time_of(&self, tsc: u64) -> Option<u64> {
        if self.is_stepped {
            return Some(tsc.min(i64::MAX as u64));
        }
        // A packet has only the lower 56 bits.
        let reference = self.anchors.first()?.0;
        interpolate(&self.anchors, reference.wrapping_add_signed((tsc.wrapping_sub(reference) << 8) as i64 >> 8))
    }
}
