//! Turns the events of any format into a profile.
//!
//! Importers call the [`Builder`], which passes each event to the part that keeps that kind of state. Those parts turn
//! events into entries and slices for the `CostRecorder`. Memory follows live blocks and distinct stacks, never the
//! number of events.

mod activity;
mod builder;
mod costs;
mod events;
mod flow;
mod heap;
mod live_blocks;
mod mappings;
mod metadata;
mod peak;
mod pinned_pages;
mod pools;
mod processes;
mod reported_bytes;
mod rss;
mod sampled_pools;
mod sampling;
mod sites;
mod summary;
mod zone_map;

pub use builder::{Builder, BuiltProfile};
pub use events::EventId;
pub use heap::{AddressReuse, UpcomingBlock};
pub use metadata::{Metadata, TraceOrigin};
pub use rss::RssBreakdown;
