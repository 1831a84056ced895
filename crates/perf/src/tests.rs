//! Parses synthetic records, in both byte orders.

use crate::auxtrace::{Aux, Auxtrace, IntelPtInfo};
use crate::sample_type::*;
use crate::sideband::{BuildId, Comm, FileId, Mmap, Switch, Task, lost_count};
use crate::*;

const ORDERS: [ByteOrder; 2] = [ByteOrder::Little, ByteOrder::Big];
const THREAD: ThreadIds = ThreadIds { pid: 7, tid: 8 };

/// Builds the body of a record, field by field.
struct Body {
    order: ByteOrder,
    bytes: Vec<u8>,
}

impl Body {
    fn new(order: ByteOrder) -> Self {
        Self { order, bytes: Vec::new() }
    }

    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend(bytes);
        self
    }

    fn u32s(self, values: &[u32]) -> Self {
        let encode = if self.order == ByteOrder::Big { u32::to_be_bytes } else { u32::to_le_bytes };
        values.iter().fold(self, |body, &value| body.bytes(&encode(value)))
    }

    fn words(self, values: &[u64]) -> Self {
        let encode = if self.order == ByteOrder::Big { u64::to_be_bytes } else { u64::to_le_bytes };
        values.iter().fold(self, |body, &value| body.bytes(&encode(value)))
    }

    fn record(&self, kind: u32, misc: u16) -> Record<'_> {
        Record { kind, misc, body: Cursor::new(&self.bytes, self.order) }
    }
}

fn attribute(sample_type: u64) -> EventAttribute {
    EventAttribute { sample_type, sample_id_all: true, ..EventAttribute::default() }
}

#[test]
fn an_old_attribute_lacks_the_later_fields() {
    for (order, flags) in [(ByteOrder::Little, [0x02, 0, 0x04]), (ByteOrder::Big, [0x40, 0, 0x20])] {
        let body = Body::new(order).u32s(&[1, 64]).words(&[1, 1000, IP | TID, 4]).bytes(&flags).bytes(&[0; 21]);
        let parsed = EventAttribute::parse(Cursor::new(&body.bytes, order)).unwrap();
        let expected = EventAttribute {
            pmu_type: 1,
            config: 1,
            sample_period: 1000,
            read_format: 4,
            inherit: true,
            ..attribute(IP | TID)
        };
        assert_eq!(parsed, expected);
        assert!(parsed.is_clock());
        assert_eq!(parsed.default_name(), "task-clock");
        assert_eq!(EventAttribute { pmu_type: 8, ..parsed }.default_name(), "event-8-0x1");
        assert_eq!(EventAttribute::parse(Cursor::new(&body.bytes[..47], order)), None);
    }
}

fn attribute_with_every_field() -> EventAttribute {
    let fixed = IDENTIFIER | IP | TID | TIME | ADDR | ID | STREAM_ID | CPU | PERIOD;
    EventAttribute {
        // Both times, ids, a group, and counts of lost records.
        read_format: 0x1f,
        // A call stack, a hardware index, and counters.
        branch_sample_type: 1 << 11 | 1 << 17 | 1 << 19,
        sample_regs_user: 0b1_0100_0001,
        ..attribute(fixed | READ | CALLCHAIN | RAW | BRANCH_STACK | REGS_USER | STACK_USER)
    }
}

fn sample_with_every_field(order: ByteOrder) -> Body {
    let fixed = Body::new(order).words(&[11, 0x1000]).u32s(&[7, 8]).words(&[99, 0xdead, 11, 12]).u32s(&[3, 0]);
    let with_period = fixed.words(&[250]);
    let with_counters = with_period.words(&[2, 5, 5, 100, 11, 0, 200, 12, 0]);
    let with_chain = with_counters.words(&[5, -128i64 as u64, 0xffff_8000, -512i64 as u64, 0x1000, -640i64 as u64]);
    let with_raw = with_chain.u32s(&[4, 0]);
    let with_branches = with_raw.words(&[2, 0, 0x2000, 0x1000, 0, 0x3000, 0x2000, 0, 1, 1]);
    let with_registers = with_branches.words(&[2, 10, 16, 18]);
    with_registers.words(&[8]).bytes(b"stack...").words(&[5])
}

