// Snapshots of the pointers between blocks: what is lost, and who holds the rest.

import assert from "node:assert/strict";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { attach } from "./support/attaching.js";
import { openPage, parameter, shows } from "./support/browser.js";
import { clippedAtAnyWidth } from "./support/clipping.js";
import {
  SLOWDOWN,
  Trace,
  assertNear,
  build,
  memtrace,
  needsAbility,
  output,
  record,
  recorder,
  run,
  scratch,
  source,
  start,
} from "./support/programs.js";
import { post, serve } from "./support/server.js";

const options = needsAbility("attach");
const [held, holders] = [build("workloads/held.cpp"), build("holders.cpp", "-w")];
const LOST = { lost_direct: 100_000, lost_list: 64_000, lost_cycle: 1_000_000, lost_behind_freed: 300_000 };

/** The lines of a folded export, as an object from each stack to its value. */
function stacksOf(trace, metric, ...flags) {
  const lines = output([memtrace, "export", trace.path, "--format=folded", "--metric", metric, ...flags]).split("\n");
  return Object.fromEntries(
    lines.filter(Boolean).map((line) => [line.replace(/ \S+$/, ""), Number(line.split(" ").at(-1))]),
  );
}

/** Starts a command, and waits until it says that it is ready. It ends when its input does. */
async function ready(context, command, env) {
  const running = start(context, command, { env: { ...process.env, ...env } });
  await running.said(/ready\n/);
  const finish = async () => {
    running.child.stdin.end();
    assert.equal(await running.ended, 0, running.stderr);
  };
  return { pid: running.child.pid, finish };
}

const childrenOf = (pid) =>
  readdirSync(`/proc/${pid}/task`)
    .map((tid) => readFileSync(`/proc/${pid}/task/${tid}/children`, "utf8"))
    .join("");

test("at the exit, only unreachable blocks are leaks, and each other has its holder", options, () => {
  const trace = record([held]);
  const lost = trace.folded("unreachable_bytes");
  assert.deepEqual(Object.keys(LOST).map(lost.under), Object.values(LOST));
  const { findings, snapshots, snapshot_totals: totals, heap } = trace.report();
  assert.deepEqual([totals.unreachable_bytes, totals.bytes, snapshots.length], [1_464_000, heap.leaked_bytes, 1]);
  const leaks = findings.filter(({ kind }) => kind === "leak").map(({ message }) => message);
  assert.deepEqual(leaks.slice(0, 2), [
    "lost_cycle lost 1.00 MB in 1,000 blocks, in cycles or behind them",
    "lost_behind_freed lost 300 kB in 1,000 blocks that nothing points to",
  ]);
  assert.match(findings.find(({ kind }) => kind === "waste").message, /^22\.0 MB of the heap \(92%\) is in copies/);

  const stacks = stacksOf(trace, "held_bytes");
  for (const [stack, bytes] of [
    ["g_expired;open_sessions();Session;Session::Session()", 20_000_000],
    ["g_active;open_sessions();Session;Session::Session()", 2_000_000],
    ["g_interior;kept_interior()", 50_000],
    ["[mapping];kept_in_mapping()", 60_000],
    ["[thread-local];t_scratch;kept_thread_local()", 70_000],
    ["[stack];[thread held];kept_on_stack();kept_on_stack()", 80_000],
    ["[unreachable];[lost directly];lost_list()", 64_000],
  ])
    assert.equal(stacks[stack], bytes, stack);
  assert.equal(
    trace.folded("snapshot_bytes", "--holder=g_active", "--holder=Session").under("open_sessions"),
    2_006_400,
  );
  assert.deepEqual(Object.keys(stacksOf(trace, "held_bytes", "--focus=kept_interior")), ["g_interior;kept_interior()"]);
  const text = output([memtrace, "report", trace.path, "--holder", "Session"]);
  assert.match(
    text,
    /20\.1 MB .* g_expired → open_sessions → Session.*Shortest paths to Session\n +64\.0 kB +g_expired → /s,
  );
  assert.match(
    run([memtrace, "report", trace.path, "--holder", "g_misspelt"]).stderr,
    /nothing is held by "g_misspelt"/,
  );
});

