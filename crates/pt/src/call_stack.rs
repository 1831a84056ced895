//! Rebuilds one thread's calls from its blocks.
//!
//! Each change of function is judged by how the last block ended and where the next one starts. A call pushes a frame,
//! and a return pops to the frame that expects its address. A jump to another function is a tail call and replaces the
//! top frame, unless it leads into a function that is on the stack, as `longjmp` and exceptions do. PLT stubs and parts
//! such as `.cold` get no frame. Where tracing stops and goes on at a function's entry instead of the same place, a
//! signal handler runs on top of the stack. What fits none of these starts a new stack, as does every gap: a short
//! stack is better than one that is joined wrongly.
//!
//! A trace seldom starts at the root, and its callers show only when it returns to them. So the flow is followed twice:
//! the first time to learn those callers, and the second with them on the stack from the start.

use crate::block::Block;
use crate::code::{CodeRole, FunctionTag};
use crate::flow::Event;
use crate::instruction::InstructionKind::{
    self, Call, Conditional, Far, IndirectCall, IndirectJump, Jump, Plain, Return, VmEntry,
};

/// Deeper frames replace one another, so that a flow that never returns cannot take all memory.
const MAX_FRAMES: usize = 10_000;
const MAX_INFERRED_CALLERS: usize = MAX_FRAMES / 2;
const MAX_NESTED_SIGNALS: usize = 64;
const UNKNOWN_ADDRESS: u64 = 0;
/// The kernel restarts a system call by going back over the instruction.
const SYSCALL_BYTES: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StackChange {
    /// The stack is empty, and what comes next is not joined to what was before. `has_root` says whether that is known
    /// to have no caller.
    Restart {
        has_root: bool,
    },
    /// `is_call` is false where the function was entered unseen.
    Enter {
        function: u32,
        is_call: bool,
    },
    Leave,
}

#[derive(Clone, Copy)]
struct Frame {
    function: u32,
    module: u32,
    return_address: u64,
    is_signal_handler: bool,
}

/// How a block ended.
#[derive(Clone, Copy)]
struct BlockExit {
    kind: InstructionKind,
    end: u64,
}

impl Default for BlockExit {
    fn default() -> Self {
        Self { kind: Plain, end: UNKNOWN_ADDRESS }
    }
}

/// Where the thread left the traced code, and so where it will go on unless a signal comes in between.
#[derive(Clone, Copy)]
struct Suspension {
    address: u64,
    last_exit: BlockExit,
    depth: usize,
}

impl Suspension {
    fn resumes_at(&self, address: u64) -> bool {
        matches!(self.address.wrapping_sub(address), 0 | SYSCALL_BYTES)
    }
}

#[derive(Default)]
pub struct CallStack {
    /// Each change, with the number of instructions that had run before it. The owner takes them away.
    pub changes: Vec<(u64, StackChange)>,
    pub instructions: u64,
    /// No function has been entered since flow was lost.
    pub follows_gap: bool,
    frames: Vec<Frame>,
    last_exit: BlockExit,
    suspension: Option<Suspension>,
    /// What each running signal handler has interrupted, outermost first.
    interrupted: Vec<Suspension>,
    /// The thread is between a handler's return and the system call that ends the signal.
    is_leaving_handler: bool,
    /// For each restart, the callers that returns have shown, innermost first.
    inferred_callers: Vec<Vec<FunctionTag>>,
    restarts: usize,
}

impl CallStack {
    /// An empty stack for the same flow, which knows the callers that this one has inferred.
    pub fn for_second_pass(self) -> Self {
        Self { inferred_callers: self.inferred_callers, ..Self::default() }
    }

    #[inline(always)]
    pub fn block(&mut self, block: &Block) {
        let stays_in_function = matches!(self.last_exit.kind, Plain | Conditional | Jump)
            && self.suspension.is_none()
            && self.frames.last().is_some_and(|top| top.function == block.tag.function);
        if stays_in_function || self.enter_block(block) {
            self.last_exit = BlockExit { kind: block.kind, end: block.end };
        }
        self.instructions += u64::from(block.instruction_count);
    }

