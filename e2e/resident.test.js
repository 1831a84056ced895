// Resident memory where pages are shared between processes, or belong to an allocator of the program's own.

import assert from "node:assert/strict";
import { test } from "node:test";

import { openPage, shows } from "./support/browser.js";
import { assertNear, build, memtrace, output, record, run, source } from "./support/programs.js";
import { serve } from "./support/server.js";

const program = build("resident.c", `-I${source("../../recorder/include")}`);
const gapOf = (trace) => trace.report().findings.find(({ kind }) => kind === "rss_gap");

test("PSS counts the pages of workers once, and only a worker's own pages are a gap", () => {
  const trace = record([program, "workers"]);
  const summary = trace.report();
  assertNear(summary.peak_pss_bytes, 110e6, 0.1);
  assertNear(summary.peak_rss_bytes, 430e6, 0.1);
  assert.match(output([memtrace, "report", trace.path]), /peak PSS .*\n.*peak RSS/);
  const check = (limit) => run([memtrace, "check", trace.path, "--max", `peak_pss_bytes=${limit}`]).status;
  assert.deepEqual([check("150MB"), check("80MB")], [0, 1]);

  const gap = gapOf(trace);
  assert.deepEqual([gap.function, gap.process.name], ["site_table", "greedy"]);
  assert.match(gap.message, /: 30\.\d MB mapped by site_table/);
  assertNear(trace.folded("mapped_bytes").under("site_table"), 30e6, 0.001);

  const [parent, ...workers] = JSON.parse(output([memtrace, "processes", trace.path, "--json"]));
  assert.deepEqual([parent.peak_bytes, parent.live_bytes], [40e6, 40e6]);
  assertNear(workers.find(({ name }) => name === "greedy").peak_rss_bytes, 110e6, 0.05);
  assert.match(output([memtrace, "processes", trace.path]), /resident +1( +40\.0 MB){3}( +[\d.]+ MB){2} +exit /);
});

test("the viewer leads with PSS, and says at which moment mappings are shown", async (context) => {
  const trace = (await serve(context)).record([program, "workers"]);
  const page = await openPage(context, `${trace.link}?metric=mapped_bytes`);
  await shows(page.locator("#figures"), /Peak PSS.*Peak RSS/);
  await shows(page.locator("#legend"), /PSS/);
  await shows(page.locator("#moment"), /Mapped directly before a process ended/);
  await shows(page.locator("#process"), /greedy · peak heap .* RSS 11\d MB/);
});

test("an arena of reported blocks is no gap, but the mapping beside it is", () => {
  const gap = gapOf(record([program, "arena"]));
  assert.match(gap.message, /30\.\d MB above the live heap.*: 30\.\d MB mapped by site_table/);
});

test("pages that were only read are no gap", () => {
  assert.equal(gapOf(record([program, "sparse"])), undefined);
});

test("a mapping keeps its function while a worker shares it", () => {
  assert.match(gapOf(record([program, "forked-table"])).message, /: 30\.\d MB mapped by site_table/);
});

test("a large stack of a thread is not taken for the allocator's", () => {
  assert.match(gapOf(record([program, "large-stack"])).message, /: 3\d\.\d MB in stacks/);
});
