//! One recording in each of perf's containers. It has leader sampling, a fork, a remapping that is written before an
//! earlier sample, a kernel frame, and a payload outside its record.

use memtrace_perf::kind;
use memtrace_perf::sample_type::{CALLCHAIN, IDENTIFIER, IP, READ, TID, TIME};

const SAMPLE_TYPE: u64 = IDENTIFIER | IP | TID | TIME | READ | CALLCHAIN;
/// `PERF_FORMAT_` `TOTAL_TIME_ENABLED`, `ID`, `GROUP` and `LOST`.
const READ_FORMAT: u64 = 0x1d;
const ATTRIBUTE_BYTES: u32 = 64;
const MISC_USER: u16 = 2;
const CONTEXT_KERNEL: u64 = -128i64 as u64;
const CONTEXT_USER: u64 = -512i64 as u64;
const KERNEL_TEXT: u64 = 0xffff_ffff_9a00_0000;

struct Event {
    pmu_type: u32,
    config: u64,
    id: u64,
}

/// The leader of the group.
const CYCLES: Event = Event { pmu_type: 0, config: 0, id: 11 };
const PAGE_FAULTS: Event = Event { pmu_type: 1, config: 2, id: 12 };

/// Writes numbers and records in one byte order.
#[derive(Clone, Copy)]
pub struct Order {
    pub is_big_endian: bool,
}

impl Order {
    fn number(self, value: u64, size: usize) -> Vec<u8> {
        if self.is_big_endian { value.to_be_bytes()[8 - size..].into() } else { value.to_le_bytes()[..size].into() }
    }

    pub fn words(self, values: &[u64]) -> Vec<u8> {
        values.iter().flat_map(|&value| self.number(value, 8)).collect()
    }

    fn pair(self, first: u32, second: u32) -> Vec<u8> {
        [self.number(first.into(), 4), self.number(second.into(), 4)].concat()
    }

    pub fn record(self, kind: u32, misc: u16, parts: &[Vec<u8>]) -> Vec<u8> {
        let body = parts.concat();
        let size = body.len() as u64 + 8;
        [self.number(kind.into(), 4), self.number(misc.into(), 2), self.number(size, 2), body].concat()
    }

    fn attribute(self, event: &Event) -> Vec<u8> {
        let sample_id_all = vec![0, 0, if self.is_big_endian { 0x20 } else { 4 }, 0, 0, 0, 0, 0];
        let words = self.words(&[event.config, 1000, SAMPLE_TYPE, READ_FORMAT]);
        [self.pair(event.pmu_type, ATTRIBUTE_BYTES), words, sample_id_all, vec![0; 16]].concat()
    }

    fn trailer(self, pid: u32, time: u64) -> Vec<u8> {
        [self.pair(pid, pid), self.words(&[time, CYCLES.id])].concat()
    }

    fn mmap(self, pid: u32, time: u64, start: u64, offset: u64, path: &str) -> Vec<u8> {
        let path = format!("{path:\0<24}").into_bytes();
        let parts = [self.pair(pid, pid), self.words(&[start, 0x1000, offset]), path, self.trailer(pid, time)];
        self.record(kind::MMAP, 0, &parts)
    }

    fn fork(self, pid: u32, time: u64, parent: u32) -> Vec<u8> {
        let parts = [self.pair(pid, parent), self.pair(pid, parent), self.words(&[time]), self.trailer(pid, time)];
        self.record(kind::FORK, 0, &parts)
    }

    /// `cycles` and `faults` are running counts.
    fn sample(self, pid: u32, time: u64, cycles: u64, faults: u64, chain: &[u64]) -> Vec<u8> {
        let parts = [
            self.words(&[CYCLES.id, chain[1]]),
            self.pair(pid, pid),
            self.words(&[time]),
            self.words(&[2, 0, cycles, CYCLES.id, 0, faults, PAGE_FAULTS.id, 0]),
            self.words(&[chain.len() as u64]),
            self.words(chain),
        ];
        self.record(kind::SAMPLE, MISC_USER, &parts)
    }

