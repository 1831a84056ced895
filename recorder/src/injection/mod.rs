//! Stops the threads of another process and makes one of them call functions, for attaching, for snapshots, and to get
//! the preload library into a static program.

mod borrowed_thread;
mod idle_threads;
mod image;
mod libc;
mod new_program;
mod safety;
mod stopped;

pub use borrowed_thread::Injection;
pub use image::{SystemCaller, library_export, map_library, program_info};
pub use libc::{Glibc, Libc};
pub use new_program::start_in_library;
pub use safety::{check_may_call, check_survives_injection, has_room_on_stack, is_harmed_by_stop};
pub use stopped::{StopError, StoppedProcess, StoppedThread, interrupt, release_stray_thread};
