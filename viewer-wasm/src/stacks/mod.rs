//! The stacks of one query, as a flame graph, two call trees and a table of functions.

mod explorer;
#[cfg(test)]
mod fixtures;
mod flame_graph;
mod flame_layout;
mod function_table;
mod item;
mod outline;
mod profile;
