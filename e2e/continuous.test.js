// Recording without end: to a folder, and to a server that comes and goes.

import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { test } from "node:test";

import { attach } from "./support/attaching.js";
import {
  Trace,
  assertNear,
  build,
  memtrace,
  needsAbility,
  recorder,
  run,
  scratch,
  start,
  until,
} from "./support/programs.js";
import { serve } from "./support/server.js";
import { BLOCK_BYTES, FINE, daemon, digested, foldedOf, recordDaemon, segmentsIn } from "./support/services.js";

const LOADED_BYTES = 1000 * BLOCK_BYTES;
const countIn = (folder) => (existsSync(folder) ? segmentsIn(folder).length : 0);
const hasSegments = (folder, count) => until(`${count} segments`, () => countIn(folder) >= count);
const uploadTo = (url) => [...FINE, "--upload", "--server", url, "--service=shop"];

test("each segment opens alone, and together they count every call once", async (context) => {
  const folder = scratch("segments");
  const requests = await (await recordDaemon(context, [...FINE, "-o", folder], { seconds: 3 })).requests();
  const segments = segmentsIn(folder).map((path) => new Trace(path));
  assert.ok(segments.length >= 3, `${segments.length} segments`);
  for (const segment of segments) segment.assertComplete();
  assertNear(segments.at(-2).folded("live_bytes").under("load"), LOADED_BYTES, 0.001, "the blocks from before");
  const sum = segments.reduce((total, segment) => total + segment.folded("allocated_bytes").under("remember"), 0);
  assertNear(sum, requests * BLOCK_BYTES, 0.001, "the segments");
  assertNear(new Trace(folder).folded("allocated_bytes").under("remember"), sum, 0.001, "the folder");
});

test("a flight recorder keeps only the last segments, and the last tells of the kill", async (context) => {
  const folder = scratch("segments");
  const running = await recordDaemon(context, [...FINE, "-o", folder, "--keep=600ms"]);
  await hasSegments(folder, 1);
  const [first] = segmentsIn(folder);
  await until("the first segment to go", () => !existsSync(first));
  process.kill(running.pid, "SIGKILL");
  await running.ended;
  const kept = new Trace(folder);
  assert.deepEqual(kept.report().exit, { signal: 9 });
  assertNear(kept.folded("live_bytes").under("load"), LOADED_BYTES, 0.001);
  assert.ok(kept.folded("allocated_bytes").under("remember") < kept.folded("live_bytes").under("remember"));
});

test("a signal closes a segment at once", async (context) => {
  const folder = scratch("segments");
  const running = await recordDaemon(context, ["--continuous=1h", "-o", folder]);
  await until("the open segment", () => readdirSync(folder).length > 0);
  running.child.kill("SIGURG");
  await hasSegments(folder, 1);
  new Trace(segmentsIn(folder)[0]).assertComplete();
  assert.equal(running.child.exitCode, null);
});

test("the program does not wait for a recorder that stands still", async (context) => {
  const folder = scratch("segments");
  // Each new process also sends the recorder a message.
  const script = `echo ready; read go; for n in $(seq 30); do /bin/true; done; ${build("workloads/churn.c")} 3000000; echo done`;
  const running = start(context, [recorder, ...FINE, "-o", folder, "--", "sh", "-c", script]);
  await running.said(/ready/);
  running.child.kill("SIGSTOP");
  running.child.stdin.write("go\n");
  await running.said(/done\n/);
  running.child.kill("SIGCONT");
  assert.equal(await running.ended, 0, running.stderr);
  assert.equal(new Trace(folder).report().complete, false);
});

test("an attached recording has segments with CPU samples too", needsAbility("wait stacks"), async (context) => {
  const target = start(context, [daemon()]);
  const attached = await attach(context, target.child.pid, ...FINE, "--cpu", "--waits");
  await hasSegments(attached.path, 3);
  await attached.stop();
  const segment = new Trace(segmentsIn(attached.path)[1]);
  assert.ok(segment.folded("wait_ns").under("main") > 0);
  assert.ok(segment.folded("live_bytes").under("remember") > segment.folded("allocated_bytes").under("remember"));
});

test("each segment names a descendant that could not be attached to", needsAbility("attach"), async (context) => {
  const unhookable = build("service.c", "-static", "-s", "-w");
  const target = start(context, ["sh", "-c", `${unhookable} read; true`]);
  await target.said(/ready/);
  const attached = await attach(context, target.child.pid, ...FINE);
  await hasSegments(attached.path, countIn(attached.path) + 3);
  await attached.stop();
  assert.match(new Trace(segmentsIn(attached.path).at(-2)).diagnostic("unseen_process"), /static program/);
});

