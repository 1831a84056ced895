// diff, check, and the comparison's screen.

import assert from "node:assert/strict";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { colorCount, openPage, shows } from "./support/browser.js";
import { build, memtrace, output, record, recorder, run, scratch, source, start, until } from "./support/programs.js";
import { serve } from "./support/server.js";

const shifted = scratch("moved.cpp");
writeFileSync(shifted, `//\n//\n${readFileSync(source("workloads/planted.cpp"))}`);
const [base, moved, worse] = [
  ["workloads/planted.cpp"],
  [shifted],
  ["workloads/planted.cpp", "-DENTRY_BYTES=6000"],
].map((words) => record([build(...words)]).path);
const check = (...words) => run([memtrace, "check", ...words]);
const diff = (...words) => JSON.parse(output([memtrace, "diff", ...words, "--json"]));

test("diff matches by name, so that a moved program changes nothing", () => {
  assert.deepEqual(diff(base, moved).functions, []);
  assert.match(output([memtrace, "diff", base, moved]), /No function changed/);
  const { functions, culprits } = diff(base, worse, "--fold");
  assert.deepEqual(
    functions.map((it) => [it.function.split("(")[0], it.after - it.before]),
    ["Sessions::touch", "make_blob", "main"].map((name) => [name, 16e6]),
  );
  assert.deepEqual(
    culprits.map((it) => it.function),
    ["Sessions::touch(int)"],
  );
  assert.deepEqual(diff(base, worse, "--focus", "Catalog::load").functions, []);
  assert.equal(diff(base, worse, "--fold", "--hide", "make_blob").functions.length, 2);
});

test("a rebuild in place keeps the earlier trace's names, and is warned of", () => {
  const program = build("workloads/planted.cpp", "-DENTRY_BYTES=2001");
  const before = record([program]).path;
  copyFileSync(build("workloads/planted.cpp", "-DENTRY_BYTES=6000"), program);
  const after = record([program]).path;
  const { culprits, warnings } = diff(before, after, "--fold");
  assert.deepEqual(
    culprits.map((it) => it.function),
    ["Sessions::touch(int)"],
  );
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
  const part = record(["sleep", "0.3"], { flags: ["--duration=50ms"] }).path;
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
    [0, /only a part of the run: --duration/, part, "--max=peak_bytes=1GB"],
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
  const after = upload(worse, "--label=branch=main");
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
  for (const canvas of ["#before", "#after", "#flame-canvas"])
    await until(canvas, async () => (await colorCount(page, canvas)) > 10);
  await page.locator("#flame-canvas").hover({ position: { x: 480, y: 50 } });
  await shows(page.locator("#tooltip"), /Sessions::touch.*Before8,292,000 bytesAfter24,292,000 bytes/);
  await page.locator("#swap").click();
  await shows(page.locator("#verdict"), "-16.0 MB");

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
