//! Rebuilds one thread's calls from its blocks.
//!
//! A trace seldom starts at the root, and its callers show only when it returns to them. So the flow is followed
//! twice: the first time to learn those callers, and the second with them on the stack from the start.

use crate::{Block, Event, Kind, Role, Tag};

/// Deeper frames replace one another, so that a flow that never returns cannot take all memory.
const MAX_FRAMES: usize = 10_000;
const MAX_INTERRUPTIONS: usize = 64;
const UNKNOWN: u64 = 0;
const SYSCALL_BYTES: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// The stack is empty, and what comes next is not joined to what was before.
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
    returns_to: u64,
    is_handler: bool,
}

/// How the last block ended.
#[derive(Clone, Copy)]
struct Exit {
    kind: Kind,
    end: u64,
}

impl Exit {
    const PLAIN: Self = Self { kind: Kind::Plain, end: UNKNOWN };
}

/// Where tracing stopped, and so where it will go on unless a signal comes in between.
#[derive(Clone, Copy)]
struct Pause {
    address: u64,
    exit: Exit,
    depth: usize,
}

pub struct CallStack {
    /// Each with the number of instructions that had run before it. The owner takes them away.
    pub changes: Vec<(u64, Change)>,
    pub instructions: u64,
    frames: Vec<Frame>,
    exit: Exit,
    pause: Option<Pause>,
    interruptions: Vec<Pause>,
    /// Between a handler's return and the system call that ends it.
    is_leaving_handler: bool,
    /// Nothing has been found since flow was lost.
    pub follows_gap: bool,
    /// By restart: the callers that returns have shown, innermost first.
    callers: Vec<Vec<Tag>>,
    restarts: usize,
}

impl Default for CallStack {
    fn default() -> Self {
        let (changes, frames, interruptions, callers) = Default::default();
        let (exit, pause, is_leaving_handler, follows_gap) = (Exit::PLAIN, None, false, false);
        Self {
            changes,
            instructions: 0,
            frames,
            exit,
            pause,
            interruptions,
            is_leaving_handler,
            follows_gap,
            callers,
            restarts: 0,
        }
    }
}

impl CallStack {
    /// For the second time through the same flow.
    pub fn again(self) -> Self {
        Self { callers: self.callers, ..Self::default() }
    }

    #[inline(always)]
    pub fn block(&mut self, block: &Block) {
        let is_local = matches!(self.exit.kind, Kind::Plain | Kind::Conditional | Kind::Jump)
            && self.pause.is_none()
            && self.frames.last().is_some_and(|top| top.function == block.tag.function);
        if is_local || self.arrive(block) {
            self.exit = Exit { kind: block.kind, end: block.end };
        }
        self.instructions += u64::from(block.count);
    }

    pub fn event(&mut self, event: Event) {
        let address = match event {
            Event::Disabled(Some(address)) | Event::Interrupted(address) => address,
            Event::Disabled(None) => self.exit.end,
            Event::Stopped => return self.clear(),
            Event::Gap(_) => {
                self.follows_gap = true;
                return self.clear();
            }
            _ => return,
        };
        if self.pause.is_some() || self.frames.is_empty() {
            return;
        }
        let is_interrupt = event != Event::Disabled(None);
        // The time until it goes on is not the callee's.
        if self.exit.kind == Kind::Return
            && self.frames.last().is_some_and(|top| top.returns_to == address)
            && self.frames.len() > 1
        {
            self.pop_to(self.frames.len() - 1);
            self.exit = Exit::PLAIN;
        }
        match self.exit.kind {
            _ if is_interrupt => {}
            // The callee is not traced.
            Kind::Far | Kind::VmEntry | Kind::Call | Kind::IndirectCall => self.exit = Exit::PLAIN,
            _ => return self.clear(),
        }
        self.pause = Some(Pause { address, exit: self.exit, depth: self.frames.len() });
    }

    /// Ends all frames.
    pub fn clear(&mut self) {
        self.pop_to(0);
        (self.exit, self.pause, self.is_leaving_handler) = (Exit::PLAIN, None, false);
    }

    fn push(&mut self, tag: Tag, returns_to: u64, is_call: bool) {
        self.pop_to(MAX_FRAMES - 1);
        self.frames.push(Frame { function: tag.function, module: tag.module, returns_to, is_handler: false });
        self.changes.push((self.instructions, Change::Enter { function: tag.function, is_call }));
    }

    fn pop_to(&mut self, depth: usize) {
        while self.frames.len() > depth {
            self.frames.pop();
            self.changes.push((self.instructions, Change::Leave));
        }
        while self.interruptions.pop_if(|interruption| interruption.depth > depth).is_some() {}
    }

    /// A tail call or a jump into shared code: the new function returns where the old one would have.
    fn replace_top(&mut self, tag: Tag, is_call: bool) {
        let Some(top) = self.frames.last_mut() else { return };
        (top.function, top.module) = (tag.function, tag.module);
        self.changes.extend(
            [Change::Leave, Change::Enter { function: tag.function, is_call }].map(|it| (self.instructions, it)),
        );
    }

