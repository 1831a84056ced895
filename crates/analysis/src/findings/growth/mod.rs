//! Whether memory grows, in which process and because of what, and what rose before a process was killed.
//!
//! `trend` judges a curve, `process` all curves of one process, and `causes` names what has risen.

mod brief_lives;
mod causes;
mod deaths;
mod doubt;
mod envelope;
mod floor;
mod idleness;
mod life;
mod process;
mod rise;
mod sawtooth;
mod sentences;
mod shape;
mod siblings;
mod site_curves;
mod trend;
mod turnover;
mod verdict;

pub use verdict::judge;
