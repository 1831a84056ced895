//! Questions about a trace.
//!
//! A query is first resolved to a [`Selection`] and a metric. `values` gives the metric's value for each site, and
//! `intervals` the extremes of each step of time. Each of the other files shapes one kind of answer from those.

mod bands;
mod block_histograms;
mod call_chart;
mod calls;
mod default_moment;
mod drafts;
mod functions;
mod intervals;
mod lanes;
mod metric;
mod plumbing;
mod processes;
mod selection;
mod slices;
mod snapshots;
mod stacks;
mod steps;
mod summary;
mod timeline;
mod values;

pub use bands::arrange_bands;
pub use block_histograms::block_histograms;
pub use call_chart::call_chart;
pub use functions::{function, functions, viewer_overlay, viewer_stacks};
pub use intervals::gauges_at_start;
pub use lanes::thread_lanes;
pub use metric::missing_metric;
pub use processes::processes;
pub use selection::{Selection, sites_in_focus};
pub use slices::flow_chunks;
pub use stacks::stacks;
pub use summary::summary;
pub use timeline::timeline;
pub use values::values_for_query;
