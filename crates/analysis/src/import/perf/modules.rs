//! Decides which module a mapping is of, and how addresses in it are counted.

use memtrace_binaries::Placement;
use memtrace_binaries::arch::x86_64::KERNEL_TEXT_ADDRESS;
use memtrace_perf::sideband::{FileId, Mmap};

use super::features::Features;
use crate::build::Builder;
use crate::profile::{Module, ModuleId};
use crate::symbolize::stand_ins::{KERNEL, jit_map_of};

/// The paths of executable memory that has no file start with one of these.
const ANONYMOUS_PREFIXES: [&[u8]; 6] = [b"//anon", b"/dev/zero", b"/memfd:", b"/anon_hugepage", b"[heap]", b"[anon"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MappedModule {
    pub id: ModuleId,
    /// The code has no file, as from a JIT compiler.
    pub is_generated: bool,
}

/// Whether the mapping is in the kernel's address space, which all processes share.
pub fn is_kernel(mmap: &Mmap) -> bool {
    mmap.path.starts_with(KERNEL.as_bytes()) || mmap.thread.pid == Mmap::KERNEL_PID
}

/// Adds the mapping's module to the trace, and says where it lies.
pub fn place(mmap: &Mmap, features: &Features, builder: &mut Builder) -> Placement<MappedModule> {
    let &Mmap { path, start, file_offset, .. } = mmap;
    let build_id = |path: &[u8]| match mmap.file_id {
        FileId::BuildId(id) if !id.is_empty() => Some(hex::encode(id)),
        _ => features.build_ids.get(path).cloned(),
    };
    let is_generated = ANONYMOUS_PREFIXES.iter().any(|prefix| path.starts_with(prefix));
    let mut add = |module| MappedModule { id: builder.tables.intern_module(module), is_generated };

    if path.starts_with(KERNEL.as_bytes()) {
        let id = build_id(KERNEL.as_bytes());
        let kernel = Module { is_kernel: true, is_symbolized: id.is_none(), id, ..Module::at(KERNEL.as_bytes()) };
        // Here the offset is the runtime address of `_text`. Counting from that undoes the randomization.
        let text = if file_offset == 0 { start } else { file_offset };
        Placement::with_load_bias(add(kernel), text.wrapping_sub(KERNEL_TEXT_ADDRESS))
    } else if is_kernel(mmap) {
        let kernel_module = Module { is_kernel: true, is_symbolized: true, id: build_id(path), ..Module::at(path) };
        Placement::with_load_bias(add(kernel_module), start)
    } else if is_generated {
        // A JIT compiler's map names runtime addresses.
        Placement::with_load_bias(add(Module::at(jit_map_of(mmap.thread.pid).as_bytes())), 0)
    } else {
        let file = Module::at(path.strip_suffix(b" (deleted)").unwrap_or(path));
        Placement::at_file_offset(
            add(Module { id: build_id(path), uses_file_offsets: true, ..file }),
            start,
            file_offset,
        )
    }
}
