//! What `/proc` says about processes. Any of them may be gone by the time that it is asked about.
//!
//! All process and thread ids are those of the recorder's own PID namespace, unless they are called inner ids.

mod cgroup;
pub mod files;
mod inspector;
mod mapping_use;
mod memory;
mod process;
mod smaps;
mod stat;
mod status;
mod system;

pub use cgroup::MemoryCgroup;
pub use inspector::{Inspector, Procfs, Sweep};
pub use mapping_use::{MappingUse, add_touched_pages, mapping_uses};
#[cfg(test)]
pub use memory::RangeResidency;
pub use memory::{Mapping, mappings, memory, words};
pub use process::{
    address_space_limit, auxiliary_values, auxiliary_vector, blocked_thread, check_is_process, command_line,
    descriptors, entry_point, epoll_data, epoll_descriptors, inner_task_folder, is_gone, living_thread,
    own_pid_namespace, pipe_at, processes, thread_name, threads,
};
pub use smaps::{PageShares, SharesRequest};
pub use stat::Stat;
pub use status::{MemoryStatus, Rss, Status, TaskState, task_state, voluntary_switches};
pub use system::{available_memory, host_name, setting};