    fn records(self) -> Vec<u8> {
        let user_chain = [CONTEXT_USER, 0x5120, 0x5011];
        let kernel_chain = [&[CONTEXT_KERNEL, KERNEL_TEXT + 0x40][..], &user_chain].concat();
        let records = [
            self.mmap(u32::MAX, 0, KERNEL_TEXT, KERNEL_TEXT, "[kernel.kallsyms]_text"),
            self.mmap(7, 10, 0x5000, 0x100, "/bin/app"),
            self.fork(8, 20, 7),
            [self.record(kind::AUXTRACE, 0, &[self.words(&[16, 0, 0, 0, 0])]), vec![9; 16]].concat(),
            self.mmap(7, 40, 0x5000, 0, "/lib/lib.so"),
            self.record(kind::FINISHED_ROUND, 0, &[]),
            self.sample(7, 30, 100, 2, &user_chain),
            self.sample(7, 50, 300, 2, &user_chain),
            self.sample(8, 60, 600, 5, &kernel_chain),
            self.sample(7, 70, 700, 5, &user_chain),
        ];
        records.concat()
    }
}

/// The recording as a file, whose only feature is the host's name.
pub fn file(is_big_endian: bool) -> Vec<u8> {
    const HEADER_BYTES: u64 = 104;
    const ENTRY_BYTES: u64 = ATTRIBUTE_BYTES as u64 + 16;
    const IDS_START: u64 = HEADER_BYTES;
    const ENTRIES_START: u64 = IDS_START + 16;
    const DATA_START: u64 = ENTRIES_START + 2 * ENTRY_BYTES;
    const FEATURE_HOSTNAME: u64 = 1 << 3;

    let order = Order { is_big_endian };
    let records = order.records();
    let data_size = records.len() as u64;
    let parts = [
        order.words(&[u64::from_le_bytes(*b"PERFILE2"), HEADER_BYTES, ENTRY_BYTES]),
        order.words(&[ENTRIES_START, 2 * ENTRY_BYTES, DATA_START, data_size, 0, 0]),
        order.words(&[FEATURE_HOSTNAME, 0, 0, 0]),
        order.words(&[CYCLES.id, PAGE_FAULTS.id]),
        order.attribute(&CYCLES),
        order.words(&[IDS_START, 8]),
        order.attribute(&PAGE_FAULTS),
        order.words(&[IDS_START + 8, 8]),
        records,
        order.words(&[DATA_START + data_size + 16, 8]),
        order.number(4, 4),
        b"box\0".into(),
    ];
    parts.concat()
}

/// The recording as a pipe. `compression` is the kind of record to pack it into.
pub fn pipe(compression: Option<u32>) -> Vec<u8> {
    let order = Order { is_big_endian: false };
    let attributes = [CYCLES, PAGE_FAULTS]
        .map(|event| order.record(kind::HEADER_ATTR, 0, &[order.attribute(&event), order.words(&[event.id])]));
    let tracing_data = [order.record(kind::HEADER_TRACING_DATA, 0, &[order.pair(5, 0)]), vec![9; 8]].concat();
    let records = compression.map_or_else(|| order.records(), |kind| compressed(order, kind));
    [b"PERFILE2".into(), order.words(&[16]), attributes.concat(), tracing_data, records].concat()
}

/// The pieces are small, so that inner records span several of them.
fn compressed(order: Order, kind: u32) -> Vec<u8> {
    let packed = zstd::encode_all(&order.records()[..], 1).unwrap();
    let record = |piece: &[u8]| match kind {
        kind::COMPRESSED => order.record(kind, 0, &[piece.into()]),
        _ => order.record(kind, 0, &[order.words(&[piece.len() as u64]), piece.into(), vec![0; 3]]),
    };
    packed.chunks(50).flat_map(record).collect()
}
