// A project's own allocator, named on the command line.

import assert from "node:assert/strict";
import { test } from "node:test";

import { build, record, recorder, run } from "./support/programs.js";

const allocating = (...functions) => functions.map((text) => `--alloc-function=${text}`);
const pools = build("pools.c");
const patches = build("patches.c");
const POOL_FUNCTIONS = [
  ...allocating("pool_take(_, size)", "pool_take_zeroed(_, count, size)"),
  "--realloc-function=pool_grow(_, ptr, size)",
  "--free-function=pool_give(_, ptr)",
];

test("a pool counts once, and its blocks end with it", () => {
  const trace = record([pools], { flags: POOL_FUNCTIONS });
  trace.assertComplete();
  for (const [site, figures] of Object.entries({
    request: [4000, 4_000_000, 0],
    reset: [150, 450_000, 0],
    zeroed: [50, 5000, 0],
    large: [50, 500_000, 0],
    kept: [21, 20_010, 20_000],
    grown: [2, 510, 500],
    kept_pool: [1, 100_000, 79_500],
  })) {
    assert.deepEqual(trace.figures(`site_${site}`), figures, site);
  }
  const [named, plain] = [trace, record([pools])].map((each) => each.report());
  assert.deepEqual([named.heap.peak_bytes, named.heap.leaked_bytes], [plain.heap.peak_bytes, plain.heap.leaked_bytes]);
  assert.equal(trace.folded("peak_bytes").under("site_request"), 80_000);
  assert.deepEqual([named.snapshot_totals.bytes, named.snapshot_totals.unreachable_bytes], [100_000, 0]);
});

test("the tail calls of a named function count like its other calls", () => {
  const flags = [
    ...allocating("xmalloc(size)", "map_pages(size)"),
    "--realloc-function=xrealloc(ptr, size)",
    ...["xfree", "unmap_pages"].map((name) => `--free-function=${name}(ptr)`),
  ];
  const trace = record([build("wrappers.c", "-foptimize-sibling-calls")], { flags });
  trace.assertComplete();
  assert.deepEqual(trace.figures("site_freed"), [100, 100_000, 0]);
  assert.deepEqual(trace.figures("site_grown"), [20, 2_001_000, 2_000_000]);
  assert.equal(trace.folded("mapped_bytes").under("site_pages"), 0);
});

test("a function that is not named, or not found, makes the trace incomplete", () => {
  const unnamed = record([pools], { flags: [...allocating("pool_grow(_, _, size)"), POOL_FUNCTIONS.at(-1)] });
  assert.match(unnamed.diagnostic("unseen_allocator"), /51 blocks were freed without a recorded allocation/);
  const misspelt = record([pools], { flags: allocating("pool_tkae(_, size)") });
  assert.match(misspelt.stderr, /incomplete: no module has a function pool_tkae/);
  const { status, stderr } = run([recorder, ...allocating("pool_take"), "--", pools]);
  assert.equal(status, 125);
  assert.match(stderr, /write it like 'pool_get\(_, size\)'/);
});

test("registers, arguments on the stack and all kinds of prologue survive a patch", () => {
  const names = ["leaf", "wide", "failing", "branching", "relative", "calling"];
  const flags = ["--check-stacks", ...allocating(...names.map((name) => `${name}_take(size)`))];
  const trace = record([patches, "all"], { flags });
  trace.assertComplete();
  const sizes = { registers: 32, wide: 48, after_jump: 16, branching: 16, relative: 16, calling: 16 };
  for (const [site, size] of Object.entries(sizes)) {
    assert.deepEqual(trace.figures(`site_${site}`).slice(0, 2), [10, 10 * size], site);
  }
  assert.match(trace.diagnostic("stacks_agree"), /^0 of/);
});

test("what cannot be patched safely is left alone and named", () => {
  const { stderr } = record([patches, "all"], { flags: allocating("looping_take(size)", "tiny_take(size)") });
  assert.match(stderr, /incomplete: the calls of looping_take .* a jump leads into its first bytes/);
  assert.match(stderr, /incomplete: the calls of tiny_take .* shorter than a jump/);
});

test("an inlined copy makes the trace incomplete only if it may have run", () => {
  const flags = allocating("inlined_take(size)");
  record([patches, "all"], { flags }).assertComplete();
  assert.match(record([patches, "inlined"], { flags }).diagnostic("unseen_allocator"), /as in site_inlined/);
});
