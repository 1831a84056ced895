//! Calls functions on a stopped thread of another process, and then puts the thread back as it was.
//!
//! Each call returns to the C library's `sigreturn`, over a signal frame that holds the thread's state. The recorder
//! steps in just before that. If it is killed meanwhile, the thread finishes the call and restores itself.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use libc::user_regs_struct;

use super::c_library::CLibrary;
use crate::tracee::{Resume, Stop, Tracee, is_restarting};

const RED_ZONE: u64 = 128;
const TEXT_BYTES: u64 = 512;
/// The kernel's `struct rt_sigframe`.
const FRAME_BYTES: u64 = 440;
const DIRECTION_FLAG: u64 = 1 << 10;
const NO_SYSTEM_CALL: u64 = u64::MAX;
const PATIENCE: Duration = Duration::from_secs(10);
/// Blocking one of these would reset the program's handler if a call faulted.
const FAULTS: [i32; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

pub struct Injection {
    tracee: Tracee,
    memory: File,
    saved: user_regs_struct,
    extended_state: Vec<u8>,
    mask: u64,
    /// Its address and content.
    errno: (u64, [u8; 4]),
    signal_return: u64,
    text: u64,
    frame: u64,
    /// A call took too long, and is left to end by itself.
    is_abandoned: bool,
}

/// The XSAVE area, marked as the kernel marks the one in a signal frame.
fn signal_extended_state(state: &[u8]) -> Vec<u8> {
    const SOFTWARE_BYTES: usize = 464;
    /// AMX tiles come last, and a process that has not asked for them must not be given any.
    const BEFORE_TILES: usize = 2816;
    let word = |at: usize| state.get(at..).and_then(|rest| rest.first_chunk()).map_or(0, |it| u64::from_le_bytes(*it));
    let (features, has_tiles) = (word(SOFTWARE_BYTES), word(512) >> 18 & 1 != 0);
    let mut area = state[..if has_tiles { state.len() } else { state.len().min(BEFORE_TILES) }].to_vec();
    let size = area.len() as u32;
    let mark = [b"SXPF", &(size + 4).to_le_bytes()[..], &features.to_le_bytes(), &size.to_le_bytes()].concat();
    area[SOFTWARE_BYTES..][..mark.len()].copy_from_slice(&mark);
    area.extend(b"EXPF");
    area
}

fn signal_frame(registers: &user_regs_struct, signal_return: u64, extended_state: u64, mask: u64) -> Vec<u8> {
    const HAS_XSTATE_AND_SS: u64 = 7;
    /// The kernel then leaves the alternate signal stack as it is.
    const INVALID_STACK_FLAGS: u64 = 3;
    let mut it = *registers;
    if is_restarting(&it) {
        (it.rax, it.rip) = (it.orig_rax, it.rip - 2);
    }
    let head = [signal_return, HAS_XSTATE_AND_SS, 0, 0, INVALID_STACK_FLAGS, 0];
    let numbered = [it.r8, it.r9, it.r10, it.r11, it.r12, it.r13, it.r14, it.r15];
    let named =
        [it.rdi, it.rsi, it.rbp, it.rbx, it.rdx, it.rax, it.rcx, it.rsp, it.rip, it.eflags, it.cs | it.ss << 48];
    let words = [&head[..], &numbered, &named, &[0; 4], &[extended_state], &[0; 8], &[mask]].concat();
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

impl Injection {
    /// The thread is at a safe point.
    pub fn begin(tid: u32, tracee: Tracee, library: &CLibrary) -> Result<Self> {
        let memory = File::options().read(true).write(true).open(format!("/proc/{tid}/mem"))?;
        let (saved, extended_state, mask) = (tracee.registers()?, tracee.extended_state()?, tracee.signal_mask()?);
        let mut errno = (saved.fs_base.wrapping_add(library.errno_offset), [0; 4]);
        memory.read_exact_at(&mut errno.1, errno.0)?;

        let area = signal_extended_state(&extended_state);
        let text = saved.rsp - RED_ZONE - TEXT_BYTES;
        let area_address = (text - area.len() as u64) & !63;
        let frame = ((area_address - FRAME_BYTES) & !15) - 8;
        memory.write_all_at(&area, area_address)?;
        memory.write_all_at(&signal_frame(&saved, library.signal_return, area_address, mask), frame)?;

        let signal_return = library.signal_return;
        let injection = Self {
            tracee,
            memory,
            saved,
            extended_state,
            mask,
            errno,
            signal_return,
            text,
            frame,
            is_abandoned: false,
        };
        injection.park()?;
        injection.tracee.set_signal_mask(FAULTS.iter().fold(u64::MAX, |mask, signal| mask & !(1 << (signal - 1))))?;
        // Without the privilege, the process's filter applies to our calls as to its own.
        let _ = injection.tracee.suspend_seccomp();
        Ok(injection)
    }

    /// Leaves the thread about to restore itself.
    fn park(&self) -> std::io::Result<()> {
        let (rip, rsp) = (self.signal_return, self.frame + 8);
        self.tracee.set_registers(&user_regs_struct { rip, rsp, orig_rax: NO_SYSTEM_CALL, ..self.saved })
    }

    /// Puts a C string where the next call can read it, and returns its address.
    pub fn text(&self, text: &str) -> Result<u64> {
        anyhow::ensure!(text.len() < TEXT_BYTES as usize, "{text} is too long");
        self.memory.write_all_at(&[text.as_bytes(), &[0]].concat(), self.text)?;
        Ok(self.text)
    }

    /// Returns the result of the function's last system call. Its own is overwritten on the way to `sigreturn`.
    pub fn call(&mut self, function: u64, [rdi, rsi, rdx]: [u64; 3]) -> Result<i64> {
        anyhow::ensure!(!self.is_abandoned, "an earlier call has not returned");
        let (eflags, orig_rax) = (self.saved.eflags & !DIRECTION_FLAG, NO_SYSTEM_CALL);
        let start =
            user_regs_struct { rip: function, rsp: self.frame, rdi, rsi, rdx, rax: 0, orig_rax, eflags, ..self.saved };
        self.tracee.set_registers(&start)?;
        let (deadline, mut result, mut signal) = (Instant::now() + PATIENCE, 0, 0);
        loop {
            self.tracee.resume(Resume::ToSystemCall, std::mem::take(&mut signal))?;
            match self.tracee.wait(Some(deadline))? {
                Some(Stop::SystemCall) => match self.tracee.registers()? {
                    it if it.orig_rax == libc::SYS_rt_sigreturn as u64 && it.rsp == self.frame + 8 => {
                        return Ok(result);
                    }
                    it => result = it.rax as i64,
                },
                Some(Stop::Signal(fault)) if FAULTS.contains(&fault) => bail!("a call in it raised signal {fault}"),
                Some(Stop::Signal(other)) => signal = other,
                Some(_) => {}
                None => {
                    self.is_abandoned = true;
                    self.tracee.interrupt(false)?;
                    bail!("another of its threads holds the loader's or the allocator's lock");
                }
            }
        }
    }

    /// Only at an interrupt does the kernel restart the system call that the thread was in.
    fn restore(&self) -> std::io::Result<()> {
        self.memory.write_all_at(&self.errno.1, self.errno.0)?;
        self.park()?;
        self.tracee.interrupt(true)?;
        self.tracee.set_extended_state(&self.extended_state)?;
        self.tracee.set_signal_mask(self.mask)?;
        self.tracee.set_registers(&self.saved)
    }
}

impl Drop for Injection {
    fn drop(&mut self) {
        // If a step fails, the thread has ended or restores itself.
        if !self.is_abandoned {
            let _ = self.restore();
        }
    }
}
