//! Tests of the whole pipeline, from files or from scripted events to answers.

mod bad_input;
mod files;
mod findings;
mod fixtures;
mod flow;
mod histograms;
mod importers;
mod perf_fixtures;
mod ranges;
mod script;
