//! What `/proc` says about processes. Any of them may be gone by the time that it is asked about.
//!
//! All process and thread ids are those of the recorder's own PID namespace, unless they are called inner ids.

pub mod files;
mod inspector;
mod memory;
mod process;
mod status;
mod system;

pub use inspector::{Inspector, Procfs};
pub use memory::{Mapping, RangeResidency, mappings, memory};
pub use process::{blocked_thread, command_line, inner_task_folder, is_gone, own_pid_namespace, thread_name, threads};
pub use status::{Rss, Status, TaskState, task_state};
pub use system::{host_name, setting};
