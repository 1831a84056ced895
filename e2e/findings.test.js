// Findings where they depend on a real compiler, runtime, allocator or kernel. Their rules are tested on scripted
// events, in crates/analysis/src/tests/findings/.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { assertNear, build, memtrace, needsAbility, output, record, run, scratch, source } from "./support/programs.js";
import { serve } from "./support/server.js";

const shapes = build("shapes.c");
const named = ({ findings }) => findings.map((finding) => `${finding.kind} ${finding.function}`);
const lineOf = ({ file, line }) => readFileSync(file, "utf8").split("\n")[line - 1];

test("growth is found past a C program's wrappers, at the line that calls them", () => {
  const summary = record([shapes, "several"]).report();
  assert.deepEqual(named(summary), ["growth log_event", "growth queue_job"]);
  assert.match(lineOf(summary.findings[0]), /log_event.*KEEP/);
});

test("Rust's standard library is never named, and its own blocks are no leak", () => {
  const program = scratch("shapes");
  output(["rustc", "-O", "-g", source("shapes.rs"), "-o", program]);
  const summary = record([program]).report();
  assert.deepEqual(named(summary), ["leak shapes::Service::record"]);
  assert.match(lineOf(summary.findings[0]), /history\.push/);
});

test("glibc's own blocks are no leak, and a file of suppressions sets others aside", () => {
  const trace = record([shapes, "leaks"]);
  assert.deepEqual(named(trace.report()), ["leak lose_buffer", "leak lose_name"]);
  assert.ok(trace.folded("leaked_bytes", "--fold").under("[kept by the runtime]") >= 1024, "stdout's buffer");

  const file = scratch("known.supp");
  writeFileSync(file, "leak:lose_buffer\n");
  assert.deepEqual(named(trace.report("--suppressions", file)), ["leak lose_name"]);
  assert.equal(trace.folded("leaked_bytes", "--suppressions", file).under("[suppressed]"), 14_000);
  writeFileSync(file, "lose_name\n");
  assert.match(run([memtrace, "report", trace.path, "--suppressions", file]).stderr, /line 1 .*leak:PATTERN/);
});

test("a program that outlives its recording has no leak, since it may free its blocks yet", () => {
  const summary = record([shapes, "several"], { flags: ["--duration=300ms"] }).report();
  assert.ok(summary.heap.leaked_bytes >= 800_000, "the tables are live");
  assert.deepEqual(named(summary), []);
});

test("a wait for a real lock is a stall", needsAbility("wait stacks"), () => {
  const trace = record([shapes, "stall"], { flags: ["--cpu", "--waits"] });
  const stall = trace.report().findings.find((finding) => finding.kind === "stall" && finding.function === "handle");
  assert.match(stall.message, /blocked on a lock/);
  const { metric, from, to, thread } = stall.evidence;
  assert.ok(trace.folded(metric, "--from", from, "--to", to, "--thread", thread).under("handle") > 100e6);
});

test("RSS splits into parts that add up, and the blocks that pin pages are named", async (context) => {
  const server = await serve(context);
  const trace = server.record([shapes, "fragments"]);
  await server.settled(trace.id);
  const summary = trace.report();
  const late = `${summary.duration_ns - 200e6}ns`;
  const { rss, rss_parts } = await server.json(`traces/${trace.id}/timeline?from=${late}&to=${late}`);
  const [{ anonymous, file, recorder }] = rss;
  const [parts] = rss_parts;
  assert.equal(
    Object.values(parts).reduce((sum, part) => sum + part),
    anonymous + file + recorder,
  );
  assertNear(parts.allocator, 40e6, 0.1);
  assertNear(parts.mappings, 10 << 20, 0.03);
  assert.ok(parts.heap > 1_120_000 && parts.remainder < 4e6, JSON.stringify(parts));
  assert.ok(named(summary).includes("rss_gap keep_key"), JSON.stringify(summary.findings));
  assertNear(trace.folded("pinned_bytes").under("keep_key"), 40e6, 0.1);
});
