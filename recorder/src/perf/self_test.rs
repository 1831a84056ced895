//! Captures a known loop with Intel PT and decodes it, for `--doctor`.

use std::hint::black_box;

use anyhow::{Result, ensure};
use memtrace_pt::{Block, BlockCache, CodeReader, Config, Decoder, Event, FlowSink, StopReason};

use super::{DEVICES, IntelPt, Session};
use crate::procfs;

const CALLS: u64 = 1000;

#[inline(never)]
extern "C" fn probe(number: u64) -> u64 {
    black_box(number) + 1
}

struct OwnCode;

impl CodeReader for OwnCode {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let bytes = procfs::memory(std::process::id(), address, buffer.len());
        buffer[..bytes.len()].copy_from_slice(&bytes);
        bytes.len()
    }
}

#[derive(Default)]
struct Counts {
    calls: u64,
    gaps: u64,
}

impl FlowSink for Counts {
    fn block(&mut self, block: &Block) {
        self.calls += u64::from(block.start == probe as *const () as u64);
    }

    fn event(&mut self, event: Event) {
        self.gaps += u64::from(matches!(event, Event::Gap(_)));
    }
}

fn check(streams: impl Iterator<Item = Vec<u8>>) -> Result<String> {
    let (config, mut blocks, mut counts) = (Config::default(), BlockCache::default(), Counts::default());
    for bytes in streams {
        let mut decoder = Decoder::new(&bytes, &config);
        while decoder.run(&mut blocks, &mut OwnCode, &mut counts) != StopReason::End {}
    }
    let Counts { calls, gaps } = counts;
    ensure!(
        (calls, gaps) == (CALLS, 0),
        "its self-test found {calls} of {CALLS} calls and {gaps} gaps; please report this"
    );
    Ok(format!("its self-test found all {CALLS} calls"))
}

pub fn run() -> Result<String> {
    let mut session = Session::new(None, false, Some(IntelPt::find(DEVICES.as_ref(), 256 << 10, false)?))?;
    session.follow(0, false)?;
    black_box((0..CALLS).fold(0, |number, _| probe(number)));
    check(session.end_flow().into_iter().map(|(_, (_, bytes))| bytes))
}

#[cfg(test)]
mod tests {
    use memtrace_pt::{Encoder, ExecutionMode, Instruction, InstructionKind};

    use super::*;

    #[test]
    fn it_passes_only_with_every_call() {
        let packets = |calls| {
            let mut encoder = Encoder::default();
            let at = |address| {
                Instruction::decode(&procfs::memory(std::process::id(), address, 15), address, ExecutionMode::Bits64)
            };
            for _ in 0..calls {
                let plain = |it: &Instruction| at(it.next).filter(|_| it.kind == InstructionKind::Plain);
                let path = std::iter::successors(at(probe as *const () as u64), plain);
                path.for_each(|it| encoder.step(&it, (it.kind == InstructionKind::Plain).then_some(it.next), 0));
            }
            [encoder.take_bytes()].into_iter()
        };
        assert!(check(packets(CALLS)).is_ok() && check(packets(CALLS - 1)).is_err());
    }
}
