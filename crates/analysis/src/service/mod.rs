//! Services: the segments of many instances, summed over any range of time.
//!
//! A `batch` reduces each segment to a `digest`, with a few columns of figures by stack. Every column adds up, since a
//! level is kept as its area over time. Stacks are integers of the service's `dictionary`, which names each address once.
//! Digests are stored in `block`s, and a `roll_up` sums those of each instance by hour and by day. `tiers` says which
//! blocks are due for that, and which answer a range. A `view` is the digests of a range and some labels. From it come
//! the `summary`, the `timeline`, the `sums` by stack, and each instance's `lives`, on which findings are judged.

mod bands;
mod batch;
mod block;
mod block_writer;
mod code_of_stacks;
mod columns;
mod dictionary;
mod digest;
mod events;
mod interner;
mod judgement;
mod kills;
mod lives;
mod resample;
mod roll_up;
mod rows;
mod seams;
mod segment;
mod spans;
mod summary;
mod sums;
pub mod tiers;
mod timeline;
mod trend;
mod upload;
mod view;

pub use bands::{Split, split_timeline};
pub use batch::{Batch, SegmentReceipt};
pub use block::Block;
pub use block_writer::{BlockWriter, WrittenBlock};
pub use dictionary::Dictionary;
pub use digest::{Digest, InstanceInfo, KillInfo};
pub use judgement::judge;
pub use roll_up::{Grouping, merge_blocks};
pub use spans::format_time;
pub use summary::{narrow, summary};
pub use sums::{metric_of, trace_of};
pub use timeline::{series, timeline};
pub use trend::growth_bytes_per_hour;
pub use upload::PushedAs;
pub use view::{Scope, SourceBlock, View};