test("check, suppressions and diff take unreachable bytes, and without a snapshot nothing is a leak", options, () => {
  const [trace, without, rules] = [record([held]), record([held], { flags: ["--snapshot=none"] }), scratch("rules")];
  const check = ({ path }, ...flags) => run([memtrace, "check", path, "--max=unreachable_bytes=500kB", ...flags]);
  assert.match(check(trace).stdout, /FAIL {2}unreachable_bytes.*lost_cycle/s);
  writeFileSync(rules, "leak:lost_cycle\n");
  assert.equal(check(trace, "--suppressions", rules).status, 0);
  assert.match(check(without).stderr, /no metric "unreachable_bytes".*--snapshot/);
  const diff = output([memtrace, "diff", record([holders, "plain"]).path, trace.path, "--metric=unreachable_bytes"]);
  assert.match(diff, /\+1\.00 MB.*lost_cycle/);
  const text = output([memtrace, "report", without.path]);
  assert.match(text, /Leak\? .* never freed/);
  assert.doesNotMatch(text, /leak(?!ed_bytes|\?)/i);
});

test("a running program does not notice its snapshots, and its growth names its holder", options, () => {
  const trace = record([holders, "serve"], {
    flags: ["--snapshot=every=50ms", "--cpu"].slice(0, needsAbility("CPU samples").skip ? 1 : 2),
  });
  const { findings, snapshots, processes, unjudged } = trace.report();
  assert.ok(snapshots.length >= 3 && processes === 1, JSON.stringify([snapshots, processes]));
  assert.match(JSON.stringify(unjudged), /exited after its last snapshot/);
  // The other thread loses its array when it ends.
  const whileRunning = snapshots.filter(({ time_ns }) => time_ns < 1.1e9);
  assert.deepEqual(
    whileRunning.filter(({ unreachable_bytes }) => unreachable_bytes > 0),
    [],
  );
  assert.match(findings[0].message, /^Audit::remember grows by .*, held by g_audit\.pending$/);
  assert.deepEqual(findings[0].holder, ["g_audit", "g_audit.pending"]);
  const [first, second] = snapshots;
  const range = ["--to", `${second.time_ns}ns`];
  const growth = Object.values(stacksOf(trace, "held_growth_bytes", ...range));
  assert.equal(
    growth.reduce((sum, bytes) => sum + bytes),
    second.bytes - first.bytes,
  );
});

test("pointers count wherever a program can keep them", options, async (context) => {
  const path = scratch("run.mtrace");
  const program = await ready(context, [
    recorder,
    "-o",
    path,
    "--snapshot=end",
    `--duration=${500 * SLOWDOWN}ms`,
    "--",
    holders,
    "places",
  ]);
  await new Promise((wake) => setTimeout(wake, 1500 * SLOWDOWN));
  await program.finish();
  const lost = new Trace(path).folded("unreachable_bytes");
  assert.equal(lost.under("keep"), 0);
  assertNear(lost.under("lose_many"), 100_000, 0.01);
});

test("at the exit, a preserved register holds a block, and the recorder's own frames hide no leak", options, () => {
  for (const flags of [[], ["-static"]]) {
    const stacks = stacksOf(record([build("last_pointers.c", ...flags)]), "held_bytes");
    assert.equal(stacks["[unreachable];[lost directly];lose"], 5000, JSON.stringify(stacks));
    assert.equal(stacks["[stack];[thread last_pointers];main;keep"], 7000, JSON.stringify(stacks));
  }
});

test("threads hold their blocks where their stacks share a mapping, and in a static program", options, () => {
  for (const flags of [[], ["-static"]]) {
    const trace = record([build("thread_roots.c", ...flags)]);
    assert.equal(trace.report().snapshot_totals.unreachable_bytes, 5000);
    assert.equal(trace.folded("snapshot_bytes", "--holder=[stack]").under("kept_on_stack"), 12_000);
    assert.equal(trace.folded("snapshot_bytes", "--holder=t_block").under("kept_in_variable"), 5000);
  }
});

test("blocks are held through an arena in global data or on the stack, and from below a stack", options, () => {
  const program = build("odd_roots.c", `-I${source("../../recorder/include")}`);
  for (const mode of ["static-arena", "stack-arena", "below-stack"]) {
    const trace = record([program, mode]);
    assert.ok(trace.folded("snapshot_bytes").under("kept") >= 100_000, mode);
    assert.equal(trace.report().snapshot_totals.unreachable_bytes, 0, mode);
  }
});

test("a suppression covers what the suppressed block holds", options, () => {
  const trace = record([build("odd_roots.c", `-I${source("../../recorder/include")}`), "tagged"]);
  const rules = scratch("rules");
  writeFileSync(rules, "leak:^tagged$\n");
  for (const rule of ["--max=unreachable_bytes=1kB", "--fail-on=leak"]) {
    const status = (...flags) => run([memtrace, "check", trace.path, rule, ...flags]).status;
    assert.deepEqual([status(), status("--suppressions", rules)], [1, 0], rule);
  }
});

