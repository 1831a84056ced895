//! A sample's stack, from whichever of its call chain, stack copy and branch records it has.

use super::attribute::Sample;
use super::machine::{AddressSpace, Machine};
use super::unwinder::Unwinder;
use crate::SymbolSource;
use crate::builder::{Builder, TRUNCATED};
use crate::profile::{Module, ModuleId, StackId};

/// Values from here up mark whose frames follow.
const FIRST_MARK: u64 = -4095i64 as u64;
const MARK_USER: u64 = -512i64 as u64;
const MARK_KERNEL: u64 = -128i64 as u64;
/// The user's frames come in a later record.
const MARK_DEFERRED: u64 = -640i64 as u64;
/// The default of `kernel.perf_event_max_stack`.
const KERNEL_CHAIN_LIMIT: usize = 127;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    User,
    Kernel,
    /// A hypervisor or a guest, of whose mappings nothing is known.
    Other,
}

#[derive(Default)]
pub struct Stacks {
    unwinder: Unwinder,
    /// Innermost first.
    frames: Vec<(Mode, u64)>,
    /// Samples whose stack copy did not lead to a root, and those that had one.
    pub unwound: (u64, u64),
}

impl Stacks {
    /// `unwinds` says whether the machine was an x86-64.
    pub fn of(
        &mut self,
        sample: &Sample,
        misc: u16,
        unwinds: bool,
        machine: &mut Machine,
        builder: &mut Builder,
        source: &mut dyn SymbolSource,
    ) -> StackId {
        let mode = match misc & 7 {
            1 => Mode::Kernel,
            0 | 2 => Mode::User,
            _ => Mode::Other,
        };
        let space = machine.space_of(sample.pid);
        let mut is_whole = self.read_chain(sample, mode);
        if self.frames.is_empty() && (mode != Mode::User || sample.registers.is_none() || !unwinds) {
            self.frames.extend(sample.address.map(|address| (mode, address)));
        }
        let user_frames = self.frames.iter().filter(|(mode, _)| *mode == Mode::User).count();
        if let Some(calls) = sample.calls.filter(|calls| !calls.rest.is_empty()) {
            // The hardware keeps 16 or 32 calls, and does not say whether there were more.
            self.frames.truncate(self.frames.len() - user_frames.saturating_sub(1));
            self.frames.extend(calls.words().step_by(3).map(|call| (Mode::User, call)));
            is_whole = false;
        } else if sample.registers.is_some() && user_frames == 0 {
            let visit = |address| self.frames.push((Mode::User, address));
            let outcome = unwinds.then(|| self.unwinder.unwind(sample, &space, &builder.tables.modules, source, visit));
            is_whole = outcome.flatten() == Some(true);
            self.unwound = (self.unwound.0 + u64::from(!is_whole), self.unwound.1 + 1);
            self.frames.extend(sample.address.filter(|_| self.frames.is_empty()).map(|address| (mode, address)));
        } else if self.frames.len() == 1 {
            is_whole = false;
        }
        self.intern(is_whole, &machine.kernel, &space, builder)
    }

    /// Returns whether the kernel followed the chain as far as it could.
    fn read_chain(&mut self, sample: &Sample, mut mode: Mode) -> bool {
        self.frames.clear();
        let Some(chain) = sample.chain else { return false };
        let mut is_first = true;
        for word in chain.words() {
            match word {
                MARK_DEFERRED => return false,
                MARK_USER => (mode, is_first) = (Mode::User, true),
                MARK_KERNEL => (mode, is_first) = (Mode::Kernel, true),
                FIRST_MARK.. => (mode, is_first) = (Mode::Other, true),
                0 => {}
                // After the first, these are return addresses, which may be on the line after the call.
                address => self.frames.push((mode, address - u64::from(!std::mem::take(&mut is_first)))),
            }
        }
        self.frames.len() != KERNEL_CHAIN_LIMIT
    }

    fn intern(&self, is_whole: bool, kernel: &AddressSpace, user: &AddressSpace, builder: &mut Builder) -> StackId {
        let placement_of = |&(mode, address): &(Mode, u64)| match mode {
            Mode::User => user.get(&address),
            Mode::Kernel => kernel.get(&address),
            Mode::Other => None,
        };
        // Without frame pointers, a chain runs on into data. Its outer end is dropped for as long as it is no code.
        let is_junk = |frame: &&(Mode, u64)| frame.0 == Mode::User && placement_of(frame).is_none() && !user.is_empty();
        let junk = self.frames.iter().skip(1).rev().take_while(is_junk).count();

        let tables = &mut builder.tables;
        let root = if (is_whole && junk == 0) || self.frames.is_empty() {
            StackId(0)
        } else {
            tables.stack(StackId(0), TRUNCATED)
        };
        self.frames.iter().rev().skip(junk).fold(root, |parent, frame @ &(mode, address)| {
            let (module, shift) = match placement_of(frame) {
                Some(placement) => (placement.module, placement.shift),
                None if mode == Mode::Kernel => {
                    (tables.module(Module { is_kernel: true, is_symbolized: true, ..Module::at(b"[kernel]") }), 0)
                }
                None => (ModuleId(0), 0),
            };
            let location = tables.location(module, address.wrapping_add(shift));
            tables.stack(parent, location)
        })
    }
}