    fn restart(&mut self, tag: Tag, is_fresh: bool) {
        self.clear();
        self.restarts += 1;
        self.callers.resize(self.callers.len().max(self.restarts), Vec::new());
        let (callers, is_call) = (self.callers[self.restarts - 1].clone(), tag.role == Role::Entry);
        let has_root = is_fresh && is_call && callers.is_empty() && !self.follows_gap;
        self.changes.push((self.instructions, Change::Restart { has_root }));
        callers.into_iter().rev().for_each(|caller| self.push(caller, UNKNOWN, false));
        self.push(tag, UNKNOWN, is_call);
        self.follows_gap = false;
    }

    /// Returns false if the block only passes control on, so that the last exit still counts.
    #[inline(never)]
    fn arrive(&mut self, block: &Block) -> bool {
        let tag = block.tag;
        if let Some(pause) = self.pause.take()
            && !self.go_on(pause, block)
        {
            return true;
        }
        let Some(top) = self.frames.last().copied() else {
            if tag.role != Role::Stub {
                self.restart(tag, true);
            }
            return true;
        };
        if self.is_leaving_handler {
            return true;
        }
        match self.exit.kind {
            Kind::Call | Kind::IndirectCall if tag.role == Role::Stub => return false,
            Kind::Call | Kind::IndirectCall => self.push(tag, self.exit.end, true),
            Kind::Return if top.returns_to == block.start && self.frames.len() > 1 => {
                self.pop_to(self.frames.len() - 1)
            }
            Kind::Return => self.return_elsewhere(top, block),
            _ if tag.role == Role::Stub || tag.function == top.function => {}
            Kind::IndirectJump | Kind::Far if tag.role != Role::Entry => match self.depth_of(tag, self.frames.len()) {
                Some(depth) => self.pop_to(depth),
                None if tag.module == top.module => self.replace_top(tag, false),
                None => self.restart(tag, false),
            },
            _ if tag.role == Role::Part => {}
            // In a stripped file, a cold part looks like a function.
            Kind::Conditional if !tag.is_named => {}
            _ => self.replace_top(tag, tag.role == Role::Entry),
        }
        true
    }

    /// Returns whether flow goes on from the last exit, and has not been dealt with here.
    fn go_on(&mut self, pause: Pause, block: &Block) -> bool {
        let leads_here = |pause: &Pause| [0, SYSCALL_BYTES].contains(&pause.address.wrapping_sub(block.start));
        if leads_here(&pause) {
            return true;
        }
        if let Some(index) = self.interruptions.iter().rposition(leads_here).filter(|_| self.is_leaving_handler) {
            let Pause { depth, exit, .. } = self.interruptions[index];
            self.interruptions.truncate(index);
            self.pop_to(depth);
            (self.exit, self.is_leaving_handler) = (exit, false);
            return true;
        }
        if block.tag.role != Role::Entry || self.interruptions.len() == MAX_INTERRUPTIONS {
            self.restart(block.tag, false);
            return false;
        }
        // A handler that follows another at once interrupts the same place.
        self.interruptions.extend((!std::mem::take(&mut self.is_leaving_handler)).then_some(pause));
        self.push(block.tag, UNKNOWN, true);
        self.frames.last_mut().into_iter().for_each(|handler| handler.is_handler = true);
        false
    }

    /// How deep the stack is with the innermost frame of this function among the first `depth`.
    fn depth_of(&self, tag: Tag, depth: usize) -> Option<usize> {
        self.frames[..depth].iter().rposition(|frame| frame.function == tag.function).map(|index| index + 1)
    }

    fn return_elsewhere(&mut self, top: Frame, block: &Block) {
        let (tag, below) = (block.tag, self.frames.len() - 1);
        let by_address =
            || self.frames.iter().rposition(|frame| frame.returns_to == block.start).filter(|&depth| depth > 0);
        if top.is_handler && below > 0 {
            self.pop_to(below);
            self.is_leaving_handler = true;
        } else if let Some(depth) =
            by_address().or_else(|| self.depth_of(tag, below).filter(|_| tag.role != Role::Entry))
        {
            self.pop_to(depth);
        } else if top.returns_to == UNKNOWN
            && tag.role != Role::Entry
            && self.callers[self.restarts - 1].len() < MAX_FRAMES / 2
        {
            self.callers[self.restarts - 1].push(tag);
            self.pop_to(0);
            self.push(tag, UNKNOWN, false);
        } else if tag.role == Role::Entry && below > 0 && self.frames[below - 1].function == top.function {
            // A retpoline: it has called into itself, and returns to the function that it stands for.
            self.pop_to(below);
            self.replace_top(tag, true);
        } else {
            // Another stack, as of a coroutine.
            self.restart(tag, false);
        }
    }
}
