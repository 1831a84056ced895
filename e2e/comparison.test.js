// diff, check, and the comparison's screen.

import assert from "node:assert/strict";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { ROW_HEIGHT, assertPeakIsMarked, assertPixelsNear, drawnFrames, openPage, shows } from "./support/browser.js";
import { Trace, build, memtrace, output, record, recorder, run, scratch, source, start } from "./support/programs.js";
import { serve } from "./support/server.js";

const shifted = scratch("moved.cpp");
writeFileSync(shifted, `//\n//\n${readFileSync(source("workloads/planted.cpp"))}`);
// Comparisons do not depend on time, so the program need not pause.
const buildPlanted = (file, ...flags) => build(file, "-DPAUSE_MS=0", ...flags);
const worseProgram = buildPlanted("workloads/planted.cpp", "-DENTRY_BYTES=6000");
const base = record([buildPlanted("workloads/planted.cpp")]).path;
const moved = record([buildPlanted(shifted)]).path;
const worse = record([worseProgram]).path;
const check = (...words) => run([memtrace, "check", ...words]);
const diff = (...words) => JSON.parse(output([memtrace, "diff", ...words, "--json"]));
const namesOf = (changes) => changes.map((change) => change.function);

function assertUnchanged({ before, after, functions }) {
  assert.ok(before >= 60e6, `only ${before} bytes were compared`);
  assert.deepEqual([after, functions], [before, []]);
}

test("diff matches by name, so that a moved program changes nothing", () => {
  assertUnchanged(diff(base, moved));
  assert.match(output([memtrace, "diff", base, moved]), /No function changed/);
  const { functions, culprits } = diff(base, worse, "--fold");
  assert.deepEqual(
    functions.map((change) => [change.function.split("(")[0], change.after - change.before]),
    ["Sessions::touch", "make_blob", "main"].map((name) => [name, 16e6]),
  );
  assert.deepEqual(namesOf(culprits), ["Sessions::touch(int)"]);
  assertUnchanged(diff(base, worse, "--focus", "Catalog::load"));
  const withoutWrapper = diff(base, worse, "--fold", "--hide", "make_blob");
  assert.deepEqual(namesOf(withoutWrapper.functions), ["Sessions::touch(int)", "main"]);
});

test("a rebuild in place keeps the earlier trace's names, and is warned of", () => {
  const program = buildPlanted("workloads/planted.cpp", "-DENTRY_BYTES=2001");
  const before = record([program]).path;
  copyFileSync(worseProgram, program);
  const after = record([program]).path;
  const { culprits, warnings } = diff(before, after, "--fold");
  assert.deepEqual(namesOf(culprits), ["Sessions::touch(int)"]);
  assert.match(warnings.join(), /only the trace after has inlined frames for planted/);
  const limit = [after, "--baseline", before, "--max=peak_bytes=+5%"];
  assert.match(check(...limit).stdout, /FAIL.*! only the trace after/s);
  assert.equal(check(...limit, "--focus=Catalog::load").status, 2);
  assert.deepEqual(diff(base, worse).warnings, []);
});

test("a misspelt --focus is an error, not a table of zeros", () => {
  assert.match(run([memtrace, "report", base, "--focus=Catalog::lode"]).stderr, /no stack passes through/);
  assert.equal(run([memtrace, "diff", base, worse, "--focus=Catalog::lode"]).status, 2);
});

test("check passes, fails with the culprit, or cannot judge", () => {
  const [cut, stacks] = [scratch("cut.mtrace"), scratch("stacks.txt")];
  writeFileSync(cut, readFileSync(moved).subarray(0, -3));
  writeFileSync(stacks, "main;f 1\n");
  const failed = record(["sh", "-c", "exit 3"], { status: 3 }).path;
  const killed = scratch("killed.mtrace");
  const part = record([build("workloads/churn.c"), 2_000_000], { flags: ["--max-size=1kB"] }).path;
  run([recorder, "-o", killed, "--", "sh", "-c", "kill -9 $$"]);
  for (const [status, said, ...words] of [
    [0, /pass {2}peak_bytes/, moved, "--baseline", base, "--max=peak_bytes=+0%", "--max=leaked_bytes=1MB"],
    [
      1,
      /FAIL {2}peak_bytes.*\+16\.0 MB {2}Sessions::touch.*memtrace view/s,
      worse,
      "--baseline",
      base,
      "--max=peak_bytes=+10%",
    ],
    [0, /pass/, worse, "--baseline", base, "--max=peak_bytes=+16MB"],
    [1, /FAIL.*Catalog::load/s, base, "--max=peak_bytes=50MB", "--max=duration_ns=1h"],
    [1, /FAIL {2}peak_rss_bytes/, base, "--max=peak_rss_bytes=100MB"],
    [0, /pass/, worse, "--baseline", base, "--max=peak_bytes=+0%", "--focus=Catalog::load"],
    [2, /no stack passes through/, worse, "--max=peak_bytes=1MB", "--focus=Misspelt"],
    [2, /cannot judge: the trace is incomplete/, cut, "--max=peak_bytes=1GB", "--allow-failed"],
    [2, /the baseline is incomplete/, base, "--baseline", cut, "--max=peak_bytes=+10%"],
    [2, /failed with status 3.*--allow-failed/, failed, "--max=peak_bytes=1GB"],
    [2, /died of signal 9/, killed, "--max=peak_bytes=1GB"],
    [0, /pass/, failed, "--max=peak_bytes=1GB", "--allow-failed"],
    [2, /no metric "peak_bytes"/, base, "--baseline", stacks, "--max=peak_bytes=+10%"],
    [0, /only a part of the run: --max-size/, part, "--max=peak_bytes=1GB"],
    [2, /does not tell how long/, part, "--max=duration_ns=200ms"],
    [2, /write --baseline branch:main/, base, "--baseline=main", "--max=peak_bytes=+10%"],
    [2, /no metric "cpu_ns".*--cpu/, base, "--max=cpu_ns=1s"],
    [2, /needs --baseline/, base, "--max=peak_bytes=+10%"],
    [2, /not a size/, base, "--max=peak_bytes=1s"],
  ]) {
    const done = check(...words);
    assert.equal(done.status, status, `${words}: ${done.stdout}${done.stderr}`);
    assert.match(status === 2 ? done.stderr : done.stdout, said);
  }
});

