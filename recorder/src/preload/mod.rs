//! The two things that a process needs for its heap to be recorded: the preload library, and the pool of rings.

pub mod library;
pub mod pool;
