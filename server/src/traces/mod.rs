//! Stored traces: their life from upload to deletion, their indexes, and trends over them.

mod indexes;
mod reserve;
mod store;
mod trend;

pub use indexes::IndexStore;
pub use store::TraceStore;
pub use trend::{function_metric, function_metrics, trend};
