//! Continuous recording, from a scripted stream of events to the answers about its service.

mod joining;
mod judging;
mod merging;
mod pushing;
mod recorder;
mod snapshots;
mod store;
