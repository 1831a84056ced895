//! Recognises a CPython by its exports, which a stripped one has too.

use std::ops::Range;

use memtrace_shm::python::{Interpreter, Layout};
use object::{Object, ObjectSection};
use rangemap::RangeSet;

use super::code::Code;
use super::symbols::Symbol;
use crate::cli::PythonDetail;
use crate::module_names::is_interpreter_file;

pub const LOOP: &str = "_PyEval_EvalFrameDefault";
/// Only a free-threaded build has this.
const FREE_THREADED_MARKER: &str = "_Py_DecRefShared";
/// Only a build with `Py_TRACE_REFS` has this, and its objects have longer headers.
const TRACE_REFS_MARKER: &str = "PyModule_Create2TraceRefs";
/// The lowest byte of `Py_Version` from which the structures no longer change: the first release candidate.
const FIRST_STABLE_LEVEL: u8 = 0xc0;

/// An interpreter whose frames can be read. The addresses are image addresses.
pub struct PythonPlan {
    pub interpreter: Interpreter,
    /// The function that runs bytecode, with the parts that the compiler has moved out of it.
    pub interpreter_loop: Vec<Range<u64>>,
    /// The type `object`, if objects are to be recorded.
    pub base_type: Option<u64>,
    /// The code whose frames give way to Python's, in order.
    own_code: Vec<Range<u64>>,
}

impl PythonPlan {
    #[inline]
    pub fn has_own_code_at(&self, address: u64) -> bool {
        let first_not_before = self.own_code.partition_point(|range| range.end <= address);
        self.own_code.get(first_not_before).is_some_and(|range| range.start <= address)
    }
}

pub fn has_interpreter(symbols: &[Symbol]) -> bool {
    symbols.iter().any(|symbol| symbol.name == LOOP.as_bytes())
}

/// The error says what the interpreter is, if its frames cannot be read.
pub fn plan(
    elf: &object::File,
    file_name: &str,
    symbols: &[Symbol],
    code: &Code,
    detail: PythonDetail,
) -> Result<PythonPlan, String> {
    let is_pythons = |symbol: &&Symbol| symbol.name.starts_with(b"Py") || symbol.name.starts_with(b"_Py");
    let own: Vec<_> = symbols.iter().filter(is_pythons).collect();
    let find = |name: &str| Some(own.iter().find(|symbol| symbol.name == name.as_bytes())?.addresses.start);
    let minor_version = match find("Py_Version").and_then(|address| version_at(elf, address)) {
        Some([level, _, minor, 3]) if level < FIRST_STABLE_LEVEL => {
            return Err(format!("a preview of Python 3.{minor}"));
        }
        Some([_, _, minor, 3]) => minor.into(),
        Some(_) => return Err("an unknown Python".into()),
        // These came with 3.10 and with 3.9.
        None if find("Py_NewRef").is_some() && find("PyCode_GetCode").is_none() => 10,
        None if find("PyFrame_GetBack").is_some() && find("Py_NewRef").is_none() => 9,
        None => return Err("a Python before 3.9".into()),
    };
    if find(FREE_THREADED_MARKER).is_some() {
        return Err(format!("a free-threaded Python 3.{minor_version}"));
    }
    if Layout::of(minor_version).is_none() {
        return Err(format!("Python 3.{minor_version}"));
    }
    if find(TRACE_REFS_MARKER).is_some() {
        return Err(format!("a Python 3.{minor_version} that traces references"));
    }
    let need = |name: &str| find(name).ok_or_else(|| format!("a Python 3.{minor_version} without {name}"));
    let need_if = |is_needed: bool, name: &str| if is_needed { need(name) } else { Ok(0) };
    // Such a build asserts that whoever sets a tracer holds the GIL.
    let is_debug_build = find("_Py_NegativeRefcount").is_some();
    let interpreter = Interpreter {
        minor_version,
        own_thread_state: need("PyGILState_GetThisThreadState")?,
        is_finalizing: need(if minor_version < 13 { "_Py_IsFinalizing" } else { "Py_IsFinalizing" })?,
        running_thread_state: need_if(minor_version < 12, "_PyThreadState_UncheckedGet")?,
        newest_interpreter: need("PyInterpreterState_Head")?,
        main_interpreter: need("PyInterpreterState_Main")?,
        get_allocator: need_if(detail == PythonDetail::Objects, "PyMem_GetAllocator")?,
        set_allocator: need_if(detail == PythonDetail::Objects, "PyMem_SetAllocator")?,
        set_tracer: need_if(
            detail == PythonDetail::Objects && minor_version >= 14 && !is_debug_build,
            "PyRefTracer_SetTracer",
        )?,
    };
    // A program that has CPython linked in keeps the frames of its own functions.
    let own_code: RangeSet<_> = if is_interpreter_file(file_name) {
        code.segments().collect()
    } else {
        own.iter().map(|symbol| symbol.addresses.clone()).filter(|addresses| !addresses.is_empty()).collect()
    };
    let base_type = find("PyBaseObject_Type").filter(|_| detail == PythonDetail::Objects);
    Ok(PythonPlan {
        base_type,
        interpreter,
        interpreter_loop: code.with_moved_parts(need(LOOP)?),
        own_code: own_code.into_iter().collect(),
    })
}

/// The release level, and the micro, minor and major version.
fn version_at(elf: &object::File, address: u64) -> Option<[u8; 4]> {
    elf.sections().find_map(|section| section.data_range(address, 4).ok()??.try_into().ok())
}
