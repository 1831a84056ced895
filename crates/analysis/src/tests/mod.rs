//! Tests of the whole pipeline, from files or from scripted events to answers.

mod answers;
mod bad_input;
mod call_graphs;
mod comparisons;
mod empty_profiles;
mod endings;
mod files;
mod findings;
mod fixtures;
mod flow;
mod flow_holes;
mod folding;
mod heap_dumps;
mod histograms;
mod importers;
mod perf_fixtures;
mod perf_samples;
mod plain_events;
mod pools;
mod process_memory;
mod ranges;
mod sample_weights;
mod scoreboard;
mod script;
mod services;
