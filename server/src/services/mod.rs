//! Stored services: taking in their segments, reading views of them, and listing them.

mod overview;
mod reader;
mod store;

pub use overview::{Detail, describe, describe_instance};
pub use reader::{ServiceReader, ViewNeeds, ViewRequest};
pub use store::ServiceStore;