    pub fn event(&mut self, event: Event) {
        match event {
            Event::Disabled(Some(address)) | Event::Interrupted(address) => self.suspend(address, true),
            Event::Disabled(None) => self.suspend(self.last_exit.end, false),
            Event::Stopped => self.clear(),
            Event::Gap(_) => {
                self.follows_gap = true;
                self.clear();
            }
            _ => {}
        }
    }

    /// Ends all frames.
    pub fn clear(&mut self) {
        self.pop_to(0);
        self.last_exit = BlockExit::default();
        self.suspension = None;
        self.is_leaving_handler = false;
    }

    /// The thread has left the traced code, by an interrupt or else by its last branch, and should go on at `address`.
    fn suspend(&mut self, address: u64, is_interrupt: bool) {
        if self.suspension.is_some() || self.frames.is_empty() {
            return;
        }
        // A return that has happened ends its frame now, since the time until the thread goes on is not the callee's.
        if self.last_exit.kind == Return && self.top_returns_to(address) {
            self.pop_to(self.frames.len() - 1);
            self.last_exit = BlockExit::default();
        }
        if !is_interrupt {
            match self.last_exit.kind {
                // The callee is not traced, and will come back.
                Far | VmEntry | Call | IndirectCall => self.last_exit = BlockExit::default(),
                _ => return self.clear(),
            }
        }
        self.suspension = Some(Suspension { address, last_exit: self.last_exit, depth: self.frames.len() });
    }

    /// Changes the stack to that of `block`. Returns false if the block only passes a call on, so that the last exit
    /// still counts for the next one.
    #[inline(never)]
    fn enter_block(&mut self, block: &Block) -> bool {
        let tag = block.tag;
        if let Some(suspension) = self.suspension.take()
            && !self.resume(suspension, block)
        {
            return true;
        }
        let Some(top) = self.frames.last().copied() else {
            if tag.role != CodeRole::Stub {
                self.restart(tag, true);
            }
            return true;
        };
        if self.is_leaving_handler {
            return true;
        }
        match self.last_exit.kind {
            Call | IndirectCall if tag.role == CodeRole::Stub => return false,
            Call | IndirectCall => self.push(tag, self.last_exit.end, true),
            Return if self.top_returns_to(block.start) => self.pop_to(self.frames.len() - 1),
            Return => self.return_elsewhere(top, block),
            _ => self.jump(top, tag),
        }
        true
    }

    /// Returns whether flow goes on from the last exit. If not, the stack has been made to fit `block`.
    fn resume(&mut self, suspension: Suspension, block: &Block) -> bool {
        if suspension.resumes_at(block.start) {
            return true;
        }
        if self.is_leaving_handler
            && let Some(index) = self.interrupted.iter().rposition(|earlier| earlier.resumes_at(block.start))
        {
            let Suspension { depth, last_exit, .. } = self.interrupted[index];
            self.interrupted.truncate(index);
            self.pop_to(depth);
            self.last_exit = last_exit;
            self.is_leaving_handler = false;
            return true;
        }
        if block.tag.role == CodeRole::Entry && self.interrupted.len() < MAX_NESTED_SIGNALS {
            self.enter_signal_handler(suspension, block.tag);
        } else {
            self.restart(block.tag, false);
        }
        false
    }

    fn enter_signal_handler(&mut self, suspension: Suspension, tag: FunctionTag) {
        // A handler that follows another at once interrupts the same place as that did.
        if !std::mem::take(&mut self.is_leaving_handler) {
            self.interrupted.push(suspension);
        }
        self.push(tag, UNKNOWN_ADDRESS, true);
        if let Some(handler) = self.frames.last_mut() {
            handler.is_signal_handler = true;
        }
    }

    /// Follows anything but a call or a return from the function of `top` to that of `tag`.
    fn jump(&mut self, top: Frame, tag: FunctionTag) {
        if tag.role == CodeRole::Stub || tag.function == top.function {
            return;
        }
        match self.last_exit.kind {
            // An indirect jump into the middle of a function is a longjmp, an exception or a switch of stacks.
            IndirectJump | Far if tag.role != CodeRole::Entry => match self.depth_of(tag, self.frames.len()) {
                Some(depth) => self.pop_to(depth),
                None if tag.module == top.module => self.replace_top(tag, false),
                None => self.restart(tag, false),
            },
            _ if tag.role == CodeRole::Part => {}
            // In a stripped file, a cold part looks like a function.
            Conditional if !tag.is_named => {}
            _ => self.replace_top(tag, tag.role == CodeRole::Entry),
        }
    }

