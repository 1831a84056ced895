//! A real segment, of which copies are made for other instances and times.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use memtrace_format::{Chunk, Decoder, Encoder, Event, LocationId, Reader, Record, SegmentHeader, StackId, Writer};
use rustc_hash::FxHashMap;

/// A varied stack's number is written in this base, and each digit is a frame.
const FRAME_CHOICES: u32 = 40;
/// No real block lies this high.
const FIRST_VARIED_ADDRESS: u64 = 1 << 60;

pub struct Placement {
    pub unix_ns: u64,
    pub length_us: u64,
    pub host: String,
    pub header: SegmentHeader,
    /// The numbers of the stacks of the added samples.
    pub varied: Vec<u32>,
}

pub struct Template {
    /// Without the closing `Continues`.
    events: Vec<Event>,
    length_us: u64,
    /// The stacks that have allocations in the template.
    stacks: Vec<StackId>,
    location_count: u32,
}

impl Template {
    pub fn read(file: &[u8]) -> Result<Self> {
        let (mut reader, mut decoder, mut chunk) = (Reader::new(file)?, Decoder::default(), Chunk::default());
        let mut events = Vec::new();
        while reader.read(&mut chunk)? {
            decoder.decode(&chunk, |event| {
                events.push(event);
                anyhow::Ok(())
            })?;
        }
        let continues = Event::Record(Record::Continues.into());
        ensure!(events.contains(&continues), "the template must be a segment, and not the last one");
        events.retain(|event| *event != continues);
        let (mut length_us, mut stacks, mut location_count) = (1, BTreeSet::new(), 0);
        for event in &events {
            match *event {
                Event::Time(time_us) => length_us = length_us.max(time_us),
                Event::Alloc { stack, .. } => _ = stacks.insert(stack.0),
                Event::Location { .. } => location_count += 1,
                _ => {}
            }
        }
        ensure!(!stacks.is_empty(), "the template has no allocations");
        Ok(Self { events, length_us, stacks: stacks.into_iter().map(StackId).collect(), location_count })
    }

    /// Returns the file.
    pub fn copy(&self, place: &Placement) -> Result<Vec<u8>> {
        let mut encoder = Encoder::default();
        // The real events leave the last hundredth of the time to the varied ones.
        let stretch = 0.99 * place.length_us as f64 / self.length_us as f64;
        for event in &self.events {
            match *event {
                Event::Time(time_us) => encoder.advance_to((time_us as f64 * stretch).ceil() as u64),
                Event::Thread(thread) => encoder.switch_to(thread),
                Event::Location { module, address } => _ = encoder.define_location(module, address),
                Event::Stack { parent, location } => _ = encoder.define_stack(parent, location),
                Event::Alloc { address, size, stack } => encoder.alloc(address, size, stack),
                Event::Free { address } => encoder.free(address),
                Event::Record(ref record) => encoder.record(&match &**record {
                    Record::Start { command, .. } => Record::Start {
                        command: command.clone(),
                        host: place.host.clone().into(),
                        unix_ns: place.unix_ns,
                    },
                    Record::Segment(_) => Record::Segment(place.header.clone()),
                    other => other.clone(),
                }),
            }
        }
        self.add_varied(&mut encoder, place);
        encoder.advance_to(place.length_us);
        encoder.record(&Record::Continues);

        let mut file = Vec::new();
        let mut writer = Writer::new(&mut file)?;
        writer.write(&mut encoder.swap_chunk(Chunk::default()))?;
        writer.finish()?;
        Ok(file)
    }

    /// Each block is freed before the next is allocated, so that the live heap stays what it really was.
    fn add_varied(&self, encoder: &mut Encoder, place: &Placement) {
        let choices = FRAME_CHOICES.min(self.location_count).max(2);
        let mut defined = FxHashMap::default();
        for (&number, index) in place.varied.iter().zip(1..) {
            let mut stack = self.stacks[number as usize % self.stacks.len()];
            let mut digits = number / self.stacks.len() as u32;
            while digits > 0 {
                let location = LocationId(1 + digits % choices * (self.location_count / choices));
                stack = *defined.entry((stack, location)).or_insert_with(|| encoder.define_stack(stack, location));
                digits /= choices;
            }
            encoder.alloc(FIRST_VARIED_ADDRESS, 16 << (number % 12), stack);
            let varied_us = place.length_us / 100;
            encoder.advance_to(place.length_us - varied_us + varied_us * index / place.varied.len() as u64);
            encoder.free(FIRST_VARIED_ADDRESS);
        }
    }
}
