use proptest::prelude::*;

use super::*;

fn write(chunks: &[Vec<Event>]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file).unwrap();
    let mut encoder = Encoder::default();
    for events in chunks {
        for event in events {
            match event {
                Event::Time(time) => encoder.advance_to(*time),
                Event::Thread(thread) => encoder.switch_to(*thread),
                Event::Location { module, address } => _ = encoder.define_location(*module, *address),
                Event::Stack { parent, location } => _ = encoder.define_stack(*parent, *location),
                Event::Alloc { address, size, stack } => encoder.alloc(*address, *size, *stack),
                Event::Free { address } => encoder.free(*address),
                Event::Record(record) => encoder.record(record),
            }
        }
        writer.write(&mut encoder.swap_chunk(Chunk::default())).unwrap();
    }
    writer.finish().unwrap();
    file
}

fn read(file: &[u8]) -> (Vec<Event>, Result<(), ReadError>) {
    let mut events = Vec::new();
    let mut read_all = || {
        let (mut reader, mut decoder, mut chunk) = (Reader::new(file)?, Decoder::default(), Chunk::default());
        while reader.read(&mut chunk)? {
            let decoded = decoder.decode(&chunk, |event| {
                events.push(event);
                Ok::<_, Malformed>(())
            });
            decoded.map_err(|_| ReadError::Damaged { offset: reader.chunk_offset(), cause: "malformed" })?;
        }
        Ok(())
    };
    let end = read_all();
    (events, end)
}

/// Each event with the time and thread in force, since the encoder drops and repeats those two as it needs.
fn in_context(events: Vec<Event>) -> Vec<(u64, ThreadId, Event)> {
    let (mut time, mut thread, mut out) = (0, ThreadId(0), Vec::new());
    for event in events {
        match event {
            Event::Time(now) => time = time.max(now),
            Event::Thread(now) => thread = now,
            other => out.push((time, thread, other)),
        }
    }
    out
}

fn event() -> impl Strategy<Value = Event> {
    let address = || prop_oneof![(0..40u64).prop_map(|n| 0x5500_0000_0000 + n * 24), any::<u64>()];
    let size = prop_oneof![0..300u64, any::<u64>()];
    prop_oneof![
        (0..1u64 << 40).prop_map(Event::Time),
        (1..40u32).prop_map(|n| Event::Thread(ThreadId(n))),
        any::<u64>().prop_map(|address| Event::Location { module: ModuleId(3), address }),
        (0..9u32).prop_map(|n| Event::Stack { parent: StackId(0), location: LocationId(n) }),
        (address(), size, 0..9u32).prop_map(|(address, size, n)| Event::Alloc { address, size, stack: StackId(n) }),
        address().prop_map(|address| Event::Free { address }),
    ]
}

fn sample() -> Vec<Vec<Event>> {
    let (process, name) = (ProcessId(1), || b"na\xffme".to_vec());
    let records = [
        Record::Start { command: b"a\0b".to_vec(), host: name(), unix_ns: u64::MAX },
        Record::Module { path: name(), id: b"ab12".to_vec() },
        Record::Process { pid: 9, parent: ProcessId(0), command: name() },
        Record::ProcessTitle { process, command: name() },
        Record::Thread { process, tid: 10, name: name() },
        Record::ThreadName { thread: ThreadId(1), name: name() },
        Record::Map { address: 4096, length: 8192, stack: StackId(2) },
        Record::Unmap { address: 4096, length: 12288 },
        Record::Rss { process, anonymous: 1, file: 2, recorder: 3 },
        Record::Census { process, allocator: 1, mappings: 2, other: 3 },
        Record::Diagnostic { code: b"c".to_vec(), message: name(), data_missing: true },
        Record::ProcessEnd { process },
        Record::Exited { code: 3 },
        Record::Killed { signal: 9 },
    ];
    let allocs = (0..50).map(|n| Event::Alloc { address: n * 32, size: n, stack: StackId(0) });
    vec![records.into_iter().map(|record| Event::Record(Box::new(record))).collect(), allocs.collect()]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn events_round_trip(chunks in prop::collection::vec(prop::collection::vec(event(), 0..600), 1..4)) {
        let (events, end) = read(&write(&chunks));
        prop_assert!(end.is_ok());
        prop_assert_eq!(in_context(events), in_context(chunks.concat()));
    }
}

#[test]
fn every_prefix_gives_whole_chunks_and_says_that_it_is_cut() {
    let (all, file) = (sample().concat(), write(&sample()));
    assert_eq!(read(&file).0, all);
    for length in 0..file.len() {
        let (events, end) = read(&file[..length]);
        assert!(matches!(end, Err(ReadError::Cut(at)) if at == length as u64), "{length}: {end:?}");
        assert!(all.starts_with(&events) && [0, 14, 64].contains(&events.len()));
    }
}

#[test]
fn no_flipped_bit_goes_unnoticed() {
    let (all, file) = (sample().concat(), write(&sample()));
    for bit in 0..file.len() * 8 {
        let mut damaged = file.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let (events, end) = read(&damaged);
        assert!(end.is_err() && all.starts_with(&events), "bit {bit}");
    }
}

#[test]
fn zeros_are_no_end_mark() {
    let mut file = write(&sample());
    let length = file.len();
    file[length - 8..].fill(0);
    assert!(matches!(read(&file).1, Err(ReadError::Damaged { .. })));
}