    /// Follows a return to another address than `top` expects.
    fn return_elsewhere(&mut self, top: Frame, block: &Block) {
        let tag = block.tag;
        let is_entry = tag.role == CodeRole::Entry;
        let depth_below = self.frames.len() - 1;
        let by_address =
            || self.frames.iter().rposition(|frame| frame.return_address == block.start).filter(|&depth| depth > 0);
        let by_function = || self.depth_of(tag, depth_below).filter(|_| !is_entry);

        if top.is_signal_handler && depth_below > 0 {
            self.pop_to(depth_below);
            self.is_leaving_handler = true;
        } else if let Some(depth) = by_address().or_else(by_function) {
            self.pop_to(depth);
        } else if top.return_address == UNKNOWN_ADDRESS
            && !is_entry
            && self.inferred_callers[self.restarts - 1].len() < MAX_INFERRED_CALLERS
        {
            // The function was called before the trace began, and this is its caller.
            self.inferred_callers[self.restarts - 1].push(tag);
            self.pop_to(0);
            self.push(tag, UNKNOWN_ADDRESS, false);
        } else if is_entry && depth_below > 0 && self.frames[depth_below - 1].function == top.function {
            // A retpoline has called into itself, and returns to the function that it stands for.
            self.pop_to(depth_below);
            self.replace_top(tag, true);
        } else {
            // This is another stack, as of a coroutine.
            self.restart(tag, false);
        }
    }

    /// Starts a new stack in the function of `tag`. `was_empty` says that no stack had to be given up for it.
    fn restart(&mut self, tag: FunctionTag, was_empty: bool) {
        self.clear();
        if self.inferred_callers.len() == self.restarts {
            self.inferred_callers.push(Vec::new());
        }
        let callers = self.inferred_callers[self.restarts].clone();
        self.restarts += 1;

        let is_call = tag.role == CodeRole::Entry;
        self.record(StackChange::Restart { has_root: was_empty && is_call && callers.is_empty() && !self.follows_gap });
        for caller in callers.into_iter().rev() {
            self.push(caller, UNKNOWN_ADDRESS, false);
        }
        self.push(tag, UNKNOWN_ADDRESS, is_call);
        self.follows_gap = false;
    }

    fn top_returns_to(&self, address: u64) -> bool {
        matches!(self.frames[..], [.., _, top] if top.return_address == address)
    }

    /// The depth at which this function's innermost frame is on top, among the lowest `max_depth` frames.
    fn depth_of(&self, tag: FunctionTag, max_depth: usize) -> Option<usize> {
        self.frames[..max_depth].iter().rposition(|frame| frame.function == tag.function).map(|index| index + 1)
    }

    fn push(&mut self, tag: FunctionTag, return_address: u64, is_call: bool) {
        self.pop_to(MAX_FRAMES - 1);
        self.frames.push(Frame {
            function: tag.function,
            module: tag.module,
            return_address,
            is_signal_handler: false,
        });
        self.record(StackChange::Enter { function: tag.function, is_call });
    }

    fn pop_to(&mut self, depth: usize) {
        while self.frames.len() > depth {
            self.frames.pop();
            self.record(StackChange::Leave);
        }
        while self.interrupted.pop_if(|suspension| suspension.depth > depth).is_some() {}
    }

    /// For a tail call or a jump into shared code: the new function returns where the old one would have.
    fn replace_top(&mut self, tag: FunctionTag, is_call: bool) {
        let Some(top) = self.frames.last_mut() else { return };
        top.function = tag.function;
        top.module = tag.module;
        self.record(StackChange::Leave);
        self.record(StackChange::Enter { function: tag.function, is_call });
    }

    #[inline]
    fn record(&mut self, change: StackChange) {
        self.changes.push((self.instructions, change));
    }
}
