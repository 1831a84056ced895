//! The values for x86-64 Linux.

/// `EM_X86_64`, the `e_machine` of the programs that can load the preload library.
pub const ELF_MACHINE: u16 = 62;

/// The size of glibc's `pthread_mutex_t`.
pub const PTHREAD_MUTEX_BYTES: usize = 40;
