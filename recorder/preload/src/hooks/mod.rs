//! What an intercepted call does, and how calls come to be intercepted.
//!
//! Names that every glibc has are simply exported, by `exports/`. The rest (`mallocx`, `mi_malloc`, `operator new`) are
//! redirected at start-up where they exist: programs test for them by weak reference, and would take an export for the
//! allocator. In an attached process, all are redirected. What no binding leads to, such as an allocator that is
//! linked in, is patched by its module's plan.

pub mod allocators;
pub mod environment;
pub mod exec;
pub mod heap;
pub mod late_binding;
pub mod loader_events;
pub mod mappings;
pub mod module_lock;
pub mod named;
pub mod new_modules;
pub mod next;
mod operator_new;
mod patched;
pub mod pidfd_spawn;
pub mod process_calls;
pub mod python_objects;
