//! Builds a sample's stack from whichever of its call chain, stack copy and hardware call stack it has.
//!
//! The call chain comes first, and has the kernel's frames. The user's frames come from the hardware's call stack if
//! there is one, else from the chain, else from unwinding the copy. A stack that is not known to reach its root is put
//! under the mark for truncated stacks.

use memtrace_binaries::arch::Architecture;
use memtrace_binaries::arch::aarch64::Aarch64;
use memtrace_binaries::arch::x86_64::X86_64;
use memtrace_binaries::{AddressMap, RuntimeAddress};
use memtrace_model::diagnostic;
use memtrace_model::units::count;
use memtrace_perf::{ChainEntry, CpuMode, EventAttribute, Sample};

use super::features::Features;
use super::machine::Machine;
use super::modules::MappedModule;
use super::unwinder::Unwinder;
use crate::build::Builder;
use crate::import::perf_samples::DEFAULT_CHAIN_LIMIT;
use crate::profile::{Module, ModuleId, StackId, TRUNCATED};
use crate::symbolize::SymbolSource;

/// A few copies always fail to unwind: in the vdso, or while the program is being loaded. One in this many may.
const TOLERATED_FAILURE_RATIO: u64 = 20;

#[derive(Clone, Copy)]
struct Frame {
    mode: CpuMode,
    /// It lies inside an instruction.
    address: RuntimeAddress,
}

impl Frame {
    fn user(address: RuntimeAddress) -> Self {
        Self { mode: CpuMode::User, address }
    }
}

#[derive(Default)]
pub struct StackBuilder {
    x86_64: Unwinder<X86_64>,
    aarch64: Unwinder<Aarch64>,
    /// The frames of the current sample, innermost first.
    frames: Vec<Frame>,
    /// The last sample's frames from its root on, each with the stack that ends there. Most of them come again.
    last_path: Vec<((ModuleId, u64), StackId)>,
    last_root: StackId,
    has_met_kernel: bool,
    stack_copies: u64,
    /// The copies that did not lead to a root.
    failed_copies: u64,
}

impl StackBuilder {
    pub fn stack_of(
        &mut self,
        sample: &Sample,
        attribute: &EventAttribute,
        features: &Features,
        machine: &Machine,
        builder: &mut Builder,
        symbols: &mut dyn SymbolSource,
    ) -> StackId {
        let no_mappings = AddressMap::default();
        let user_map = machine.address_map(sample.thread.pid).unwrap_or(&no_mappings);
        let architecture = features.architecture.as_deref().unwrap_or(X86_64::NAME);
        let can_unwind = [X86_64::NAME, Aarch64::NAME].contains(&architecture);
        let sampled_frame = sample.ip.map(|address| Frame { mode: sample.cpu_mode, address });

        let mut is_complete = self.read_chain(sample, attribute);
        let unwinding_gives_ip = sample.cpu_mode == CpuMode::User && sample.user_registers.is_some() && can_unwind;
        if self.frames.is_empty() && !unwinding_gives_ip {
            self.frames.extend(sampled_frame);
        }
        let user_frames = self.frames.iter().filter(|frame| frame.mode == CpuMode::User).count();
        if let Some(calls) = sample.hardware_call_stack {
            // These replace all but the innermost of the user's frames.
            self.frames.truncate(self.frames.len() - user_frames.saturating_sub(1));
            self.frames.extend(calls.call_sites().map(Frame::user));
            // The hardware keeps 16 or 32 calls, and does not say whether there were more.
            is_complete = false;
        } else if sample.user_registers.is_some() && user_frames == 0 {
            let visit = |address| self.frames.push(Frame::user(address));
            is_complete = match architecture {
                X86_64::NAME => self.x86_64.unwind(sample, user_map, &builder.tables, symbols, visit),
                Aarch64::NAME => self.aarch64.unwind(sample, user_map, &builder.tables, symbols, visit),
                _ => false,
            };
            self.stack_copies += 1;
            self.failed_copies += u64::from(!is_complete);
            if self.frames.is_empty() {
                self.frames.extend(sampled_frame);
            }
        } else if self.frames.len() == 1 {
            is_complete = false;
        }
        // Listing the kernel's symbols takes as long as reading a few hundred megabytes of samples.
        if let Some(frame) = self.frames.first().filter(|frame| frame.mode == CpuMode::Kernel && !self.has_met_kernel)
            && let Some((module, _)) = machine.kernel_map().resolve(frame.address)
        {
            self.has_met_kernel = true;
            symbols.prepare(builder.tables.module(module.id));
        }
        self.intern(is_complete, machine.kernel_map(), user_map, builder)
    }

