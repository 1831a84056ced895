//! Lists a raw trace, to compare the decoder with others. `docs/flow.md` says how the tests use it.

#![forbid(unsafe_code)]

use std::error::Error;
use std::fmt::Write as _;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use memtrace_pt::packet::{self, CompressedAddress, Packet};
use memtrace_pt::{Block, BlockCache, Clock, CodeReader, Config, Decoder, Event, FlowSink, StopReason};

#[derive(Clone, Copy, ValueEnum)]
enum Listing {
    /// Each with its offset, then the time and the length of a cycle
    Packets,
    /// Addresses and events
    Flow,
    /// The number of instructions, and the seconds that decoding took
    Count,
}

#[derive(Parser)]
struct Options {
    listing: Listing,
    trace: PathBuf,
    /// FILE:OFFSET:LENGTH:ADDRESS, in hexadecimal
    #[arg(long)]
    code: Vec<String>,
    /// Family and model
    #[arg(long, num_args = 2, default_values_t = [0, 0])]
    cpu: Vec<u32>,
    #[arg(long, default_value_t = 0)]
    mtc_period: u8,
    /// TSC ticks and crystal ticks
    #[arg(long, num_args = 2, default_values_t = [0, 0])]
    tsc_ratio: Vec<u32>,
    #[arg(long, default_value_t = 0)]
    nominal_ratio: u8,
    /// The first and last address that were traced
    #[arg(long, num_args = 2)]
    filter: Vec<u64>,
    #[arg(long)]
    recalibrate: bool,
    /// Start at the first byte, and not at the first PSB
    #[arg(long)]
    from_start: bool,
}

/// A part of a file, loaded at an address.
#[derive(Clone)]
struct Section {
    address: u64,
    bytes: Vec<u8>,
}

impl Section {
    fn load(argument: &str) -> Result<Self, Box<dyn Error>> {
        let [address, length, offset, file] = argument.rsplitn(4, ':').collect::<Vec<_>>()[..] else {
            return Err("write FILE:OFFSET:LENGTH:ADDRESS".into());
        };
        let address = u64::from_str_radix(address, 16)?;
        let content = std::fs::read(file)?;
        let offset = usize::from_str_radix(offset, 16)?;
        let length = usize::from_str_radix(length, 16)?;
        Ok(Self { address, bytes: content.into_iter().skip(offset).take(length).collect() })
    }

    fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        self.bytes.get(address.checked_sub(self.address)? as usize..).filter(|rest| !rest.is_empty())
    }
}

/// Where sections overlap, the later one wins.
#[derive(Clone)]
struct Sections(Vec<Section>);

impl CodeReader for Sections {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let mut length = 0;
        // An instruction may span two sections.
        while length < buffer.len() {
            let next_address = address.wrapping_add(length as u64);
            let Some(rest) = self.0.iter().rev().find_map(|section| section.bytes_from(next_address)) else { break };
            length += (&mut buffer[length..]).write(rest).unwrap_or(0);
        }
        length
    }
}

/// The packet under the manual's name for it, with its payload in hexadecimal.
fn describe(packet: Packet, length: usize, last_address: &mut u64) -> String {
    let mut with_address = |name: &str, address: CompressedAddress| {
        let CompressedAddress { form, payload } = address;
        let Some(expanded) = address.expand(last_address) else { return format!("{name} {form}") };
        let payload = if form == CompressedAddress::SIGN_EXTENDED_48_BITS { expanded } else { payload };
        format!("{name} {form} {payload:x} = {expanded:x}")
    };
    let flags = |bits: u8, names: &[&str]| -> String {
        names.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 != 0).map(|(_, name)| format!(" {name}")).collect()
    };
    match packet {
        Packet::Pad => "pad".into(),
        Packet::Psb => "psb".into(),
        Packet::PsbEnd => "psbend".into(),
        Packet::Overflow => "ovf".into(),
        Packet::Stop => "stop".into(),
        Packet::Tnt { bits, count } => {
            let marks: String = (0..count).rev().map(|bit| if bits >> bit & 1 == 0 { '.' } else { '!' }).collect();
            format!("tnt.{} {marks}", length * 8)
        }
        Packet::Tip(address) => with_address("tip", address),
        Packet::TipPge(address) => with_address("tip.pge", address),
        Packet::TipPgd(address) => with_address("tip.pgd", address),
        Packet::Fup(address) => with_address("fup", address),
        Packet::ModeExec(bits) => format!("mode.exec{}", flags(bits, &["cs.l", "cs.d", "if"])),
        Packet::ModeTsx(bits) => format!("mode.tsx{}", flags(bits, &["intx", "abrt"])),
        Packet::Pip(payload) => format!("pip {:x}{}", packet::page_table_of(payload), flags(payload as u8, &["nr"])),
        Packet::Vmcs(base) => format!("vmcs {base:x}"),
        Packet::Tsc(tsc) => format!("tsc {tsc:x}"),
        Packet::Tma { crystal, fast_counter } => format!("tma {crystal:x} {fast_counter:x}"),
        Packet::Mtc(count) => format!("mtc {count:x}"),
        Packet::Cyc(cycles) => format!("cyc {cycles:x}"),
        Packet::Cbr(ratio) => format!("cbr {ratio:x}"),
        Packet::Other { name, payload, has_address } => {
            format!("{name} {payload:x}{}", flags(has_address.into(), &["ip"]))
        }
    }
}

