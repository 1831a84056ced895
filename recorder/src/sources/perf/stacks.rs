//! Turns a copy of a thread's stack into a stack of the file. The copy itself is never stored.

use memtrace_format::{ModuleId, Record, StackId};
use rustc_hash::FxHashMap;

use super::named_code::NamedCode;
use crate::module_cache::{CodeMap, ModuleCache, ModuleHandle, ModuleKind};
use crate::perf::StackSample;
use crate::trace::{FrameKey, KeyBias, ModuleFile, Trace, build_id_of};

/// The frame that stands for the preload library's own work, which the program would not have done.
const HEAP_TRACING_NAME: &str = "[heap tracing]";
const HEAP_TRACING_ADDRESS: u64 = 1;

struct UserFrame {
    address: u64,
    /// Code that is in no mapping counts as generated.
    kind: ModuleKind,
    /// The module, and the offset in its file.
    in_file: Option<(ModuleHandle, u64)>,
}

impl UserFrame {
    fn is_generated(&self) -> bool {
        self.kind == ModuleKind::Generated && self.in_file.is_some()
    }
}

pub struct SampleUnwinder {
    /// These take addresses as a module's file numbers them. A module has a second once its file has been read.
    key_biases: FxHashMap<(ModuleHandle, bool), KeyBias>,
    kernel: Option<NamedCode>,
    vdso: NamedCode,
    pub heap_tracing: Option<StackId>,
}

impl SampleUnwinder {
    pub fn new(has_kernel_frames: bool) -> Self {
        Self {
            key_biases: FxHashMap::default(),
            kernel: has_kernel_frames.then(NamedCode::kernel),
            vdso: NamedCode::vdso(),
            heap_tracing: None,
        }
    }

    pub fn unwind(
        &mut self,
        pid: u32,
        sample: &StackSample,
        code_map: &CodeMap,
        modules: &mut ModuleCache,
        trace: &mut Trace,
    ) -> StackId {
        // In the middle of an exec, the registers are still those of the last program.
        let is_in_kernel = !sample.kernel_frames.is_empty();
        let registers =
            sample.registers.filter(|registers| !is_in_kernel || code_map.placement(registers.ip).is_some());
        let is_trampoline = |address| trace.generated_frame(pid, address).lacks_frame_pointer;
        let (addresses, walk) = registers
            .map(|registers| modules.unwind(pid, code_map, registers, &sample.stack, is_trampoline))
            .unwrap_or_default();
        let locate = |address| {
            let in_file = code_map.resolve(address);
            UserFrame {
                address,
                kind: in_file.map_or(ModuleKind::Generated, |(module, _)| modules[module].kind),
                in_file,
            }
        };
        let frames: Vec<_> = addresses.into_iter().map(locate).collect();

        // The preload library calls the loader for its own work. Its other callees are the functions that it stands in
        // for, whose time is the program's.
        let innermost = frames.iter().find(|frame| frame.kind != ModuleKind::Loader);
        if innermost.is_some_and(|frame| frame.kind == ModuleKind::Preload) {
            return self.heap_tracing_stack(trace);
        }

        let mut stack = StackId(0);
        if !walk.is_complete {
            stack = trace.push_frame(stack, FrameKey::TRUNCATED);
        }
        let mut is_python =
            |frame: &UserFrame| frame.is_generated() && trace.generated_frame(pid, frame.address).is_python;
        let has_python = frames.iter().any(&mut is_python);
        let is_interpreter = |frame: &UserFrame| frame.in_file.is_some_and(|(module, _)| modules[module].is_python);
        trace.blind_spots.python_samples.note(has_python, frames.iter().any(is_interpreter));
        let is_shown = |frame: &&UserFrame| frame.kind != ModuleKind::Preload && !(has_python && is_interpreter(frame));
        for frame in frames.iter().rev().filter(is_shown) {
            let key = self.key_of(pid, frame, modules, trace);
            stack = trace.push_frame(stack, key);
        }
        self.push_kernel_frames(stack, &sample.kernel_frames, trace)
    }

    /// Whether the stack stands for the preload library's own work.
    pub fn is_heap_tracing(&self, stack: StackId) -> bool {
        self.heap_tracing == Some(stack)
    }

    fn push_kernel_frames(&mut self, mut stack: StackId, addresses: &[u64], trace: &mut Trace) -> StackId {
        let Some(kernel) = &mut self.kernel else { return stack };
        for (depth, &address) in addresses.iter().enumerate().rev() {
            // All but the innermost are return addresses, which may lie just after their function.
            let key = kernel.key_of(address.saturating_sub(u64::from(depth > 0)), trace);
            // Frames without names would only repeat one another.
            if depth == 0 || key != kernel.key_of(addresses[depth - 1], trace) {
                stack = trace.push_frame(stack, key);
            }
        }
        stack
    }

    fn heap_tracing_stack(&mut self, trace: &mut Trace) -> StackId {
        *self.heap_tracing.get_or_insert_with(|| {
            let address = HEAP_TRACING_ADDRESS;
            trace.writer.write(Record::Symbol { module: ModuleId(0), address, name: HEAP_TRACING_NAME.into() });
            trace.push_frame(StackId(0), FrameKey::outside_modules(address))
        })
    }

    fn key_of(&mut self, pid: u32, frame: &UserFrame, modules: &ModuleCache, trace: &mut Trace) -> FrameKey {
        let Some((handle, offset)) = frame.in_file else { return FrameKey::outside_modules(frame.address) };
        if frame.is_generated() {
            return trace.generated_frame(pid, frame.address).key;
        }
        let module = &modules[handle];
        let layout = module.unwind_tables(pid).map(|tables| &tables.layout);
        let image_address = layout.and_then(|layout| layout.image_address_of(offset));
        if frame.kind == ModuleKind::Vdso {
            return self.vdso.key_of(image_address.unwrap_or(0), trace);
        }
        let first_address = layout.map_or(0, |layout| layout.first_address());
        let bias = self.key_biases.entry((handle, layout.is_some())).or_insert_with(|| {
            let file = layout.and_then(|_| module.open(pid));
            let build_id = file.as_ref().and_then(build_id_of);
            let source = ModuleFile { path: module.path.clone(), build_id, file, pid: Some(pid) };
            let id = trace.modules.intern(source, &mut trace.writer);
            trace.stacks.place_module(id, first_address, 0)
        });
        bias.key_of(image_address.unwrap_or(first_address.wrapping_add(offset)))
    }
}
