//! Turns a copy of a thread's stack into a stack of the file. The copy itself is never stored.

use memtrace_format::{ModuleId, Record, StackId};
use rustc_hash::FxHashMap;

use super::binaries::build_id_of;
use super::named_code::NamedCode;
use super::stacks::{FrameKey, Placement};
use super::transcript::Transcript;
use crate::code::{Atlas, Region, Role};
use crate::perf::StackSample;

/// Stands for the preload library's own work, which the program would not have done.
const HEAP_TRACING: (u64, &str) = (1, "[heap tracing]");

pub struct Snapshots {
    pub atlas: Atlas,
    /// By code.
    placements: FxHashMap<usize, Placement>,
    kernel: Option<NamedCode>,
    vdso: NamedCode,
    heap_tracing: Option<StackId>,
}

impl Snapshots {
    pub fn new(sees_kernel: bool) -> Self {
        let (atlas, placements) = Default::default();
        Self {
            atlas,
            placements,
            kernel: sees_kernel.then(NamedCode::kernel),
            vdso: NamedCode::vdso(),
            heap_tracing: None,
        }
    }

    /// The process is in the roster.
    pub fn stack(&mut self, pid: u32, snapshot: &StackSample, transcript: &mut Transcript) -> StackId {
        let space = &transcript.roster[&pid].space;
        // In the middle of an exec, the registers are still those of the last program.
        let registers = snapshot.registers.filter(|it| snapshot.kernel_frames.is_empty() || space.contains_key(&it.ip));
        let (addresses, outcome) =
            registers.map(|registers| self.atlas.unwind(pid, space, registers, &snapshot.stack)).unwrap_or_default();
        let mut frames: Vec<_> = addresses.into_iter().map(|address| (address, space.get(&address).copied())).collect();

        let role = |frame: &(u64, Option<Region>)| frame.1.map_or(Role::Generated, |it| self.atlas.codes[it.code].role);
        if let Some(first) = frames.iter().position(|frame| role(frame) == Role::Preload) {
            // Its other callees are the functions that it stands in for, whose time is the program's.
            if frames[..first].iter().all(|frame| role(frame) == Role::Loader) {
                return self.heap_tracing(transcript);
            }
            frames.retain(|frame| role(frame) != Role::Preload);
        }

        let mut stack = StackId(0);
        if !outcome.is_complete {
            stack = transcript.child(stack, FrameKey::TRUNCATED);
        }
        for (address, region) in frames.into_iter().rev() {
            let frame = self.frame(pid, address, region, transcript);
            stack = transcript.child(stack, frame);
        }
        for (depth, &address) in snapshot.kernel_frames.iter().enumerate().rev() {
            let Some(kernel) = &mut self.kernel else { break };
            let frame = kernel.frame(address.saturating_sub(u64::from(depth > 0)), transcript);
            // Frames without names would only repeat one another.
            if depth == 0 || frame != kernel.frame(snapshot.kernel_frames[depth - 1], transcript) {
                stack = transcript.child(stack, frame);
            }
        }
        stack
    }

    fn heap_tracing(&mut self, transcript: &mut Transcript) -> StackId {
        *self.heap_tracing.get_or_insert_with(|| {
            let (address, name) = HEAP_TRACING;
            transcript.record(Record::Symbol { module: ModuleId(0), address, name: name.into() });
            transcript.child(StackId(0), Placement::default().key_of(address))
        })
    }

    fn frame(&mut self, pid: u32, address: u64, region: Option<Region>, transcript: &mut Transcript) -> FrameKey {
        let Some(region) = region.filter(|region| self.atlas.codes[region.code].role != Role::Generated) else {
            return Placement::default().key_of(address % (1 << 48));
        };
        let (code, offset) = (&self.atlas.codes[region.code], address.wrapping_add(region.shift));
        let layout = code.tables(pid).map(|tables| &tables.layout);
        let in_file = layout.and_then(|layout| layout.image_address_of(offset));
        if code.role == Role::Vdso {
            return self.vdso.frame(in_file.unwrap_or(0), transcript);
        }
        let first_address = layout.map_or(0, |layout| layout.first_address());
        let placement = self.placements.entry(region.code).or_insert_with(|| {
            let file = layout.and_then(|_| code.open(pid));
            let module =
                transcript.module_of_file(code.path.clone(), file.as_ref().and_then(build_id_of), file, Some(pid));
            transcript.stacks.place(module, first_address, 0)
        });
        placement.key_of(in_file.unwrap_or(first_address.wrapping_add(offset)))
    }
}
