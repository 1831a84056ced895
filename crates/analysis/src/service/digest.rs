//! What is kept of one instance over one stretch of time, besides its figures by stack.
//!
//! These are stored as protocol buffers, and outlast the segments that they come from. A tag never changes its meaning.

use std::collections::BTreeMap;

use memtrace_model::service::{BUILD_LABEL, INSTANCE_LABEL, RELEASE_LABELS};
use memtrace_model::snapshot::SnapshotInfo;
use serde::{Deserialize, Serialize};

use super::spans::Span;

#[derive(Clone, PartialEq, Serialize, Deserialize, prost::Message)]
pub struct InstanceInfo {
    #[prost(string, tag = "1")]
    pub id: String,
    /// As they were given.
    #[prost(btree_map = "string, string", tag = "2")]
    pub labels: BTreeMap<String, String>,
    /// The start of its program's build id, or empty.
    #[prost(string, tag = "3")]
    pub build: String,
    #[prost(string, tag = "4")]
    pub command: String,
    #[prost(uint32, tag = "5")]
    pub pid: u32,
    #[prost(int64, tag = "6")]
    pub started_us: i64,
}

impl InstanceInfo {
    /// The given labels, and the instance's id and its build.
    pub fn all_labels(&self) -> BTreeMap<String, String> {
        let mut labels = self.labels.clone();
        labels.insert(INSTANCE_LABEL.into(), self.id.clone());
        if !self.build.is_empty() {
            labels.entry(BUILD_LABEL.into()).or_insert_with(|| self.build.clone());
        }
        labels
    }

    pub fn host(&self) -> &str {
        self.labels.get("host").unwrap_or(&self.id)
    }

    /// As `KEY=VALUE`.
    pub fn release(&self) -> Option<String> {
        let labels = self.all_labels();
        RELEASE_LABELS.into_iter().find_map(|key| Some(format!("{key}={}", labels.get(key)?)))
    }

    /// Takes what a later segment knows better. A first one may have seen only the script that starts the program.
    pub fn update(&mut self, later: &Self) {
        if !later.build.is_empty() {
            self.build.clone_from(&later.build);
        }
        self.started_us = self.started_us.min(later.started_us);
    }
}

/// A level of memory.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Gauge {
    /// In bytes times seconds.
    #[prost(double, tag = "1")]
    pub area: f64,
    #[prost(uint64, tag = "2")]
    pub peak: u64,
}

/// A column's sum over all stacks. A digest has one for each column that was measured.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Total {
    /// An index into the block's columns.
    #[prost(uint32, tag = "1")]
    pub column: u32,
    #[prost(sint64, tag = "2")]
    pub value: i64,
    #[prost(uint64, tag = "3")]
    pub samples: u64,
    /// For a column of snapshots, when that was taken.
    #[prost(int64, tag = "4")]
    pub time_us: i64,
    /// For a column of snapshots that lack some processes, a hash of those that they have, and otherwise 0. Only totals
    /// with equal keys can be subtracted.
    #[prost(uint64, tag = "5")]
    pub subset_key: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, prost::Message)]
pub struct KillInfo {
    #[prost(int64, tag = "1")]
    pub time_us: i64,
    #[prost(uint32, optional, tag = "2")]
    pub signal: Option<u32>,
    #[prost(bool, tag = "3")]
    pub is_oom: bool,
    #[prost(string, tag = "4")]
    pub message: String,
}

/// A segment's diagnostic.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Note {
    #[prost(string, tag = "1")]
    pub code: String,
    #[prost(string, tag = "2")]
    pub message: String,
}

/// The sums over an instance's processes in its last snapshot.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct SnapshotMark {
    #[prost(int64, tag = "1")]
    pub time_us: i64,
    #[prost(uint64, tag = "2")]
    pub blocks: u64,
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    #[prost(uint64, tag = "4")]
    pub unreachable_bytes: u64,
    /// The processes with a heap that ran meanwhile, but have no snapshot in that segment.
    #[prost(uint64, tag = "5")]
    pub processes_without: u64,
}

