//! One thread's way through a call, told by where it stands after each step.

use libc::user_regs_struct;
use memtrace_pt::{Encoder, Instruction, InstructionKind};

/// A repeated instruction traps at each turn, so a long one is left to run to a breakpoint.
const MAX_STEPPED_TURNS: u64 = 8;
const MAPPING_CALLS: [i64; 4] = [libc::SYS_mmap, libc::SYS_munmap, libc::SYS_mremap, libc::SYS_mprotect];

/// Why a thread has stopped, where that is our doing.
#[derive(Clone, Copy, PartialEq)]
pub enum Trap {
    Step,
    AfterSystemCall,
    Breakpoint,
    HandlerEntry,
}

impl Trap {
    pub fn of(signal_code: i32) -> Option<Self> {
        match signal_code {
            libc::TRAP_TRACE => Some(Self::Step),
            libc::TRAP_BRKPT => Some(Self::AfterSystemCall),
            libc::TRAP_HWBKPT => Some(Self::Breakpoint),
            libc::SIGTRAP => Some(Self::HandlerEntry),
            _ => None,
        }
    }
}

pub struct Call {
    /// The stack pointer at its entry; the highest value for a whole program.
    pub entry_sp: u64,
    pub returns_to: u64,
    /// Signal handlers that are running, maybe on another stack.
    handlers: u32,
    /// About to run, with `rax`, which names a system call.
    next: Option<(Instruction, u64)>,
}

#[derive(Default)]
pub struct Progress {
    /// The address of the instruction that has run.
    pub ran: Option<u64>,
    pub has_moved: bool,
    pub has_ended: bool,
    pub may_have_mapped: bool,
}

impl Call {
    pub fn new(entry_sp: u64, returns_to: u64) -> Self {
        Self { entry_sp, returns_to, handlers: 0, next: None }
    }

    pub fn expect(&mut self, instruction: Option<Instruction>, registers: &user_regs_struct) {
        self.next = instruction.map(|instruction| (instruction, registers.rax));
    }

    /// The address after a long repeated instruction that is about to run.
    pub fn shortcut(&self, registers: &user_regs_struct) -> Option<u64> {
        self.next.filter(|(it, _)| it.repeats && registers.rcx > MAX_STEPPED_TURNS).map(|(it, _)| it.next)
    }

    pub fn observe(
        &mut self,
        trap: Option<Trap>,
        registers: &user_regs_struct,
        time: u64,
        encoder: &mut Encoder,
    ) -> Progress {
        let (at, moved) = (registers.rip, Progress { has_moved: true, ..Progress::default() });
        let Some((it, rax)) = self.next else { return moved };
        let has_run = match it.kind {
            _ if trap == Some(Trap::HandlerEntry) => false,
            _ if it.repeats => at == it.next,
            InstructionKind::Far => at != it.address,
            _ if trap != Some(Trap::Step) => false,
            // Otherwise the kernel has moved it, as when it aborts a restartable sequence.
            InstructionKind::Plain => at == it.next,
            InstructionKind::Conditional => at == it.next || at == it.target,
            InstructionKind::Jump | InstructionKind::Call => at == it.target,
            _ => true,
        };
        if !has_run {
            self.handlers += u32::from(trap == Some(Trap::HandlerEntry));
            if trap == Some(Trap::HandlerEntry) || (trap == Some(Trap::Step) && at != it.address) {
                encoder.interrupt(it.address, time);
                return moved;
            }
            return Progress::default();
        }
        let call = if it.kind == InstructionKind::Far { rax as i64 } else { -1 };
        self.handlers = self.handlers.saturating_sub(u32::from(call == libc::SYS_rt_sigreturn));
        // longjmp and exceptions leave without a return.
        let has_ended = registers.rsp > self.entry_sp && (self.handlers == 0 || at == self.returns_to);
        encoder.step(&it, Some(at).filter(|_| !has_ended), time);
        if has_ended {
            encoder.stop();
        }
        Progress { ran: Some(it.address), has_ended, may_have_mapped: MAPPING_CALLS.contains(&call), ..moved }
    }

    /// Returns the address of a system call that counts as run, because the thread has ended in it.
    pub fn abandon(self, has_exited: bool, time: u64, encoder: &mut Encoder) -> Option<u64> {
        let (it, _) = self.next?;
        let has_run = has_exited && it.kind == InstructionKind::Far;
        if has_run {
            encoder.step(&it, None, time)
        } else {
            encoder.interrupt(it.address, time)
        }
        has_run.then_some(it.address)
    }
}
