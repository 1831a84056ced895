//! The process table: one entry for each program that runs in a process, shared by all sources.
//!
//! A process can be seen from two sides. The *heap view* is what the process reports itself, through its rings or the
//! socket. The *kernel view* is what perf or ptrace says of it. The kernel hears of a process before the preload
//! library runs in it, so a heap view begins as an entry of its own, and takes over the kernel's entry for the same
//! process when its announcement comes up in the merged order. From then on both views have one id in the file. Each
//! view ends by its own source's evidence, and the entry goes with the last of them.
//!
//! An exec ends an entry and begins another one.

mod arenas;
mod ending_evidence;
mod heap_view;
mod kernel_view;
mod memory;
mod process;
mod requests;
mod rss_updates;
mod table;
mod touched_pages;

pub use heap_view::{HeapView, ProcessNumber};
pub use kernel_view::TaskId;
pub use memory::ProcessMemory;
pub use requests::{PendingRequest, ThreadRequest};
pub use rss_updates::LastStatus;
pub use table::{Origin, ProcessHandle, ProcessTable};