test("memory from the program's own sbrk holds blocks, unless the allocator may own it", options, () => {
  for (const flags of [["-static"], ["-Wl,--no-as-needed", "-l:libjemalloc.so.2"]]) {
    const program = build("own_break.c", ...flags);
    for (const words of [[], ["grow"]]) {
      const trace = record([program, ...words]);
      assert.equal(trace.report().snapshot_totals.unreachable_bytes, 0);
      assert.ok(trace.folded("snapshot_bytes", "--holder=[mapping]").under("kept") >= 99_000);
    }
  }
});

for (const [mode, what] of [
  ["timeouts", "timeouts run out, and never early"],
  ["message", "a message is received whole"],
  ["idle", "a reader goes on waiting for its message"],
  ...(process.arch === "x64" && !process.env.E2E_HOST ? [["rseq", "a restartable sequence stays protected"]] : []),
]) {
  test(`under frequent snapshots, ${what}`, options, () => {
    const trace = record([build("stopped.c"), mode], { flags: ["--snapshot=every=50ms"] });
    assert.ok(trace.report().snapshots.length > 0);
  });
}

test("shared blocks name their globals, a dead thread holds nothing, and zeros are waste", options, () => {
  const trace = record([holders, "shared"], { flags: ["--snapshot=rss=1kB", "--snapshot=exit"] });
  assert.equal(stacksOf(trace, "held_bytes")["[shared];[g_right, and also g_left];keep()"], 7000);
  assert.equal(trace.folded("unreachable_bytes").under("lose"), 100_000);
  assert.equal(trace.folded("zero_bytes").under("main") >= 30_000_000, true);
  assert.match(trace.report().findings.find(({ kind }) => kind === "waste").message, /all zero or was never touched/);
});

test("a forked child has only its own leaks, and what it has inherited still holds its blocks", options, () => {
  const trace = record([holders, "fork"]);
  const [child, parent] = trace.report().snapshots;
  assert.deepEqual([child.bytes, child.unreachable_bytes], [10_000, 3000]);
  assertNear(parent.unreachable_bytes, 100_000, 0.01);
});

test("of many short processes only some wait for a snapshot, and the figures say so", options, () => {
  const loop = ["sh", "-c", `for i in $(seq 40); do ${holders} plain; done`];
  const trace = record(loop);
  assert.ok(trace.report().snapshot_totals.processes_without > 0);
  assert.match(
    run([memtrace, "check", trace.path, "--max=unreachable_bytes=1GB"]).stderr,
    /has no snapshot of \d+ process/,
  );
  const all = record(loop, { flags: ["--snapshot=exit"] });
  assert.equal(all.report().snapshot_totals.processes_without, 0);
  assertNear(all.folded("unreachable_bytes").under("lose_many"), 4_000_000, 0.01);
});

for (const library of ["libjemalloc.so.2", "libmimalloc.so.2", "libtcmalloc_minimal.so.4"]) {
  test(`${library} has snapshots while it is recorded, and is named otherwise`, options, async (context) => {
    const env = { LD_PRELOAD: library };
    const trace = record([build("workloads/held.cpp", "-Wl,--no-as-needed", `-l:${library}`)]);
    const lost = trace.folded("unreachable_bytes");
    assert.equal(lost.rows.filter(({ frames }) => frames.some((name) => /^(kept_|open_)/.test(name))).length, 0);
    // The list is left out: one stale pointer in the allocator's own tables hides all that follows it.
    for (const name of ["lost_direct", "lost_cycle", "lost_behind_freed"])
      assertNear(lost.under(name), LOST[name], 0.05, name);
    const program = await ready(context, [held, "wait"], env);
    const refusal = run([recorder, "-o", scratch("now.mtrace"), "--pid", program.pid, "--snapshot=now"]);
    assert.match(`${refusal.status} ${refusal.stderr}`, RegExp(`^125 .*it uses ${library.split(".")[0]}`));
    await program.finish();
  });
}

test("Rust's trait objects have their types", options, () => {
  const program = scratch("holders");
  output(["rustc", "-O", "-g", "--edition=2021", source("holders.rs"), "-o", program]);
  const trace = record([program]);
  assert.equal(trace.folded("held_bytes", "--holder=QUEUE").under("Resize"), 502_400);
  assertNear(trace.report().snapshot_totals.unreachable_bytes, 500 * 400 + 300 * 1032, 0.01);
});

