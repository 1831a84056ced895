//! Finds the functions, inlined calls and lines at a batch of addresses in one module's DWARF.
//!
//! Each unit that covers any of the addresses is read once, and then dropped. The `addr2line` crate finds the lines of
//! units that state no ranges. For the others we use its parser, gimli, directly, since `addr2line` does not give a
//! function's scope, takes any one of several folded functions, and recurses on inlined calls.

mod calls;
mod entry;
mod frames;
mod function_names;
mod lines;
mod lookup;
mod qualified_names;
mod scopes;
mod split_units;
mod units;
mod variables;

pub use frames::DwarfFrame;
pub use lookup::DwarfLookup;
pub use split_units::SplitFileFinder;
pub use variables::{VariableNames, name_variables};