impl SnapshotMark {
    pub fn info(self, pid: u32, time_ns: u64) -> SnapshotInfo {
        let Self { blocks, bytes, unreachable_bytes, .. } = self;
        SnapshotInfo { time_ns, pid, blocks, bytes, unreachable_bytes, ..SnapshotInfo::default() }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Digest {
    /// An index into the block's instances.
    #[prost(uint32, tag = "1")]
    pub instance: u32,
    /// Pushed profiles of different kinds cover different times, so they differ in this and are never summed.
    #[prost(string, tag = "2")]
    pub kind: String,
    /// When it was recorded, in order. There is at least one.
    #[prost(message, repeated, tag = "3")]
    pub spans: Vec<Span>,
    /// The lengths of its segments together.
    #[prost(int64, tag = "4")]
    pub recorded_us: i64,
    /// The lowest and the highest number of its segments, and how many it has. All are 0 for pushed profiles.
    #[prost(uint64, tag = "5")]
    pub first_segment: u64,
    #[prost(uint64, tag = "6")]
    pub last_segment: u64,
    #[prost(uint64, tag = "7")]
    pub segments: u64,
    #[prost(uint64, tag = "8")]
    pub sample_bytes: u64,
    #[prost(message, repeated, tag = "9")]
    pub totals: Vec<Total>,
    #[prost(message, optional, tag = "10")]
    pub heap: Option<Gauge>,
    /// RSS, or for several processes PSS.
    #[prost(message, optional, tag = "11")]
    pub resident: Option<Gauge>,
    #[prost(message, repeated, tag = "12")]
    pub kills: Vec<KillInfo>,
    /// One for each code.
    #[prost(message, repeated, tag = "13")]
    pub notes: Vec<Note>,
    #[prost(message, optional, tag = "14")]
    pub snapshot: Option<SnapshotMark>,
    /// The recording ended in this digest.
    #[prost(bool, tag = "15")]
    pub is_last: bool,
    /// It ended because the instance was killed.
    #[prost(bool, tag = "16")]
    pub is_killed: bool,
    /// The mean of the part of `resident` that is no file and no shared memory.
    #[prost(double, optional, tag = "17")]
    pub anonymous_bytes: Option<f64>,
}

impl Digest {
    /// From its first moment to its last.
    pub fn extent(&self) -> Span {
        let start_us = self.spans.first().map_or(0, |span| span.start_us);
        Span { start_us, end_us: self.spans.last().map_or(0, |span| span.end_us) }
    }

    pub fn seconds(&self) -> f64 {
        self.recorded_us.max(1) as f64 / 1e6
    }

    pub fn mean_of(&self, gauge: Option<Gauge>) -> Option<u64> {
        gauge.map(|gauge| (gauge.area / self.seconds()).round() as u64)
    }

    /// Adds another stretch of the same instance, but for its totals.
    pub fn absorb(&mut self, other: &Self) {
        self.spans = super::spans::union(self.spans.iter().chain(&other.spans).copied());
        let share = other.seconds() / (self.seconds() + other.seconds());
        self.anonymous_bytes =
            self.anonymous_bytes.into_iter().chain(other.anonymous_bytes).reduce(|a, b| a + share * (b - a));
        self.recorded_us += other.recorded_us;
        self.first_segment = self.first_segment.min(other.first_segment);
        self.last_segment = self.last_segment.max(other.last_segment);
        self.segments += other.segments;
        self.sample_bytes = self.sample_bytes.max(other.sample_bytes);
        for (own, other) in [(&mut self.heap, other.heap), (&mut self.resident, other.resident)] {
            let sum = |a: Gauge, b: Gauge| Gauge { area: a.area + b.area, peak: a.peak.max(b.peak) };
            *own = own.iter().copied().chain(other).reduce(sum);
        }
        self.kills.extend(other.kills.iter().take(MAX_KILLS.saturating_sub(self.kills.len())).cloned());
        for note in &other.notes {
            if !self.notes.iter().any(|own| own.code == note.code) {
                self.notes.push(note.clone());
            }
        }
        self.snapshot = self.snapshot.into_iter().chain(other.snapshot).max_by_key(|mark| mark.time_us);
        self.is_last |= other.is_last;
        self.is_killed |= other.is_killed;
    }
}

/// A service that kills its workers as a matter of course would otherwise fill its roll-ups with them.
pub const MAX_KILLS: usize = 100;
