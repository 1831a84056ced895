//! Intel PT packets and what it takes to follow them, in the same shape from every format.
//!
//! Importers gather a capture, `flow` decodes it, and the index keeps it so that it can be exported as a perf.data.

use std::collections::BTreeMap;
use std::ops::Range;

use memtrace_pt::Config;
use serde::{Deserialize, Serialize};

/// Its times are on the trace's clock, and its ids of processes, threads and modules are the profile's.
#[derive(Default, Serialize, Deserialize)]
pub struct Capture {
    pub config: Config,
    /// Pairs of a TSC value and its time, in order. Empty if TSC values cannot be converted.
    pub tsc_times: Vec<(u64, u64)>,
    /// Whether it was made by single-stepping. TSC packets and all times then count instructions.
    pub is_stepped: bool,
    /// Whether streams are numbered by CPU. Otherwise each is one thread's.
    pub is_per_cpu: bool,
    /// Whether it may hold the packets of other processes, of which nothing else is known.
    pub has_other_processes: bool,
    pub streams: BTreeMap<u32, Stream>,
    /// By process: its code mappings, in order of time.
    pub mappings: BTreeMap<u32, Vec<Mapping>>,
    /// By module: its ELF file, for modules that have none anywhere else.
    pub embedded_files: BTreeMap<u32, Vec<u8>>,
}

/// The packets of one CPU or one thread.
#[derive(Default, Serialize, Deserialize)]
pub struct Stream {
    pub runs: Vec<PacketRun>,
    /// The context switches in order, each a time and the thread that runs from then on.
    pub switches: Vec<(u64, Option<u32>)>,
}

/// Packets that follow one another without a hole. Decoding starts afresh in each run.
#[derive(Default, Serialize, Deserialize)]
pub struct PacketRun {
    /// Whether packets were lost before it, as opposed to not being asked for.
    pub follows_loss: bool,
    pub bytes: Vec<u8>,
}

/// From `time` on, the addresses in `range` hold the module's file from `offset`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mapping {
    pub time: u64,
    pub range: Range<u64>,
    pub offset: u64,
    pub module: u32,
}

impl Stream {
    pub fn append(&mut self, bytes: &[u8], follows_loss: bool) {
        match self.runs.last_mut().filter(|_| !follows_loss) {
            Some(run) => run.bytes.extend_from_slice(bytes),
            None => self.runs.push(PacketRun { follows_loss, bytes: bytes.to_vec() }),
        }
    }

    /// The kernel starts tracing a little before it reports which thread has come. So between two threads this is
    /// the next one, and the previous one only if none follows.
    pub fn thread_at(&self, time: u64) -> Option<u32> {
        let current = self.switches.partition_point(|(since, _)| *since <= time).saturating_sub(1);
        let (before, after) = self.switches.split_at(current);
        after.iter().chain(before.iter().rev()).find_map(|(_, thread)| *thread)
    }
}

/// The y for `x` on the line through the two nearest points, which are sorted by x. `None` with fewer than two.
pub fn interpolate(points: &[(u64, u64)], x: u64) -> Option<u64> {
    if points.len() < 2 {
        return None;
    }
    let index = points.partition_point(|(point_x, _)| *point_x <= x).clamp(1, points.len() - 1);
    let [(x0, y0), (x1, y1)] = [points[index - 1], points[index]].map(|(x, y)| (i128::from(x), i128::from(y)));
    let rise = (i128::from(x) - x0).saturating_mul(y1 - y0).checked_div(x1 - x0).unwrap_or(0);
    Some(y0.saturating_add(rise).clamp(0, i64::MAX.into()) as u64)
}

impl Capture {
    /// Puts its lists in order of time, in which importers need not gather them.
    pub fn sort(&mut self) {
        self.tsc_times.sort_unstable();
        for stream in self.streams.values_mut() {
            stream.switches.sort_by_key(|(time, _)| *time);
        }
        for mappings in self.mappings.values_mut() {
            mappings.sort_by_key(|mapping| mapping.time);
        }
    }

    /// The time on the trace's clock of a TSC value from a packet.
    pub fn time_of(&self, tsc: u64) -> Option<u64> {
        if self.is_stepped {
            return Some(tsc.min(i64::MAX as u64));
        }
        // A packet has only the lower 56 bits, so the upper ones are those of the nearest value to a known one.
        let (reference, _) = *self.tsc_times.first()?;
        let distance = (tsc.wrapping_sub(reference) << 8) as i64 >> 8;
        interpolate(&self.tsc_times, reference.wrapping_add_signed(distance))
    }
}
