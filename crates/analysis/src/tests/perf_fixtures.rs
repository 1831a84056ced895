//! One recording in each of perf's containers. It has leader sampling, a fork, a remapping that is written before an
//! earlier sample, a kernel frame, and a payload outside its record.

const SAMPLE_TYPE: u64 = 0x1_0037; // IDENTIFIER, CALLCHAIN, READ, TIME, TID, IP
const READ_FORMAT: u64 = 0x1d; // LOST, GROUP, ID, TOTAL_TIME_ENABLED
const KERNEL: u64 = 0xffff_ffff_9a00_0000;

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

    fn pair(self, first: u64, second: u64) -> Vec<u8> {
        [self.number(first, 4), self.number(second, 4)].concat()
    }

    pub fn record(self, kind: u64, misc: u64, parts: &[Vec<u8>]) -> Vec<u8> {
        let body = parts.concat();
        [self.number(kind, 4), self.number(misc, 2), self.number(body.len() as u64 + 8, 2), body].concat()
    }

    fn attribute(self, kind: u64, config: u64) -> Vec<u8> {
        let sample_id_all = vec![0, 0, if self.is_big_endian { 0x20 } else { 4 }, 0, 0, 0, 0, 0];
        [self.pair(kind, 64), self.words(&[config, 1000, SAMPLE_TYPE, READ_FORMAT]), sample_id_all, vec![0; 16]]
            .concat()
    }

    fn records(self) -> Vec<u8> {
        let trailer = |pid, time| [self.pair(pid, pid), self.words(&[time, 11])].concat();
        let map = |pid, start, offset, path: &str, time| {
            let path = format!("{path:\0<24}").into_bytes();
            self.record(1, 0, &[self.pair(pid, pid), self.words(&[start, 0x1000, offset]), path, trailer(pid, time)])
        };
        let sample = |pid, time, [cycles, faults]: [u64; 2], chain: &[u64]| {
            let read = self.words(&[time, 2, 0, cycles, 11, 0, faults, 12, 0, chain.len() as u64]);
            self.record(9, 2, &[self.words(&[11, chain[1]]), self.pair(pid, pid), read, self.words(chain)])
        };
        let user = [-512i64 as u64, 0x5120, 0x5011];
        let records = [
            map(u32::MAX.into(), KERNEL, KERNEL, "[kernel.kallsyms]_text", 0),
            map(7, 0x5000, 0x100, "/bin/app", 10),
            self.record(7, 0, &[self.pair(8, 7), self.pair(8, 7), self.words(&[20]), trailer(8, 20)]),
            [self.record(71, 0, &[self.words(&[16, 0, 0, 0, 0])]), vec![9; 16]].concat(),
            map(7, 0x5000, 0, "/lib/lib.so", 40),
            self.record(68, 0, &[]),
            sample(7, 30, [100, 2], &user),
            sample(7, 50, [300, 2], &user),
            sample(8, 60, [600, 5], &[&[-128i64 as u64, KERNEL + 0x40][..], &user].concat()),
            sample(7, 70, [700, 5], &user),
        ];
        records.concat()
    }
}

pub fn file(is_big_endian: bool) -> Vec<u8> {
    let order = Order { is_big_endian };
    let (records, entries) = (order.records(), [(0, 0, 104), (1, 2, 112)]);
    let entries =
        entries.map(|(kind, config, ids)| [order.attribute(kind, config), order.words(&[ids, 8])].concat()).concat();
    let (length, magic) = (records.len() as u64, u64::from_le_bytes(*b"PERFILE2"));
    let header = order.words(&[magic, 104, 80, 120, 160, 280, length, 0, 0, 1 << 3, 0, 0, 0, 11, 12]);
    [header, entries, records, order.words(&[280 + length + 16, 8]), order.number(4, 4), b"box\0".into()].concat()
}

/// `compression` is the kind of record to pack into.
pub fn pipe(compression: Option<u64>) -> Vec<u8> {
    let order = Order { is_big_endian: false };
    let attributes = [(0, 0, 11), (1, 2, 12)]
        .map(|(kind, config, id)| order.record(64, 0, &[order.attribute(kind, config), order.words(&[id])]));
    let tracing_data = [order.record(66, 0, &[order.pair(5, 0)]), vec![9; 8]].concat();
    let pack = |kind| {
        let packed = zstd::encode_all(&order.records()[..], 1).unwrap();
        let framed = |piece: &[u8]| {
            if kind == 81 {
                vec![piece.into()]
            } else {
                vec![order.words(&[piece.len() as u64]), piece.into(), vec![0; 3]]
            }
        };
        packed.chunks(50).flat_map(|piece| order.record(kind, 0, &framed(piece))).collect()
    };
    [
        b"PERFILE2".into(),
        order.words(&[16]),
        attributes.concat(),
        tracing_data,
        compression.map_or(order.records(), pack),
    ]
    .concat()
}
