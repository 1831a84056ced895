//! One ring's stack, which its records change.

use std::sync::Arc;

use memtrace_format::StackId;
use memtrace_shm::python::PythonWord;
use memtrace_shm::{FrameWord, Kind, PlanKey};

use super::reader::RingRecord;
use super::scanner::NUMBERS_BEFORE_STACK;
use crate::plans::PythonPlan;
use crate::processes::HeapView;
use crate::python::{CodeParts, MixedStack, NativeFrame, PythonFrame};
use crate::trace::{FrameKey, Trace};

/// What a thread that has run Python needs besides.
struct PythonThread {
    plan: Arc<PythonPlan>,
    load_bias: u64,
    code_parts: CodeParts,
    stack: MixedStack,
}

#[derive(Default)]
pub struct RingStack {
    /// For each depth, the frame and the stack that ends there. It is empty once the thread has run Python.
    native: Vec<(FrameWord, StackId)>,
    /// The depth of the outermost native frame that is in no module.
    first_generated: Option<usize>,
    python: Option<Box<PythonThread>>,
}

impl RingStack {
    /// Applies the change in an allocation or a mapping, and returns the new stack.
    #[inline(always)]
    pub fn change(&mut self, record: &RingRecord, heap: &HeapView, trace: &mut Trace) -> StackId {
        self.first_generated.take_if(|depth| *depth >= record.detail);
        if self.first_generated.is_none() {
            let is_generated =
                |word| FrameWord(word).slot() == FrameWord::NO_MODULE && FrameWord(word) != FrameWord::TRUNCATED;
            let position = record.words_after(NUMBERS_BEFORE_STACK).position(is_generated);
            self.first_generated = position.map(|position| record.detail + position);
        }
        if let Some(python) = &mut self.python {
            change_mixed(python, record, heap, trace);
            return merge(python, trace);
        }
        self.native.truncate(record.detail);
        let mut stack = self.native.last().map_or(StackId(0), |&(_, stack)| stack);
        for word in record.words_after(NUMBERS_BEFORE_STACK).map(FrameWord) {
            // A frame of the preload library is left out, but keeps its depth, by which later records count.
            if let Some(key) = key_of(word, heap, trace) {
                stack = trace.push_frame(stack, key);
            }
            self.native.push((word, stack));
        }
        stack
    }

    /// Such code can be replaced, so equal words need not mean an equal stack.
    pub fn has_generated_code(&self) -> bool {
        self.first_generated.is_some()
    }

    /// Gives its frames new stacks, after the trace has forgotten the old ones.
    pub fn define_again(&mut self, heap: &HeapView, trace: &mut Trace) {
        if let Some(python) = &mut self.python {
            python.stack.forget_merged();
        }
        let mut parent = StackId(0);
        for (word, stack) in &mut self.native {
            parent = key_of(*word, heap, trace).map_or(parent, |key| trace.push_frame(parent, key));
            *stack = parent;
        }
    }

    /// Takes a record of one of the kinds that only prepare a stack.
    pub fn prepare(&mut self, record: &RingRecord, heap: &mut HeapView, trace: &mut Trace) {
        match (record.kind, &mut self.python) {
            (Kind::PythonFrames, Some(python)) => {
                let version = python.plan.interpreter.minor_version;
                let frames = record.words_after(0).map(PythonWord).map(|word| PythonFrame {
                    key: heap.python_codes.key_of(word, version, trace),
                    is_entry: word.is_entry(),
                });
                python.stack.change_python(record.detail, frames);
            }
            (Kind::PythonCodePart, Some(python)) => python.code_parts.append(record.number(0), &record.text_after(1)),
            (Kind::PythonCode, Some(python)) => {
                let numbers = std::array::from_fn(|index| record.number(index));
                heap.python_codes.define(numbers, std::mem::take(&mut python.code_parts));
            }
            (Kind::Interpreter, _) => self.begin_python(PlanKey(record.number(0)), record.number(1), heap, trace),
            _ => {}
        }
    }

    fn begin_python(&mut self, key: PlanKey, load_bias: u64, heap: &mut HeapView, trace: &mut Trace) {
        let Some(plan) = trace.python_plan(key) else { return };
        heap.python_base_type = plan.base_type.map(|address| address.wrapping_add(load_bias));
        let stack = self.python.take().map(|earlier| earlier.stack).unwrap_or_default();
        let mut python = PythonThread { plan, load_bias, code_parts: CodeParts::default(), stack };
        if !self.native.is_empty() {
            let frames: Vec<_> =
                self.native.drain(..).map(|(word, _)| classify(&python.plan, load_bias, word, heap, trace)).collect();
            python.stack.change_native(0, frames.into_iter());
        }
        self.python = Some(Box::new(python));
    }
}

#[inline(never)]
fn change_mixed(python: &mut PythonThread, record: &RingRecord, heap: &HeapView, trace: &mut Trace) {
    let PythonThread { plan, load_bias, stack, .. } = python;
    let frames =
        record.words_after(NUMBERS_BEFORE_STACK).map(|word| classify(plan, *load_bias, FrameWord(word), heap, trace));
    stack.change_native(record.detail, frames);
}

#[inline(always)]
fn classify(plan: &PythonPlan, load_bias: u64, word: FrameWord, heap: &HeapView, trace: &mut Trace) -> NativeFrame {
    let address = word.address().wrapping_sub(load_bias);
    match key_of(word, heap, trace) {
        None => NativeFrame::Dropped,
        Some(key) if word == FrameWord::TRUNCATED => NativeFrame::Shown(key),
        Some(key) if word.slot() == FrameWord::NO_MODULE => NativeFrame::Interpreter(key),
        Some(key) if plan.interpreter_loop.iter().any(|part| part.contains(&address)) => NativeFrame::Loop(key),
        Some(key) if plan.has_own_code_at(address) => NativeFrame::Interpreter(key),
        Some(key) => NativeFrame::Shown(key),
    }
}

#[inline(never)]
fn merge(python: &mut PythonThread, trace: &mut Trace) -> StackId {
    python.stack.merge(|parent, key| trace.push_frame(parent, key))
}

/// `None` for a frame of the preload library.
#[inline(always)]
fn key_of(word: FrameWord, heap: &HeapView, trace: &mut Trace) -> Option<FrameKey> {
    if word.slot() > FrameWord::OWN_MODULE {
        Some(heap.module_in_slot(word.slot()).key_of(word.address()))
    } else {
        (word.slot() == FrameWord::NO_MODULE).then(|| key_outside_modules(word, heap, trace))
    }
}

#[inline(never)]
fn key_outside_modules(word: FrameWord, heap: &HeapView, trace: &mut Trace) -> FrameKey {
    match heap.local_pid.filter(|_| word != FrameWord::TRUNCATED) {
        Some(pid) => trace.generated_frame(pid, word.address()).key,
        None => FrameKey::outside_modules(word.address()),
    }
}
