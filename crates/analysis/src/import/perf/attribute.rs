//! `perf_event_attr`, and the layout of samples that follows from it.

use super::bytes::Bytes;

pub mod has {
    pub const IP: u64 = 1;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

const READS_TIMES: u64 = 0b11;
const READS_ID: u64 = 1 << 2;
const READS_GROUP: u64 = 1 << 3;
const READS_LOST: u64 = 1 << 4;
const BRANCH_CALL_STACK: u64 = 1 << 11;
const BRANCH_HW_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;
const SOFTWARE: u32 = 1;

const HARDWARE_NAMES: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE_NAMES: [&str; 10] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
];

#[derive(Clone, Default)]
pub struct Attribute {
    pub kind: u32,
    pub config: u64,
    period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    branch_type: u64,
    user_registers: u64,
    pub name: Option<String>,
}

pub struct Sample<'a> {
    pub address: Option<u64>,
    pub pid: u32,
    pub tid: u32,
    pub period: u64,
    /// With leader sampling: each member's id and running count.
    pub counters: Vec<(u64, u64)>,
    pub chain: Option<Bytes<'a>>,
    /// The hardware's record of the calls in progress, three words each.
    pub calls: Option<Bytes<'a>>,
    /// The ABI, the mask of registers, and their values.
    pub registers: Option<(u64, u64, Bytes<'a>)>,
    pub stack: &'a [u8],
}

impl Attribute {
    /// Older attributes are shorter, and what they lack is 0.
    pub fn parse(bytes: Bytes) -> Option<Self> {
        let word = |offset| bytes.at(offset).and_then(|mut it| it.u64()).unwrap_or(0);
        // A big-endian compiler fills each byte of a bit field from the top.
        let flags = *bytes.rest.get(40..)?.first_chunk::<8>()?;
        let flags = u64::from_le_bytes(if bytes.is_big_endian { flags.map(u8::reverse_bits) } else { flags });
        let (config, period, sample_type, read_format) = (word(8), word(16), word(24), word(32));
        let (branch_type, user_registers) = (word(72), word(80));
        Some(Self {
            kind: bytes.at(0)?.u32()?,
            config,
            period,
            sample_type,
            read_format,
            flags,
            branch_type,
            user_registers,
            name: None,
        })
    }

    pub fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    fn count(&self, fields: u64) -> u64 {
        (self.sample_type & fields).count_ones().into()
    }

    pub fn is_inherited(&self) -> bool {
        self.flags & 1 << 1 != 0
    }

    pub fn is_clock(&self) -> bool {
        self.kind == SOFTWARE && self.config <= 1
    }

    pub fn name(&self) -> String {
        let known = [HARDWARE_NAMES, SOFTWARE_NAMES]
            .get(self.kind as usize)
            .and_then(|names| names.get(self.config as usize).copied());
        self.name
            .clone()
            .or(known.map(String::from))
            .unwrap_or_else(|| format!("event-{}-{:#x}", self.kind, self.config))
    }

    /// The id that says which attribute a record belongs to. perf keeps its place the same for all of them.
    pub fn id_in(&self, body: Bytes, is_sample: bool) -> Option<u64> {
        let words_from_end =
            |words: u64| (body.rest.len() as u64).checked_sub(words * 8).filter(|_| self.has_trailer());
        let offset = match (self.has(has::IDENTIFIER), self.has(has::ID), is_sample) {
            (true, _, true) => 0,
            (true, _, false) => words_from_end(1)?,
            (_, true, true) => 8 * self.count(has::IP | has::TID | has::TIME | has::ADDR),
            (_, true, false) => words_from_end(1 + self.count(has::STREAM_ID | has::CPU))?,
            _ => return None,
        };
        body.at(offset)?.u64()
    }

    /// `sample_id_all`
    fn has_trailer(&self) -> bool {
        self.flags & 1 << 18 != 0
    }