fn list_packets(bytes: &[u8], config: &Config, from_start: bool) -> String {
    let mut text = String::new();
    let mut clock = Clock::new(config);
    let mut last_address = 0;
    let mut next = if from_start { Some(0) } else { packet::find_psb(bytes, 0) };
    while let Some(offset) = next {
        let (line, after) = match packet::parse(&bytes[offset..], config.errata()) {
            Ok((packet, length)) => {
                clock.update(packet);
                if packet == Packet::Psb {
                    last_address = 0;
                }
                (describe(packet, length, &mut last_address), Some(offset + length))
            }
            Err(packet::Error::End) => break,
            Err(packet::Error::Unknown) => ("error".into(), packet::resynchronise(bytes, offset)),
        };
        let _ = writeln!(text, "{offset:x}\t{line}\t{:x}\t{:.3}", clock.now(), clock.ticks_per_cycle().unwrap_or(0.0));
        next = after;
    }
    text
}

/// Writes a line for each instruction and each event.
struct FlowListing {
    code: Sections,
    text: String,
}

impl FlowSink for FlowListing {
    fn block(&mut self, block: &Block) {
        block.for_each_address(&mut self.code, |address| _ = writeln!(self.text, "{address:x}"));
    }

    fn event(&mut self, event: Event) {
        let _ = writeln!(self.text, "[{event:x?}]");
    }
}

struct InstructionCounter(u64);

impl FlowSink for InstructionCounter {
    fn block(&mut self, block: &Block) {
        self.0 += u64::from(block.instruction_count);
    }

    fn event(&mut self, _: Event) {}
}

fn decode<S: FlowSink>(bytes: &[u8], config: &Config, code: &mut Sections, mut sink: S) -> S {
    let mut decoder = Decoder::new(bytes, config);
    let mut blocks = BlockCache::default();
    while decoder.run(&mut blocks, code, &mut sink) != StopReason::End {}
    sink
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let config = Config {
        family: options.cpu[0],
        model: options.cpu[1],
        stepping: 0,
        mtc_period: options.mtc_period,
        tsc_ratio: (options.tsc_ratio[0], options.tsc_ratio[1]),
        nominal_ratio: options.nominal_ratio,
        filters: options.filter.chunks(2).map(|ends| ends[0]..ends[1].saturating_add(1)).collect(),
        recalibrates: options.recalibrate,
    };
    let bytes = std::fs::read(&options.trace)?;
    let mut code = Sections(options.code.iter().map(|argument| Section::load(argument)).collect::<Result<_, _>>()?);
    let text = match options.listing {
        Listing::Packets => list_packets(&bytes, &config, options.from_start),
        Listing::Flow => {
            let listing = FlowListing { code: code.clone(), text: String::new() };
            decode(&bytes, &config, &mut code, listing).text
        }
        Listing::Count => {
            let start = Instant::now();
            let InstructionCounter(count) = decode(&bytes, &config, &mut code, InstructionCounter(0));
            format!("{count} {}\n", start.elapsed().as_secs_f64())
        }
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