#[test]
fn a_sample_with_every_field() {
    for order in ORDERS {
        let body = sample_with_every_field(order);
        let sample = Sample::parse(body.record(kind::SAMPLE, 1), &attribute_with_every_field()).unwrap();
        assert_eq!((sample.cpu_mode, sample.ip), (CpuMode::Kernel, Some(0x1000)));
        assert_eq!((sample.thread, sample.period), (THREAD, 250));
        assert_eq!(sample.counters, [Counter { event_id: 11, value: 100 }, Counter { event_id: 12, value: 200 }]);
        let expected_chain = [
            ChainEntry::Context(CpuMode::Kernel),
            ChainEntry::Address(0xffff_8000),
            ChainEntry::Context(CpuMode::User),
            ChainEntry::Address(0x1000),
            ChainEntry::Deferred,
        ];
        assert_eq!(sample.call_chain.unwrap().entries().collect::<Vec<_>>(), expected_chain);
        assert_eq!(sample.hardware_call_stack.unwrap().call_sites().collect::<Vec<_>>(), [0x2000, 0x3000]);
        let registers = sample.user_registers.unwrap();
        assert!(registers.is_64_bit());
        assert_eq!([0, 6, 7, 8, 64].map(|number| registers.get(number)), [Some(10), Some(16), None, Some(18), None]);
        assert_eq!(sample.user_stack, b"stack");
    }
}

#[test]
fn no_prefix_of_a_sample_parses() {
    let mut body = sample_with_every_field(ByteOrder::Little);
    while body.bytes.pop().is_some() {
        let sample = Sample::parse(body.record(kind::SAMPLE, 0), &attribute_with_every_field());
        assert!(sample.is_none(), "{} bytes", body.bytes.len());
    }
}

#[test]
fn a_huge_count_is_refused() {
    let body = Body::new(ByteOrder::Little).words(&[u64::MAX, 1, 2]);
    for field in [READ, CALLCHAIN, BRANCH_STACK, STACK_USER] {
        let attribute = EventAttribute { sample_type: field, ..attribute_with_every_field() };
        assert!(Sample::parse(body.record(kind::SAMPLE, 0), &attribute).is_none(), "{field:#x}");
    }
}

#[test]
fn a_kernel_thread_has_no_registers_and_no_stack() {
    let attribute = EventAttribute { sample_period: 40, sample_regs_user: 7, ..attribute(REGS_USER | STACK_USER) };
    let body = Body::new(ByteOrder::Little).words(&[0, 0]);
    let sample = Sample::parse(body.record(kind::SAMPLE, 1), &attribute).unwrap();
    assert!(sample.user_registers.is_none() && sample.user_stack.is_empty());
    assert_eq!((sample.ip, sample.period), (None, 40));
}

#[test]
fn a_single_counter_has_its_times_before_its_id() {
    let attribute = EventAttribute { read_format: 0b111, ..attribute(READ) };
    let body = Body::new(ByteOrder::Little).words(&[100, 5, 5, 11]);
    let sample = Sample::parse(body.record(kind::SAMPLE, 0), &attribute).unwrap();
    assert_eq!(sample.counters, [Counter { event_id: 11, value: 100 }]);
}

#[test]
fn the_sample_id_starts_a_sample_and_ends_other_records() {
    let all_fields = attribute_with_every_field();
    let few_fields = attribute(IP | TID | TIME | ID | CPU);
    for order in ORDERS {
        let trailer = || Body::new(order).bytes(b"own fields").u32s(&[7, 8]).words(&[99, 11]);
        let cases = [
            (kind::SAMPLE, &all_fields, sample_with_every_field(order)),
            (kind::SAMPLE, &few_fields, Body::new(order).words(&[0]).u32s(&[7, 8]).words(&[99, 11]).u32s(&[3, 0])),
            (kind::COMM, &all_fields, trailer().words(&[12]).u32s(&[3, 0]).words(&[11])),
            (kind::COMM, &few_fields, trailer().u32s(&[3, 0])),
        ];
        for (kind, attribute, body) in &cases {
            let id = SampleId::of(body.record(*kind, 0), attribute);
            assert_eq!((id.thread(), id.time(), id.event_id(), id.cpu()), (Some(THREAD), Some(99), Some(11), Some(3)));
        }
    }
}

#[test]
fn without_sample_id_all_only_samples_have_a_time() {
    let attribute = EventAttribute { sample_id_all: false, ..attribute(TIME) };
    let body = Body::new(ByteOrder::Little).words(&[99]);
    let times = [kind::SAMPLE, kind::COMM].map(|kind| SampleId::of(body.record(kind, 0), &attribute).time());
    assert_eq!(times, [Some(99), None]);
}