    pub fn time_in(&self, body: Bytes, is_sample: bool) -> Option<u64> {
        (self.has(has::TIME) && (is_sample || self.has_trailer())).then_some(())?;
        let from_end = 8 * (1 + self.count(has::ID | has::STREAM_ID | has::CPU | has::IDENTIFIER));
        let offset = if is_sample {
            8 * self.count(has::IDENTIFIER | has::IP | has::TID)
        } else {
            (body.rest.len() as u64).checked_sub(from_end)?
        };
        body.at(offset)?.u64()
    }

    /// Process and thread, and the CPU, of a record that is no sample.
    pub fn origin_in(&self, body: Bytes) -> (Option<(u32, u32)>, Option<u32>) {
        let field = |wanted: u64, later: u64| {
            let offset = (body.rest.len() as u64).checked_sub(8 * (1 + self.count(later)));
            body.at(offset.filter(|_| self.has_trailer() && self.has(wanted))?)
        };
        let ids = field(has::TID, has::TIME | has::ID | has::STREAM_ID | has::CPU | has::IDENTIFIER);
        (ids.and_then(|mut it| it.u32().zip(it.u32())), field(has::CPU, has::IDENTIFIER).and_then(|mut it| it.u32()))
    }

    /// The fields are not in the order of their bits. Those after the user's stack are of no use here.
    pub fn parse_sample<'a>(&self, mut body: Bytes<'a>) -> Option<Sample<'a>> {
        let body = &mut body;
        body.u64_if(self.has(has::IDENTIFIER))?;
        let address = Some(body.u64_if(self.has(has::IP))?).filter(|_| self.has(has::IP));
        let (pid, tid) = if self.has(has::TID) { (body.u32()?, body.u32()?) } else { (0, 0) };
        body.take(8 * self.count(has::TIME | has::ADDR | has::ID | has::STREAM_ID | has::CPU))?;
        let period = if self.has(has::PERIOD) { body.u64()? } else { self.period };
        let counters = if self.has(has::READ) { self.parse_counters(body)? } else { Vec::new() };

        let chain_words = body.u64_if(self.has(has::CALLCHAIN))?;
        let chain = Some(body.take(chain_words.checked_mul(8)?)?).filter(|_| self.has(has::CALLCHAIN));
        if self.has(has::RAW) {
            let size = body.u32()?;
            body.take(size.into())?;
        }
        let mut calls = None;
        if self.has(has::BRANCH_STACK) {
            let count = body.u64()?;
            body.u64_if(self.branch_type & BRANCH_HW_INDEX != 0)?;
            calls = Some(body.take(count.checked_mul(24)?)?).filter(|_| self.branch_type & BRANCH_CALL_STACK != 0);
            body.take(if self.branch_type & BRANCH_COUNTERS != 0 { count * 8 } else { 0 })?;
        }
        let registers = match body.u64_if(self.has(has::REGS_USER))? {
            0 => None,
            abi => Some((abi, self.user_registers, body.take(8 * u64::from(self.user_registers.count_ones()))?)),
        };
        let room = body.u64_if(self.has(has::STACK_USER))?;
        let stack = body.take(room)?.rest;
        let stack = &stack[..body.u64_if(room > 0)?.min(room) as usize];
        Some(Sample { address, pid, tid, period, counters, chain, calls, registers, stack })
    }

    fn parse_counters(&self, body: &mut Bytes) -> Option<Vec<(u64, u64)>> {
        let format = self.read_format;
        let times = 8 * u64::from((format & READS_TIMES).count_ones());
        let (count, times_before, times_after) =
            if format & READS_GROUP != 0 { (body.u64()?, times, 0) } else { (1, 0, times) };
        body.take(times_before)?;
        let mut member = || {
            let value = body.u64()?;
            body.take(times_after)?;
            let id = body.u64_if(format & READS_ID != 0)?;
            body.u64_if(format & READS_LOST != 0).map(|_| (id, value))
        };
        let counters: Vec<_> = (0..count).map(|_| member()).collect::<Option<_>>()?;
        Some(if format & READS_ID != 0 { counters } else { Vec::new() })
    }
}
