//! A stack in ordinary memory, on which tests play the calls and returns of compiled functions.
//!
//! As on a real stack, a function's locals are not cleared, so the words of earlier calls survive in them.

use super::frame::CallSite;
use super::rule::{Rule, RuleKind};

const WORD_BYTES: u64 = 8;
const STACK_WORDS: usize = 1 << 16;

/// The prologues that compilers emit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prologue {
    /// `sub rsp, LOCALS`
    Frameless,
    /// `push rbp; sub rsp, LOCALS`, with `rbp` then used as an ordinary register.
    ClobbersFramePointer,
    /// `push rbp; mov rbp, rsp; sub rsp, LOCALS`
    FramePointer,
    /// `lea r10, [rsp + 8]; and rsp, -32; push [r10 - 8]; push rbp; mov rbp, rsp; push r10; sub rsp, LOCALS`
    Realigned,
}

/// A function with one call in it, which is therefore known by its return address.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub return_address: u64,
    pub prologue: Prologue,
    pub local_words: u64,
}

impl Function {
    /// The rule that the function's unwind information would give.
    pub fn rule(self, module_slot: u16) -> Rule {
        let locals = (self.local_words * WORD_BYTES) as i32;
        match self.prologue {
            Prologue::Frameless => Rule::new(RuleKind::FromStackPointer, module_slot, locals + 8, 0),
            Prologue::ClobbersFramePointer => Rule::new(RuleKind::FromStackPointer, module_slot, locals + 16, 16),
            Prologue::FramePointer => Rule::new(RuleKind::FromFramePointer, module_slot, 16, 16),
            Prologue::Realigned => Rule::new(RuleKind::Realigned, module_slot, -8, 0),
        }
    }
}

/// A running function, and the registers that it has at its call.
#[derive(Clone, Copy)]
struct Activation {
    return_address: u64,
    rsp: u64,
    rbp: u64,
}

pub struct SimulatedStack {
    words: Vec<u64>,
    activations: Vec<Activation>,
}

impl SimulatedStack {
    /// A stack whose only function has this return address.
    pub fn new(root_return_address: u64) -> Self {
        let mut stack = Self { words: vec![0; STACK_WORDS], activations: Vec::new() };
        stack.activations.push(Activation { return_address: root_return_address, rsp: stack.top(), rbp: 0 });
        stack
    }

    /// It is aligned, so that frames have the same layout in every run.
    pub fn top(&self) -> u64 {
        self.words.as_ptr_range().end as u64 & !63
    }

    /// The return addresses that a hook would see if the innermost function called it, outermost first.
    pub fn return_addresses(&self) -> Vec<u64> {
        self.activations.iter().map(|activation| activation.return_address).collect()
    }

    /// Calls `function`. If it has a frame pointer, it also takes `alloca_words` from the stack.
    pub fn call(&mut self, function: Function, alloca_words: u64) {
        let caller = self.innermost();
        let mut rsp = self.push(caller.rsp, caller.return_address);
        let mut rbp = caller.rbp;
        match function.prologue {
            Prologue::Frameless => {}
            Prologue::ClobbersFramePointer => {
                rsp = self.push(rsp, rbp);
                rbp = 0xbad;
            }
            Prologue::FramePointer => {
                rbp = self.push(rsp, rbp);
                rsp = rbp - alloca_words * WORD_BYTES;
            }
            Prologue::Realigned => {
                rsp = self.push(rsp & !31, caller.return_address);
                rbp = self.push(rsp, rbp);
                rsp = self.push(rbp, caller.rsp) - alloca_words * WORD_BYTES;
            }
        }
        rsp -= function.local_words * WORD_BYTES;
        self.activations.push(Activation { return_address: function.return_address, rsp, rbp });
    }

    /// Returns from the innermost `count` functions, but never from the root.
    pub fn return_from(&mut self, count: usize) {
        self.activations.truncate(self.activations.len().saturating_sub(count).max(1));
    }

    /// Does what the innermost function's call of a hook would, up to the hook's handler.
    pub fn call_hook(&mut self) -> &CallSite {
        let caller = self.innermost();
        let rsp = self.push(caller.rsp, caller.return_address);
        let rsp = self.push(rsp, caller.rbp);
        // SAFETY: these two words have the layout of a call site, and the rest of the stack lies above them.
        unsafe { &*(rsp as *const CallSite) }
    }

    fn innermost(&self) -> Activation {
        *self.activations.last().unwrap()
    }

    /// Returns the new stack pointer.
    fn push(&mut self, rsp: u64, value: u64) -> u64 {
        let rsp = rsp - WORD_BYTES;
        let index = (rsp - self.words.as_ptr() as u64) / WORD_BYTES;
        self.words[index as usize] = value;
        rsp
    }
}
