// What only aarch64 has. `boot` runs this in the emulated machine, where `memtrace` is the x86-64 one outside.

import assert from "node:assert/strict";
import { constants } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { attach } from "../support/attaching.js";
import {
  Trace,
  assertNear,
  build,
  memtrace,
  needs,
  output,
  record,
  recorder,
  root,
  run,
  scratch,
  start,
} from "../support/programs.js";
import { serve } from "../support/server.js";

// Without the start files of Debian 12, all of the library is marked for BTI.
const library = build("protected.c", "-DLIBRARY", "-shared", "-fPIC", "-nostartfiles");
const program = build("protected.c", library);
const NAMED = ["--alloc-function=pool_take(size)", "--free-function=pool_give(ptr)"];
const trace = record([program], { flags: [...NAMED, "--check-stacks"] });
const pageBytes = Number(trace.stdout.match(/page (\d+)/)[1]);

test("stacks pass through signed return addresses", () => {
  assert.match(trace.stdout, /signs 1/);
  assert.match(trace.diagnostic("stacks_agree"), /^0 of [1-9]/);
  const [{ frames }] = trace.folded("allocations").through("site_pool");
  assert.match(frames.join(";"), /^_start;.*;main;call_back;site_pool/);
});

test("functions on pages that enforce BTI are patched, and their tagged pointers are matched", () => {
  assert.match(output([program]), new RegExp(`stray call ${constants.signals.SIGILL},`));
  trace.assertComplete();
  assert.deepEqual(trace.figures("site_pool"), [100, 6400, 640]);
});

test("a tagged pointer holds its block", () => {
  const lost = trace.folded("unreachable_bytes");
  assert.equal(lost.under("site_held"), 0);
  assert.ok(lost.under("site_lost") >= 90_000);
});

test("mappings count in this machine's pages, and the trace says where it is from", (context) => {
  context.diagnostic(`pages of ${pageBytes} bytes`);
  assert.equal(trace.folded("mapped_bytes").under("site_mapped"), 3 * pageBytes);
  assert.match(output([memtrace, "report", trace.path]), /aarch64/);
});

test("control flow is refused before the program starts", () => {
  for (const mode of ["pt", "step"]) {
    const { status, stdout, stderr } = run([recorder, "--flow", mode, "--", "echo", "ran"]);
    assert.deepEqual([status, stdout], [125, ""]);
    assert.match(stderr, /x86-64/);
  }
});

const PERF_FLAGS = ["-N", "--no-bpf-event", "-e", "cpu-clock:u", "-F", "200", "--call-graph", "dwarf"];
// With SVE, perf asks for a register that only a hardware event can give.
const needsPerf = needs("a processor without SVE", ["perf", "record", ...PERF_FLAGS, "-o", scratch("data"), "true"]);

test("perf.data with copies of stacks is unwound", needsPerf, () => {
  const samples = new Trace(scratch("perf.data"));
  // The host finds libc by its build id, which perf otherwise notes only if a sample happens to fall there.
  output(["perf", "record", ...PERF_FLAGS, "--buildid-all", "-o", samples.path, "--", build("workloads/timed.c")]);
  const cpu = samples.folded("cpu_ns");
  assertNear(cpu.under("spin_long"), 600e6, 0.5);
  // A sample in the vDSO has no unwind rule.
  const whole = cpu.through("spin_long").filter(({ frames }) => /^_start,.*,main,dive,spin_long/.test(frames.join()));
  assertNear(
    whole.reduce((sum, { value }) => sum + value, 0),
    cpu.under("spin_long"),
    0.1,
  );
});

test("an x86-64 server gives the trace its names and lines", () => {
  output([
    "on-host",
    "env",
    `E2E_PROFILE=${process.env.E2E_HOST}`,
    "node",
    join(root, "e2e/aarch64/open-on-server.js"),
    trace.path,
  ]);
});

test("the server runs here too", async (context) => {
  const remote = (await serve(context)).record([program], NAMED);
  assert.deepEqual(remote.figures("site_pool"), [100, 6400, 640]);
});

test("Redis, which Debian builds with signed returns and jemalloc, is attached to under load", async (context) => {
  const socket = "/tmp/redis.socket";
  const redis = start(context, ["redis-server", "--port", "0", "--unixsocket", socket, "--save", ""]);
  await redis.said(/Ready to accept/);
  const attached = await attach(context, redis.child.pid);
  output(["redis-benchmark", "-s", socket, "-n", "2000", "-t", "set", "-r", "100000000", "-d", "1000", "-q"]);
  await attached.stop();
  attached.assertComplete();
  assertNear(attached.folded("live_bytes").under("readQueryFromClient"), 2.2e6, 0.15);
  assert.equal(attached.folded("allocations").under("[truncated]"), 0);
  assert.equal(output(["redis-cli", "-s", socket, "ping"]), "PONG\n");
});