#[test]
fn a_mapping_has_an_inode_or_a_build_id() {
    for order in ORDERS {
        let start = || Body::new(order).u32s(&[7, 8]).words(&[0x5000, 0x1000, 0x200]);
        let expected = Mmap {
            thread: THREAD,
            start: 0x5000,
            length: 0x1000,
            file_offset: 0x200,
            file_id: FileId::Unknown,
            path: b"/app",
            is_data: false,
        };
        let first_form = start().bytes(b"/app\0\0\0\0");
        assert_eq!(Mmap::parse(first_form.record(kind::MMAP, 0)), Some(expected));
        assert_eq!(Mmap::parse(first_form.record(kind::MMAP2, 0)), None);

        let with_inode = start().words(&[0, 42, 0, 0]).bytes(b"/app\0");
        let parsed = Mmap::parse(with_inode.record(kind::MMAP2, misc::MMAP_DATA));
        assert_eq!(parsed, Some(Mmap { file_id: FileId::Inode(42), is_data: true, ..expected }));

        let with_id = start().bytes(b"\x03\0\0\0abcd").words(&[0, 0, 0]).bytes(b"/app\0");
        let parsed = Mmap::parse(with_id.record(kind::MMAP2, misc::MMAP_BUILD_ID));
        assert_eq!(parsed, Some(Mmap { file_id: FileId::BuildId(b"abc"), ..expected }));
    }
}

#[test]
fn names_forks_switches_and_losses() {
    for order in ORDERS {
        let name = Body::new(order).u32s(&[7, 8]).bytes(b"sh\0junk");
        let expected = Comm { thread: THREAD, name: b"sh", is_exec: true };
        assert_eq!(Comm::parse(name.record(kind::COMM, misc::COMM_EXEC)), Some(expected));

        let fork = Body::new(order).u32s(&[7, 1, 8, 2]);
        let expected = Task { thread: THREAD, parent: ThreadIds { pid: 1, tid: 2 } };
        assert_eq!(Task::parse(fork.record(kind::FORK, 0)), Some(expected));

        let flags = [0, misc::SWITCH_OUT, misc::SWITCH_OUT | misc::SWITCH_OUT_PREEMPT];
        let switches = flags.map(|misc| Switch::of(Body::new(order).record(kind::SWITCH, misc)));
        assert_eq!(switches, [Switch::In, Switch::Blocked, Switch::Preempted]);

        let loss = Body::new(order).words(&[11, 249]);
        assert_eq!(
            [kind::LOST, kind::LOST_SAMPLES].map(|kind| lost_count(loss.record(kind, 0))),
            [Some(249), Some(11)]
        );
    }
}

#[test]
fn a_build_id_without_a_size_loses_its_padding() {
    let body = Body::new(ByteOrder::Little).u32s(&[7]).bytes(b"abcdefg").bytes(&[0; 13]).bytes(b"\x02\0\0\0/app\0");
    let parse = |misc| BuildId::parse(body.record(kind::HEADER_BUILD_ID, misc)).unwrap();
    assert_eq!(parse(0), BuildId { id: b"abcdefg\0", path: b"/app" });
    assert_eq!(parse(misc::BUILD_ID_SIZE).id, b"ab");
}

#[test]
fn hardware_trace_records() {
    for order in ORDERS {
        let aux = Body::new(order).words(&[4096, 512, 1]);
        assert_eq!(
            Aux::parse(aux.record(kind::AUX, 0)),
            Some(Aux { end: 4608, is_truncated: true, is_partial: false })
        );

        let copy = Body::new(order).words(&[3, 64, 900]).u32s(&[0, 8, u32::MAX, 0]).bytes(b"abc");
        let expected = Auxtrace { offset: 64, reference: 900, tid: 8, cpu: None, packets: b"abc" };
        assert_eq!(Auxtrace::parse(copy.record(kind::AUXTRACE, 0)), Some(expected));

        let old_info = Body::new(order).u32s(&[1, 0]).words(&[8, 1, 3, -10i64 as u64, 1, 0x400, 0, 0, 0, 1]);
        let info = IntelPtInfo::parse(old_info.record(kind::AUXTRACE_INFO, 0)).unwrap();
        assert_eq!((info.pmu_type, info.tsc_mask, info.is_per_cpu, info.nominal_ratio), (8, 0x400, true, 0));
        assert_eq!(info.time_conversion.unwrap().time_of(100), 140);
        assert_eq!(IntelPtInfo::parse(Body::new(order).u32s(&[3, 0]).record(kind::AUXTRACE_INFO, 0)), None);
    }
}