test("segments wait while the server is away, and then count once", async (context) => {
  const first = await serve(context);
  const running = await recordDaemon(context, uploadTo(first.url), { seconds: 6 });
  await until("the service", async () => (await first.json("services")).length > 0);
  await first.kill();
  await until("the warning", () => running.stderr.includes("segments wait in"));
  const server = await serve(context, { data: first.data, listen: new URL(first.url).host });
  const requests = await running.requests();
  await until("the last segment", async () => (await digested(server, "shop")).instances[0]?.state === "ended");
  assertNear((await foldedOf(server, "shop", "allocated_bytes")).under("remember"), requests * BLOCK_BYTES, 0.001);
  assert.deepEqual(await server.ids(), [], "segments are no traces");
});

test("snapshots at intervals give a service its holders", needsAbility("attach"), async (context) => {
  const server = await serve(context);
  await (await recordDaemon(context, [...uploadTo(server.url), "--snapshot=every=700ms"], { seconds: 4 })).requests();
  await until("the last segment", async () => (await digested(server, "shop")).instances[0]?.state === "ended");
  const held = async (metric) => (await foldedOf(server, "shop", metric)).under("g_kept");
  const [last, growth] = [await held("held_bytes"), await held("held_growth_bytes")];
  assert.ok(growth > 0 && last - growth >= LOADED_BYTES, `${last} bytes, of which ${growth} are new`);
});

test("what had to be dropped is a gap", async (context) => {
  const first = await serve(context);
  const folder = scratch("segments");
  const running = await recordDaemon(context, [...uploadTo(first.url), "-o", folder, "--max-size=1kB"]);
  await until("a segment before the gap", async () => (await first.json("services"))[0]?.instances.length > 0);
  await first.kill();
  // The warning proves no loss, since a segment may be dropped while it is on its way. Of those that end after the kill,
  // one may be so, and the newest is kept.
  const seen = new Set(segmentsIn(folder));
  const wanted = seen.size + 4;
  await until("a lost segment", () => segmentsIn(folder).reduce((all, path) => all.add(path), seen).size >= wanted);
  await until("the warning", () => running.stderr.includes("dropped"));
  const server = await serve(context, { data: first.data, listen: new URL(first.url).host });
  const hasGap = async () => {
    const { service, diagnostics } = await server.json("services/shop/summary");
    return (
      service.events.some(({ kind }) => kind === "gap") && diagnostics.some(({ code }) => code === "missing_segments")
    );
  };
  await until("the gap", hasGap);
  const { heap } = await server.json("services/shop/timeline?steps=200");
  assert.match(heap.map((level) => (level ? "x" : " ")).join(""), /x +x/);
});

test("after a kill of the whole container, the next start sends what is left", async (context) => {
  const server = await serve(context);
  const folder = scratch("segments");
  const flags = [
    "--continuous=1h",
    "--heap-sample=2KiB",
    "--upload",
    "--server",
    server.url,
    "--service=shop",
    "-o",
    folder,
  ];
  const doomed = await recordDaemon(context, flags);
  const hasLoaded = () => {
    const open = readdirSync(folder).find((name) => name.endsWith(".part"));
    return open && /remember/.test(run([memtrace, "report", `${folder}/${open}`]).stdout);
  };
  await until("the open segment", hasLoaded);
  await doomed.kill();
  await (await recordDaemon(context, flags, { seconds: 1 })).requests();
  const { instances, kills } = await digested(server, "shop");
  assert.deepEqual(instances.map(({ state }) => state).sort(), ["ended", "killed"]);
  assert.match(kills[0].message, /the recorder was killed/);
  const checked = run([memtrace, "check", `${server.url}/services/shop`, "--fail-on=killed"]);
  assert.equal(checked.status, 1, checked.stderr);
  assert.match(checked.stdout, /killed/);
});

test("options that cannot work together are refused before the program starts", () => {
  for (const [flags, message] of [
    [["--keep=1min"], /--continuous/],
    [["--continuous=1ns"], /10ms/],
    [["--continuous", "--upload", "--service=a/b"], /a service's name/],
    [["--continuous", "-o", "/proc/segments"], /cannot write segments to \/proc\/segments/],
  ]) {
    const { status, stdout, stderr } = run([recorder, ...flags, "--", "echo", "ran"]);
    assert.match(stderr, message);
    assert.ok(status !== 0 && stdout === "");
  }
});
