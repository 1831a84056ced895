// Each export, opened by the tool that it is for.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { openPage } from "./support/browser.js";
import { Trace, build, memtrace, output, record, root, run, scratch } from "./support/programs.js";
import { serve } from "./support/server.js";

const trace = record([build("workloads/churn.c"), 200_000]);
const { duration_ns, heap } = trace.report();
const range = ["--from", `${duration_ns >> 1}ns`, "--to", `${duration_ns}ns`];
const keptInRange = trace.folded("allocations", ...range).under("site_kept");
assert.ok(keptInRange > 0 && keptInRange < 100_000);

function exported(format, ...flags) {
  const file = scratch(`export.${format}`);
  output([memtrace, "export", trace.path, "--format", format, "-o", file, ...flags]);
  return file;
}

test("go tool pprof reads pprof, and memtrace reads what it writes", () => {
  const file = exported("pprof", "--metric", "allocations", ...range);
  assert.match(
    output(["go", "tool", "pprof", "-top", "-lines", file]),
    new RegExp(`^ +${keptInRange} .* site_kept .*churn.c:\\d+$`, "m"),
  );
  const doubled = new Trace(scratch("merged.pb.gz"));
  output(["go", "tool", "pprof", "-proto", "-output", doubled.path, file, file]);
  assert.equal(doubled.folded("allocations").under("site_kept"), 2 * keptInRange);
});

test("heaptrack_print reads heaptrack text, whole or for a range", () => {
  for (const [flags, metric, cost] of [
    [[], "peak_bytes", "peak"],
    [range, "allocations", "allocations"],
    // The program frees all in the end, so only a range that ends earlier has leaks.
    [["--to", `${heap.peak_ns}ns`], "leaked_bytes", "leaked"],
  ]) {
    const [file, stacks] = [exported("heaptrack", ...flags), scratch("stacks")];
    const printed = output([
      "heaptrack_print",
      "--disable-builtin-suppressions",
      "-F",
      stacks,
      "--flamegraph-cost-type",
      cost,
      file,
    ]);
    assert.match(printed, new RegExp(`calls to allocation functions: ${trace.report(...flags).heap.allocations} `));
    const lines = readFileSync(stacks, "utf8")
      .split("\n")
      .filter((line) => line.includes("site_kept"));
    const sum = lines.reduce((total, line) => total + Number(line.split(" ").at(-1)), 0);
    assert.ok(sum > 0, metric);
    assert.equal(sum, trace.folded(metric, ...flags).under("site_kept"), metric);
  }
});

test("sqlite3 runs the documented query", () => {
  const [, query] = readFileSync(join(root, "docs/index.md"), "utf8").match(/```sql\n(.*?)```/s);
  const file = exported("sqlite", "--metric", "allocations", ...range);
  assert.match(output(["sqlite3", file, query]), new RegExp(`^site_kept\\|${keptInRange}$`, "m"));
  assert.equal(output(["sqlite3", file, "SELECT sum(peak_bytes) FROM heap"]), `${trace.report().heap.peak_bytes}\n`);
});

test("speedscope's JSON and Chrome's hold the values, both signs included", () => {
  const flags = ["--metric", "growth_bytes", "--from", `${duration_ns >> 1}ns`];
  const wanted = trace.folded(...flags.slice(1)).under("site_kept");
  const { shared, profiles } = JSON.parse(readFileSync(exported("speedscope", ...flags)));
  const sum = ({ samples, weights }) =>
    weights.reduce((total, it, at) => total + it * (shared.frames[samples[at].at(-1)].name === "site_kept"), 0);
  assert.ok(wanted < 0);
  assert.equal(sum(profiles[0]) - sum(profiles[1]), wanted);

  const { traceEvents } = JSON.parse(readFileSync(exported("chrome", ...flags)));
  const ends = traceEvents.filter(({ ph, name }) => ph === "E" && name === "site_kept");
  assert.equal(
    ends.reduce((total, { args }) => total + args.self, 0),
    wanted,
  );
  const levels = traceEvents.filter(({ name }) => name === "heap bytes").map(({ args }) => args.value);
  assert.equal(Math.max(...levels), trace.report(...flags.slice(2)).heap.peak_bytes);
});

for (const format of ["speedscope", "chrome"]) {
  test(`speedscope opens the ${format} export`, async (context) => {
    const page = await openPage(context, `file://${root}/node_modules/speedscope/dist/release/index.html`);
    await page.locator("input[type=file]").setInputFiles(exported(format, "--metric", "allocations"));
    await page.getByText("Sandwich").click();
    const row = page.locator("tr", { hasText: "site_kept" });
    assert.match(await row.textContent(), format === "chrome" ? /\(50%\)/ : /^100,000 \(50%\)/);
  });
}

test("the viewer's menu gives the same bytes as the command line", async (context) => {
  const server = await serve(context);
  const link = output([memtrace, "upload", trace.path, "--server", server.url]).trim();
  const page = await openPage(context, `${link}?metric=allocations&from=${range[1]}&fold=false`);
  for (const [label, format] of [
    ["Folded", "folded"],
    ["pprof", "pprof"],
    ["speedscope", "speedscope"],
    ["Chrome", "chrome"],
    ["heaptrack", "heaptrack"],
  ]) {
    await page.locator("#export-button").click();
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      page.locator("#exports a", { hasText: label }).click(),
    ]);
    const wanted = readFileSync(exported(format, "--metric", "allocations", "--from", range[1]));
    assert.ok(readFileSync(await download.path()).equals(wanted), format);
    await page.locator("#export-button").click();
  }
});

test("an export that fails leaves the old file, and says what there is", () => {
  const file = scratch("kept");
  writeFileSync(file, "earlier");
  const done = run([memtrace, "export", trace.path, "--format", "pprof", "--metric", "cpu_ns", "-o", file]);
  assert.match(`${done.status} ${done.stderr}`, /^2 .*no metric "cpu_ns"; it has: peak_bytes/);
  assert.equal(readFileSync(file, "utf8"), "earlier");
});