function assertHoldersOfHeld(trace) {
  const stacks = trace.folded("held_bytes");
  assertNear(stacks.under("g_expired"), 20_131_000, 0.02);
  assertNear(stacks.under("Session"), 22_070_400, 0.02);
  // Buffers of stdio and of the loader take the place of the freed table, whose stale pointers then hold some leaks.
  const hidden = ["_IO_2_1_stdin_", "_IO_2_1_stdout_", "_dlfo_loaded_mappings"].map((root) => stacks.under(root));
  assertNear(
    hidden.reduce((sum, bytes) => sum + bytes, stacks.under("[unreachable]")),
    1_464_000,
    0.04,
  );
  assert.ok(stacks.under("[unreachable]") > 1_150_000);
}

test("a process that was never recorded has holders, from its heap or from its core", options, async (context) => {
  const [program, now, core] = [
    await ready(context, [held, "wait"]),
    new Trace(scratch("now.mtrace")),
    scratch("core"),
  ];
  output([recorder, "-o", now.path, "--pid", program.pid, "--snapshot=now"]);
  assert.equal(childrenOf(program.pid), "");
  output(["gcore", "-o", core, program.pid]);
  const attached = await attach(context, program.pid, "--snapshot=end");
  await attached.stop();
  await program.finish();
  for (const trace of [now, new Trace(`${core}.${program.pid}`), attached]) assertHoldersOfHeld(trace);
  assert.deepEqual([now.report().threads, new Trace(`${core}.${program.pid}`).report().threads], [2, 2]);
  assert.match(
    output([memtrace, "report", now.path]),
    /the allocator kept .* free.*Leak +code that was not recorded lost 1\.\d+ MB/s,
  );
  assertHoldersOfHeld(record([held], { flags: ["--heap-sample=64KiB", "--snapshot=exit"] }));
});

test("no content leaves in a snapshot or an uploaded core, and a damaged heap is named", options, async (context) => {
  const [server, core, SECRET] = [await serve(context), scratch("core"), "correct-horse-battery-staple"];
  const program = await ready(context, [holders, "secret"], { SECRET });
  output(["gcore", "-o", core, program.pid]);
  const dump = readFileSync(`${core}.${program.pid}`);
  const id = output([memtrace, "upload", `${core}.${program.pid}`, "--server", server.url])
    .trim()
    .split("/")
    .at(-1);
  assert.equal((await server.settled(id)).summary.snapshots.length, 1);
  assert.ok(dump.includes(SECRET) && (await server.raw(id)).length < 20_000);
  const { functions } = await server.json(`traces/${id}/functions`);
  assert.ok(
    functions.some((row) => row.function === "g_left" && row.total === 40),
    JSON.stringify(functions),
  );
  assert.match((await server.json("traces", post(dump), 422)).error, /core file has all of a program's secrets/);
  writeFileSync(core, dump.subarray(0, dump.length / 2));
  assert.match(run([memtrace, "report", core]).stderr, /core file, but it is cut off/);

  const damaged = await ready(context, [holders, "damaged"], { SECRET });
  assert.match(
    run([recorder, "-o", scratch("t"), "--pid", damaged.pid, "--snapshot=now"]).stderr,
    /its heap is damaged at 0x/,
  );
  await damaged.finish();
});

test(
  "the viewer leads from a holder to its stacks, from a function to its holders, and from a mark to its snapshot",
  options,
  async (context) => {
    const trace = (await serve(context)).record([held]);
    const page = await openPage(context, trace.link);
    await shows(page.locator(".figure"), "Unreachable1.46 MB");
    await page.locator("#snapshot-marks button").click();
    await shows(page.locator("#table-rows .row").first(), /g_expired.*20\.1 MB/);
    await page.locator("#search").fill("Session::");
    await page
      .locator("#table-rows .row", { has: page.getByText("Session", { exact: true }) })
      .nth(1)
      .click();
    await shows(page.locator("#paths"), /g_expiredopen_sessionsSession64\.0 kB/);
    assert.deepEqual(await clippedAtAnyWidth(page), []);
    await page.locator("#who-allocated").click();
    await shows(page.locator("#total"), "of 2.01 MB");
    assert.equal(parameter(page, "holder"), "g_active\nopen_sessions()\nSession");

    await page.goto(trace.link);
    await page.locator("#top li", { hasText: "lost_cycle" }).click();
    await page.locator("#who-holds").click();
    await shows(page.locator("#table-rows"), /\[unreachable\].*\[lost in cycles\].*1\.00 MB/);
  },
);
