// Findings on programs of many shapes. Each of them also has start-up, a cache that levels off and a sawtooth.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { assertNear, build, memtrace, needsAbility, output, record, run, scratch, source } from "./support/programs.js";
import { serve } from "./support/server.js";

const shapes = build("shapes.c");
const named = ({ findings }, kind) =>
  findings.filter((it) => !kind || it.kind === kind).map((it) => `${it.kind} ${it.function}`);
const lineOf = ({ file, line }) => readFileSync(file, "utf8").split("\n")[line - 1];

test("a healthy program has no finding, and says that nothing grows", () => {
  const summary = record([shapes, "healthy"]).report();
  assert.deepEqual([named(summary), summary.growth_note], [[], "Nothing is growing."]);
  assert.match(record([build("workloads/churn.c"), 10]).report().growth_note, /too short/);
});

for (const [shape, growers, megabytesPerSecond] of [
  ["several", ["log_event", "queue_job"], 4],
  ["steps", ["add_segment"], 4],
  ["teeth", ["keep_some"], 1],
  ["realloc", ["append_text"], 2],
  ["mappings", ["map_more"], 13.1],
])
  test(`growth is found past the wrappers: ${shape}`, () => {
    const summary = record([shapes, shape]).report();
    assert.deepEqual(
      named(summary),
      growers.map((name) => `growth ${name}`),
    );
    const [, rate, prefix] = summary.findings[0].message.match(/([\d.]+) (k|M)B\/s/);
    assertNear(prefix === "k" ? rate / 1000 : Number(rate), megabytesPerSecond, 0.3);
    assert.match(lineOf(summary.findings[0]), /PUT|realloc|mmap/);
  });

test("a Rust vector that doubles is growth, and the standard library's own blocks are no leak", () => {
  const program = scratch("shapes");
  output(["rustc", "-O", "-g", source("shapes.rs"), "-o", program]);
  const summary = record([program]).report();
  assert.deepEqual(named(summary), ["growth shapes::Service::record"]);
  assert.match(lineOf(summary.findings[0]), /history\.push/);
  assert.deepEqual(named(record([program, "healthy"]).report()), []);
});

test("leaks can be suppressed, which leaves the totals alone", () => {
  const [trace, file] = [record([shapes, "leaks"]), scratch("known.supp")];
  assert.deepEqual(named(trace.report()), ["leak lose_buffer", "leak lose_name"]);
  assert.ok(trace.folded("leaked_bytes", "--fold").under("[kept by the runtime]") >= 1024, "stdout's buffer");
  writeFileSync(file, "# known\r\nleak:^lose_b*r$\r\n");
  const summary = trace.report("--suppressions", file);
  assert.deepEqual([named(summary), summary.heap], [["leak lose_name"], trace.report().heap]);
  const stacks = trace.folded("leaked_bytes", "--suppressions", file);
  assert.deepEqual(["[suppressed]", "lose_buffer", "lose_name"].map(stacks.under), [14_000, 0, 2000]);
  writeFileSync(file, "lose_name\n");
  assert.match(run([memtrace, "report", trace.path, "--suppressions", file]).stderr, /line 1 .*leak:PATTERN/);
  assert.deepEqual(
    named(record([shapes, "leaks"], { flags: ["--duration=200ms"] }).report(), "leak"),
    [],
    "it may free them yet",
  );
});

test("a spike and churn are named", () => {
  assert.deepEqual(named(record([shapes, "spike"]).report()), ["peak sort_all"]);
  assert.deepEqual(named(record([shapes, "churn"]).report()), ["churn format_line"]);
});

test("a stall and hot code are named, and pacing is neither", needsAbility("wait stacks"), () => {
  const timed = (shape) => record([shapes, shape], { flags: ["--cpu", "--waits"] });
  const [stalled, hot] = [timed("stall"), timed("hot").report()];
  const stall = stalled.report().findings.find((it) => it.kind === "stall" && it.function === "handle");
  const { metric, from, to, thread } = stall.evidence;
  assert.ok(stalled.folded(metric, "--from", from, "--to", to, "--thread", thread).under("handle") > 100e6);
  assert.deepEqual(named(hot, "hot"), ["hot checksum"]);
  assert.deepEqual(named(timed("healthy").report()), []);
});

test("RSS splits into parts that add up, and the blocks that pin pages are named", async (context) => {
  const server = await serve(context);
  const partsOf = async ({ id }) => {
    await server.settled(id);
    const { rss, rss_parts } = await server.json(`traces/${id}/timeline?from=1s&to=1s`);
    const [{ anonymous, file, recorder }, parts] = [rss[0], rss_parts[0]];
    assert.equal(
      Object.values(parts).reduce((sum, part) => sum + part),
      anonymous + file + recorder,
    );
    return parts;
  };
  const fragments = server.record([shapes, "fragments"]);
  assertNear((await partsOf(fragments)).allocator, 40e6, 0.1);
  assert.deepEqual(named(fragments.report(), "rss_gap"), ["rss_gap keep_key"]);
  assertNear(fragments.folded("pinned_bytes").under("keep_key"), 40e6, 0.1);

  const planted = server.record([build("workloads/planted.cpp")]);
  const parts = await partsOf(planted);
  assertNear(parts.mappings, 100 << 20, 0.03);
  assert.ok(parts.remainder < 4e6 && parts.heap > 62e6, JSON.stringify(parts));
  assert.deepEqual(named(planted.report()), [
    "growth Audit::remember(int)",
    "rss_gap map_arena()",
    "peak rebuild_index()",
  ]);

  const { heap, bands } = await server.json(`traces/${planted.id}/timeline?bands=4&steps=50&from=500ms&to=2.5s`);
  heap.forEach(({ max }, step) =>
    assertNear(
      bands.reduce((sum, { live }) => sum + live[step], 0),
      max,
      0.002,
    ),
  );
  const blocks = await server.json(`traces/${planted.id}/blocks?focus=Catalog::load`);
  assert.equal(blocks.sizes.find(({ up_to }) => up_to === 1024).blocks, 60_002);
  assert.deepEqual([blocks.lifetimes.at(-1).blocks, blocks.survivors], [60_001, 0]);
  assert.ok(blocks.lifetimes.at(-1).up_to >= 10e9);
});
