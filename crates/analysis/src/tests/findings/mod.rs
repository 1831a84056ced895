//! Every kind of finding, and its absence, on scripted programs.

mod growth;
mod leaks;
mod memory;
mod service;
mod time;
