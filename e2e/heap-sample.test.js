import assert from "node:assert/strict";
import { test } from "node:test";

import { assertNear, build, memtrace, output, record, run } from "./support/programs.js";

const program = build("sampled.c", "-Wno-alloc-size-larger-than", "-Wno-use-after-free");

for (const [allocator, env] of [
  ["glibc", {}],
  ["jemalloc", { LD_PRELOAD: "libjemalloc.so.2" }],
]) {
  test(`estimates with ${allocator} are unbiased for any size, and freed blocks do not leak`, () => {
    const trace = record([program], { flags: ["--heap-sample", "4096"], env });
    trace.assertComplete();
    // Each tolerance is over six standard deviations.
    for (const [site, count, bytes, leaked, share] of [
      ["small", 1e6, 16e6, 0, 0.1],
      ["medium", 1e6, 4080e6, 0, 0.01],
      ["empty", 1e6, 0, 0, 0.4],
      ["kept", 250e3, 50e6, 50e6, 0.06],
      ["grown", 200e3, 400e6, 0, 0.025],
      ["huge", 1, 50e6, 50e6, 0],
    ]) {
      const figures = trace.figures(`site_${site}`);
      [count, bytes, leaked].forEach((wanted, index) => assertNear(figures[index], wanted, share, site));
    }
  });
}

test("with every block picked, the set of watched blocks overflows without losing a free", () => {
  const command = [build("workloads/churn.c"), 1_000_000];
  const [exact, sampled] = [[], ["--heap-sample", "1"]].map((flags) => record(command, { flags }));
  sampled.assertComplete();
  for (const name of ["allocations", "leaked_bytes"])
    assertNear(sampled.report().heap[name], exact.report().heap[name], 0.001);
});

test("estimates are labelled, and what samples cannot tell is missing", () => {
  const trace = record([program], { flags: ["--heap-sample", "512KiB"] });
  const { estimated, heap, metrics } = trace.report();
  assert.deepEqual([estimated, heap.temporary, metrics.some(({ name }) => name === "temporary")], [true, null, false]);
  assert.match(trace.stderr, /heap samples for estimates/);
  assert.match(output([memtrace, "report", trace.path]), /peak heap +about [^]*Live at the peak, estimated/);
  assert.match(output([memtrace, "processes", trace.path]), /estimates/);
  assert.match(run([memtrace, "export", trace.path, "--format", "folded"]).stderr, /estimates/);
  assert.match(run([memtrace, "export", trace.path, "--format", "heaptrack"]).stderr, /cannot weigh/);
});