test("a failed check against a branch links to the comparison", async (context) => {
  const server = await serve(context);
  const upload = (path, ...flags) => output([memtrace, "upload", path, "--server", server.url, ...flags]).trim();
  const gate = (trace) => check(trace, "--server", server.url, "--baseline=branch:main", "--max=peak_bytes=+10%");
  assert.match(gate(worse).stderr, /no other trace of the branch "main"/);
  upload(worse, "--label=branch=main", "--label=commit=old");
  const before = upload(base, "--label=branch=main");
  upload(worse, "--label=branch=main", "--project=elsewhere");
  assert.deepEqual([gate(moved).status, gate(worse).status], [0, 1]);
  const otherRange = check(`${before}?from=1ms`, `--baseline=${before}?to=1ms`, "--max=allocations=+10%");
  assert.match(otherRange.stderr, /cannot judge: only the earlier link selects to=1ms/);
  const after = upload(worse, "--label=branch=main");
  assert.equal(gate(worse).status, 1, "a file is not compared with its own upload");
  assert.deepEqual(
    await server
      .settled(after.split("/").at(-1))
      .then(({ id }) => server.json(`traces/${id}/diff?baseline=${before.split("/").at(-1)}`)),
    diff(before, worse),
  );

  const [, link] = gate(after).stdout.match(/Compare: (\S+)/);
  const page = await openPage(context, link);
  await shows(page.locator("#culprits"), "+16.0 MB comes from Sessions::touch");
  await shows(page.locator("#table-rows .row").first(), /Sessions::touch.*8\.29 MB24\.3 MB\+16\.0 MB/);

  // Both timelines have the scales of the longer and of the larger trace.
  const summaries = { before: new Trace(base).report(), after: new Trace(worse).report() };
  const longest = Math.max(summaries.before.duration_ns, summaries.after.duration_ns);
  const largest = Math.max(summaries.before.peak_rss_bytes, summaries.after.peak_rss_bytes);
  for (const [side, { heap }] of Object.entries(summaries)) {
    const shares = { widthShare: heap.peak_ns / longest, heightShare: heap.peak_bytes / largest };
    await assertPeakIsMarked(page.locator(`#${side}`), shares);
  }

  // Under main, only the function that grew is red, and it is as wide as its larger cost.
  const flame = page.locator("#flame-canvas");
  const [grown, ...others] = await drawnFrames(flame, "more", 2);
  const { width } = await flame.boundingBox();
  assert.deepEqual(others, []);
  assertPixelsNear(grown.length + 1, (width * 24_292_000) / summaries.after.heap.peak_bytes, "the red frame's width");
  await flame.hover({ position: { x: grown.start + grown.length / 2, y: 2.5 * ROW_HEIGHT } });
  await shows(page.locator("#tooltip"), /Sessions::touch.*Before8,292,000 bytesAfter24,292,000 bytes/);
  await page.locator("#swap").click();
  await shows(page.locator("#verdict"), "-16.0 MB");
  assert.deepEqual(await drawnFrames(flame, "less", 2), [grown]);

  await page.goto(`${server.url}/?project=default`);
  for (const row of [0, 1]) await page.locator("#rows input").nth(row).check();
  await page.locator("#compare").click();
  await shows(page.locator("#verdict"), "+16.0 MB");
  await page.goto(after);
  await page.locator("#compare-button").click();
  await page.locator("#baselines a").first().click();
  await shows(page.locator("#verdict"), "+16.0 MB");
});

test("two files are compared without a server", async (context) => {
  const [link] = await start(context, [memtrace, "view", worse, "--baseline", base, "--no-open"]).said(/http\S+(?=\n)/);
  await shows((await openPage(context, link)).locator("#culprits"), "Sessions::touch");
});
