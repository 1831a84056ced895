//! Lists a raw trace, to compare the decoder with others. `docs/flow.md` says how the tests use it.

use std::error::Error;
use std::fmt::Write as _;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use memtrace_pt::packet::{self, Address, Packet};
use memtrace_pt::{Block, Blocks, Clock, Code, Config, Decoder, Event, Pause, Sink};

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

#[derive(Clone)]
struct Sections(Vec<(u64, Vec<u8>)>);

impl Code for Sections {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let at = |address: u64| {
            let rest = self.0.iter().rev().map(|(start, bytes)| bytes.get(address.checked_sub(*start)? as usize..));
            rest.flatten().find(|rest| !rest.is_empty())
        };
        let mut length = 0;
        while let Some(rest) = at(address.wrapping_add(length as u64)).filter(|_| length < buffer.len()) {
            length += (&mut buffer[length..]).write(rest).unwrap_or(0);
        }
        length
    }
}

fn section(text: &str) -> Result<(u64, Vec<u8>), Box<dyn Error>> {
    let [address, length, offset, file] = text.rsplitn(4, ':').collect::<Vec<_>>()[..] else {
        Err("write FILE:OFFSET:LENGTH:ADDRESS")?
    };
    let [offset, length] = [offset, length].map(|digits| usize::from_str_radix(digits, 16));
    Ok((u64::from_str_radix(address, 16)?, std::fs::read(file)?.into_iter().skip(offset?).take(length?).collect()))
}

/// With the manual's names.
fn describe(packet: Packet, length: usize, last: &mut u64) -> String {
    let mut with_address = |name: &str, address: Address| {
        let whole = address
            .expand(last)
            .map(|whole| format!(" {:x} = {whole:x}", if address.form == 3 { whole } else { address.payload }));
        format!("{name} {}{}", address.form, whole.unwrap_or_default())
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
        Packet::Enable(address) => with_address("tip.pge", address),
        Packet::Disable(address) => with_address("tip.pgd", address),
        Packet::Fup(address) => with_address("fup", address),
        Packet::ExecutionMode(bits) => format!("mode.exec{}", flags(bits, &["cs.l", "cs.d", "if"])),
        Packet::Transaction(bits) => format!("mode.tsx{}", flags(bits, &["intx", "abrt"])),
        Packet::Paging(payload) => format!("pip {:x}{}", payload >> 1 << 5, flags(payload as u8, &["nr"])),
        Packet::Vmcs(base) => format!("vmcs {base:x}"),
        Packet::Tsc(tsc) => format!("tsc {tsc:x}"),
        Packet::Tma { crystal, fast } => format!("tma {crystal:x} {fast:x}"),
        Packet::Mtc(count) => format!("mtc {count:x}"),
        Packet::Cyc(cycles) => format!("cyc {cycles:x}"),
        Packet::Cbr(ratio) => format!("cbr {ratio:x}"),
        Packet::Other { name, payload, has_address } => {
            format!("{name} {payload:x}{}", flags(has_address.into(), &["ip"]))
        }
    }
}

fn list_packets(bytes: &[u8], config: &Config, from_start: bool) -> String {
    let (mut text, mut clock, mut last) = (String::new(), Clock::new(config), 0);
    let mut next = if from_start { Some(0) } else { packet::find_psb(bytes, 0) };
    while let Some(offset) = next {
        let (line, after) = match packet::parse(&bytes[offset..], config.errata()) {
            Ok((packet, length)) => {
                clock.take(packet);
                last = if packet == Packet::Psb { 0 } else { last };
                (describe(packet, length, &mut last), Some(offset + length))
            }
            Err(packet::Error::End) => break,
            Err(packet::Error::Unknown) => ("error".into(), packet::resynchronise(bytes, offset)),
        };
        let _ = writeln!(text, "{offset:x}\t{line}\t{:x}\t{:.3}", clock.now(), clock.ticks_per_cycle().unwrap_or(0.0));
        next = after;
    }
    text
}

struct Lister(Sections, String);

impl Sink for Lister {
    fn block(&mut self, block: &Block) {
        block.for_each_address(&mut self.0, |address| _ = writeln!(self.1, "{address:x}"));
    }

    fn event(&mut self, event: Event) {
        let _ = writeln!(self.1, "[{event:x?}]");
    }
}

struct Counter(u64);

impl Sink for Counter {
    fn block(&mut self, block: &Block) {
        self.0 += u64::from(block.count);
    }

    fn event(&mut self, _: Event) {}
}

fn decode<S: Sink>(bytes: &[u8], config: &Config, code: &mut Sections, mut sink: S) -> S {
    let (mut decoder, mut blocks) = (Decoder::new(bytes, config), Blocks::default());
    while decoder.run(&mut blocks, code, &mut sink) != Pause::End {}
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
    let mut code = Sections(options.code.iter().map(|text| section(text)).collect::<Result<_, _>>()?);
    let (lister, start) = (Lister(code.clone(), String::new()), Instant::now());
    let text = match options.listing {
        Listing::Packets => list_packets(&bytes, &config, options.from_start),
        Listing::Flow => decode(&bytes, &config, &mut code, lister).1,
        Listing::Count => {
            format!("{} {}\n", decode(&bytes, &config, &mut code, Counter(0)).0, start.elapsed().as_secs_f64())
        }
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
