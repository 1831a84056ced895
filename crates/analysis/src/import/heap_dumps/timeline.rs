//! Records each dump as its differences from the one before.

use std::collections::BTreeMap;

use memtrace_model::diagnostic;

use super::dump::{Dump, Header};
use super::figures::Blocks;
use super::series::Part;
use crate::build::Builder;
use crate::error::{Error, Result};
use crate::import::live_bytes::LiveBytes;
use crate::profile::{SiteId, ThreadId};

/// What all dumps of one process have in common.
#[derive(PartialEq)]
struct Run {
    header: Header,
    stack_end: Option<u64>,
}

#[derive(Default)]
pub struct Timeline {
    thread: ThreadId,
    first: Option<Run>,
    live: LiveBytes,
    /// By site: the most that any dump so far has said it allocated.
    allocated: BTreeMap<u32, Blocks>,
    /// The sum of those figures in the last dump.
    allocated_bytes: i64,
}

impl Timeline {
    pub fn new(thread: ThreadId) -> Self {
        Self { thread, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn add(&mut self, mut dump: Dump, part: &Part, builder: &mut Builder) -> Result<()> {
        let counts_allocations = dump.counts_allocations();
        let mut live = LiveBytes::default();
        let mut allocated = BTreeMap::<u32, Blocks>::new();
        for &(stack, figures) in &dump.stacks {
            let site = builder.site(self.thread, stack);
            live.add(site, figures.in_use.bytes);
            if counts_allocations {
                allocated.entry(site.0).or_default().add(figures.allocated);
            }
        }
        let run = Run { header: dump.header, stack_end: dump.map.stack_end };
        let allocated_bytes = allocated.values().fold(0, |sum: i64, blocks| sum.saturating_add(blocks.bytes));
        match &self.first {
            Some(first) if *first != run => {
                return Err(Error::Input(
                    "it is of another run than the first dump; to compare them, use `memtrace diff`".into(),
                ));
            }
            // Only a rising count shows that dumps without headings are in order. A shell sorts 10 before 2.
            Some(_) if part.name.is_empty() && (!counts_allocations || allocated_bytes < self.allocated_bytes) => {
                return Err(Error::Input(
                    "the order of joined dumps cannot be told; name their files or their folder".into(),
                ));
            }
            Some(_) => {}
            None => {
                if dump.header.sample_bytes > 1 {
                    builder.declare_heap_sampling(dump.header.sample_bytes);
                }
                if let Some(program) = dump.map.program.take() {
                    builder.metadata.set_command(program);
                }
                self.first = Some(run);
            }
        }
        self.allocated_bytes = allocated_bytes;
        builder.metadata.contents.has_allocation_totals |= counts_allocations;
        dump.skipped.diagnose(diagnostic::SKIPPED_LINES, "of an unknown kind", &mut builder.metadata);

        // An estimate can fall a little when a new sample changes the mean size.
        for (site, now) in allocated {
            let before = self.allocated.entry(site).or_default();
            let new = Blocks { count: (now.count - before.count).max(0), bytes: (now.bytes - before.bytes).max(0) };
            before.add(new);
            builder.costs.record_allocation_totals(SiteId(site), new.count, new.bytes);
        }
        self.live.move_to(live, builder);
        Ok(())
    }
}