    /// Starts the frames afresh from the call chain. Returns whether the kernel followed that as far as it could.
    fn read_chain(&mut self, sample: &Sample, attribute: &EventAttribute) -> bool {
        self.frames.clear();
        let Some(chain) = sample.call_chain else { return false };
        let mut mode = sample.cpu_mode;
        let mut is_return_address = false;
        for entry in chain.entries() {
            match entry {
                ChainEntry::Deferred => return false,
                ChainEntry::Context(context) => {
                    mode = context;
                    is_return_address = false;
                }
                ChainEntry::Address(0) => {}
                ChainEntry::Address(address) => {
                    // A return address may be on the line after the call.
                    self.frames.push(Frame { mode, address: address - u64::from(is_return_address) });
                    is_return_address = true;
                }
            }
        }
        let limit = match attribute.sample_max_stack {
            0 => DEFAULT_CHAIN_LIMIT,
            chosen => chosen.into(),
        };
        self.frames.len() != limit
    }

    fn intern(
        &mut self,
        is_complete: bool,
        kernel_map: &AddressMap<MappedModule>,
        user_map: &AddressMap<MappedModule>,
        builder: &mut Builder,
    ) -> StackId {
        let resolve = |frame: &Frame| match frame.mode {
            CpuMode::User => user_map.resolve(frame.address),
            CpuMode::Kernel => kernel_map.resolve(frame.address),
            CpuMode::Other => None,
        };
        // Without frame pointers, a chain runs on into data. Its outer end is dropped for as long as it is no code.
        let is_junk = |frame: &&Frame| frame.mode == CpuMode::User && resolve(frame).is_none() && !user_map.is_empty();
        let junk_frames = self.frames.iter().skip(1).rev().take_while(is_junk).count();

        let tables = &mut builder.tables;
        let mut stack = StackId(0);
        if !self.frames.is_empty() && (!is_complete || junk_frames > 0) {
            stack = tables.intern_stack(stack, TRUNCATED);
        }
        if std::mem::replace(&mut self.last_root, stack) != stack {
            self.last_path.clear();
        }
        for (depth, frame) in self.frames.iter().rev().skip(junk_frames).enumerate() {
            let (module, address) = match resolve(frame) {
                Some((module, address)) => (module.id, address),
                None if frame.mode == CpuMode::Kernel => {
                    let unknown_kernel = Module { is_kernel: true, is_symbolized: true, ..Module::at(b"[kernel]") };
                    (tables.intern_module(unknown_kernel), frame.address)
                }
                None => (ModuleId(0), frame.address),
            };
            if self.last_path.get(depth).is_none_or(|(place, _)| *place != (module, address)) {
                let location = tables.intern_address(module, address);
                self.last_path.truncate(depth);
                self.last_path.push(((module, address), tables.intern_stack(stack, location)));
            }
            stack = self.last_path[depth].1;
        }
        stack
    }

    /// Says so if many copies could not be unwound.
    pub fn finish(self, builder: &mut Builder) {
        if self.failed_copies * TOLERATED_FAILURE_RATIO > self.stack_copies {
            let message = format!(
                "{} of {} stack copies lead to no root: a binary is missing, the copy was too small \
                 (try --call-graph dwarf,65528), or the machine was neither x86-64 nor aarch64",
                count(self.failed_copies),
                count(self.stack_copies)
            );
            builder.metadata.diagnose(diagnostic::TRUNCATED_STACKS, message);
        }
    }
}
