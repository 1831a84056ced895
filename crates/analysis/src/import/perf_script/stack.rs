//! Gathers the frames of one sample, which come innermost first.

use memtrace_binaries::demangle::{demangle, is_mangled};

use super::fields::Frame;
use crate::import::perf_samples::DEFAULT_CHAIN_LIMIT;
use crate::profile::{CodeTables, Module, ModuleId, NamedFrame, StackId, TRUNCATED};

const INLINED: &str = "inlined";
/// No program has an address from here on.
const MIN_CERTAIN_KERNEL_ADDRESS: u64 = 0xff00 << 48;
/// perf ends a chain with this where it could not unwind a stack copy any further.
const UNREADABLE_RETURN_ADDRESS: u64 = u64::MAX;

struct OwnedFrame {
    address: u64,
    symbol: Option<String>,
    module: ModuleId,
    is_inlined: bool,
    /// From the line that `-F +srcline` adds.
    source: Option<(String, u32)>,
}

#[derive(Default)]
pub struct SampleStack {
    frames: Vec<OwnedFrame>,
}

impl SampleStack {
    pub fn depth(&self) -> usize {
        self.frames.len()
    }

    pub fn push(&mut self, Frame { address, symbol, object }: Frame, tables: &mut CodeTables) {
        let is_inlined = object == Some(INLINED);
        let is_kernel = (MIN_CERTAIN_KERNEL_ADDRESS..UNREADABLE_RETURN_ADDRESS).contains(&address)
            || object.is_some_and(is_kernel_object);
        let path = object.filter(|&path| !is_inlined && path != "[unknown]").or(is_kernel.then_some("[kernel]"));
        let module = path
            .map(|path| tables.intern_module(Module { is_kernel, is_symbolized: true, ..Module::at(path.as_bytes()) }));
        let symbol =
            symbol.map(|name| if is_mangled(name.as_bytes()) { demangle(name.as_bytes()) } else { name.into() });
        self.frames.push(OwnedFrame { address, symbol, module: module.unwrap_or_default(), is_inlined, source: None });
    }

    /// Reads `FILE:LINE`, or `OBJECT[ADDRESS]` where perf found none. `None` for any other line.
    pub fn add_source_line(&mut self, text: &str) -> Option<()> {
        let frame = self.frames.last_mut()?;
        let (text, is_inlined) = text.strip_suffix(" (inlined)").map_or((text, false), |text| (text, true));
        frame.is_inlined |= is_inlined;
        if !text.ends_with(']') {
            let (file, line) = text.trim().rsplit_once(':')?;
            let line = line.parse().ok()?;
            frame.source = (!["", "??"].contains(&file)).then(|| (file.into(), line));
        }
        Some(())
    }

    /// Returns the stack, and starts an empty one.
    pub fn take(&mut self, tables: &mut CodeTables) -> StackId {
        // Without frame pointers, a chain runs on into data. Its outer end is dropped for as long as it is no code.
        let is_junk = |frame: &&OwnedFrame| frame.symbol.is_none() && frame.module == ModuleId(0);
        let has_names = !self.frames.iter().all(|frame| is_junk(&frame));
        let junk_frames = if has_names { self.frames.iter().rev().take_while(is_junk).count() } else { 0 };
        let is_at_limit = self.frames.iter().filter(|frame| !frame.is_inlined).count() == DEFAULT_CHAIN_LIMIT;
        let mut stack = StackId(0);
        if junk_frames > 0 || is_at_limit || self.frames.len() == 1 {
            stack = tables.intern_stack(stack, TRUNCATED);
        }
        // An inlined frame is in the module of the frame around it, which has the same address.
        let mut outer = (0, ModuleId(0));
        for OwnedFrame { address, symbol, module, is_inlined, source } in self.frames.drain(..).rev().skip(junk_frames)
        {
            let module = if is_inlined && outer.0 == address { outer.1 } else { module };
            outer = (address, module);
            let (file, line) = source.as_ref().map_or((None, 0), |(file, line)| (Some(file.as_str()), *line));
            let location = match &symbol {
                Some(function) => tables.intern_location(module, 0, [NamedFrame { function, file, line }]),
                None => tables.intern_address(module, address),
            };
            stack = tables.intern_stack(stack, location);
        }
        stack
    }
}

fn is_kernel_object(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.starts_with("[kernel") || name.starts_with("vmlinux") || name.ends_with(".ko") || name.contains(".ko.")
}
