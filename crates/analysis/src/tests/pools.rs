//! Blocks that are cut from pools, and frees of blocks that were never seen.

use fastrand::Rng;
use memtrace_format::REPORTED_BLOCK;
use memtrace_model::diagnostic::{SAMPLED_POOLS, SAMPLED_REPORTS};
use memtrace_model::metric::Metric;
use memtrace_model::summary::Summary;

use crate::build::{AddressReuse, Builder};
use crate::profile::{HeapDetail, ProcessId, StackId, ThreadId};
use crate::{NoFiles, ReadMode, Trace, pipeline};

const POOL_BYTES: u64 = 4096;

struct Program {
    builder: Builder,
    process: ProcessId,
    thread: ThreadId,
}

impl Program {
    fn new() -> Self {
        let mut builder = pipeline::start(ReadMode::Totals).unwrap();
        builder.metadata.contents.heap = HeapDetail::Blocks;
        let process = builder.add_process(1, "app".into());
        Self { thread: builder.add_thread(process, 1, "app".into()), process, builder }
    }

    fn alloc(&mut self, address: u64, size: u64) {
        self.builder.alloc(self.thread, StackId(0), address, size, AddressReuse::FreesOldBlock);
    }

    fn free(&mut self, address: u64) {
        self.builder.free(self.thread, address);
    }

    fn summary(self) -> Summary {
        Trace(pipeline::finish(self.builder, ReadMode::Totals, &mut NoFiles).unwrap()).summary().clone()
    }
}

#[test]
fn cutting_blocks_from_pools_changes_neither_the_peak_nor_what_is_left() {
    for seed in 0..200 {
        let [plain, named] = [false, true].map(|has_names| {
            let (mut rng, mut program, mut is_live) = (Rng::with_seed(seed), Program::new(), [false; 6]);
            for _ in 0..200 {
                let index = rng.usize(..is_live.len());
                let pool = (index as u64 + 1) * 2 * POOL_BYTES;
                // Blocks may overlap, as they do in a pool that was reset.
                let block = (pool + 256 * rng.u64(..12)) | REPORTED_BLOCK;
                let (action, size) = (rng.u8(..8), rng.u64(..1024));
                match (is_live[index], action) {
                    (false, _) => program.alloc(pool, POOL_BYTES),
                    (true, 0) => program.free(pool),
                    (true, 1..3) if has_names => program.free(block),
                    (true, _) if has_names => program.alloc(block, size),
                    _ => {}
                }
                is_live[index] = !is_live[index] || action != 0;
            }
            program.summary()
        });
        for metric in [Metric::PeakBytes, Metric::LeakedBytes] {
            assert_eq!(metric.total(&named), metric.total(&plain), "{metric:?}, seed {seed}");
        }
        assert!(Metric::Allocations.total(&named) > Metric::Allocations.total(&plain));
    }
}

#[test]
fn a_free_of_an_unknown_block_makes_only_a_patched_process_incomplete() {
    for is_patched in [false, true] {
        let mut program = Program::new();
        if is_patched {
            program.builder.expect_all_allocations(program.process);
        }
        program.free(0x1000);
        assert_eq!(program.summary().complete, !is_patched);
    }
}

#[test]
fn a_named_free_that_is_passed_on_to_free_is_not_unknown() {
    let mut program = Program::new();
    program.builder.expect_all_allocations(program.process);
    program.alloc(0x1000, 100);
    program.free(0x1000 | REPORTED_BLOCK);
    program.free(0x1000);
    assert!(program.summary().complete);
}

#[test]
fn a_sampled_heap_is_incomplete_only_if_it_is_seen_to_have_pools() {
    let summary = |blocks_at: u64| {
        let mut program = Program::new();
        program.builder.declare_heap_sampling(64 << 10);
        program.alloc(1 << 20, 1 << 20);
        // This stands for 64 KiB, but has only 16 bytes in which a block could lie.
        program.alloc(4 << 20, 16);
        for index in 0..10 {
            program.alloc((blocks_at + index * 1000) | REPORTED_BLOCK, 1000);
        }
        program.free(1 << 20);
        program.summary()
    };
    let (within, apart) = (summary(1 << 20), summary((4 << 20) + 16));
    assert!(!within.complete && within.message_of(SAMPLED_POOLS).is_some());
    assert!(apart.complete && apart.message_of(SAMPLED_REPORTS).is_some());
}
