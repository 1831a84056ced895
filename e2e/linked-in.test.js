// Allocators that are linked into a program or a library, and the ways in which libraries are loaded.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { test } from "node:test";

import { attach, service } from "./support/attaching.js";
import { JEMALLOC, MUSL, TCMALLOC, oldGlibc } from "./support/linking.js";
import {
  assertNear,
  build,
  needs,
  needsAbility,
  output,
  record,
  recorder,
  scratch,
  start,
  until,
} from "./support/programs.js";

const needsAttach = needsAbility("attach");
const HIDDEN = "-Wl,--exclude-libs,ALL";
const plugin = (...flags) => build("plugins.c", "-DPLUGIN", "-shared", "-fPIC", ...flags);
// Without this, a library has no room for jemalloc's thread-local variables.
const ROOM_FOR_TLS = { GLIBC_TUNABLES: "glibc.rtld.optional_static_tls=65536" };

function expectPlugin(trace, loads = 3) {
  trace.assertComplete();
  assert.deepEqual(trace.figures("site_constructor"), [loads, 700 * loads, 0]);
  assert.deepEqual(trace.figures("site_plugin"), [100 * loads, 10_000 * loads, 0]);
  assert.ok(trace.folded("allocations").through("site_plugin")[0].frames.includes("main"));
}

test("a library that is loaded late is patched before its constructor runs", () => {
  const library = plugin("-DTAKE=mallocx(n,0)", ...JEMALLOC, HIDDEN);
  expectPlugin(record([build("plugins.c"), "plain", library], { env: ROOM_FOR_TLS }));
});

test("an attach finds late libraries in a program that an earlier recorder launched", needsAttach, async (context) => {
  const command = [build("plugins.c"), "plain", plugin(...JEMALLOC, HIDDEN), "wait"];
  const env = { ...process.env, ...ROOM_FOR_TLS };
  const first = start(context, [recorder, "-o", scratch("first.mtrace"), "--duration=100ms", "--", ...command], {
    env,
  });
  const [, pid] = await first.said(/ready (\d+)\n/);
  await until("the first trace", () => first.stderr.includes("wrote"));
  const trace = await attach(context, pid);
  first.child.stdin.write("\n");
  assert.deepEqual([await first.ended, await trace.running.ended], [0, 0]);
  expectPlugin(trace);
});

test("a library that exports its allocator keeps its own mappings", () => {
  const library = plugin(...JEMALLOC);
  const trace = record([build("plugins.c", "-Wl,--no-as-needed", library), "plain", library]);
  assert.deepEqual(trace.figures("site_plugin"), [300, 30_000, 0]);
  const mapped = trace.folded("mapped_bytes").rows.map(({ frames, value }) => [frames.at(-1), value]);
  assert.deepEqual(mapped, [["site_mapped", 3 << 20]]);
});

test("two allocators in one process, one under a prefix, each count once", () => {
  const [archive, renamings] = [scratch("libprefixed.a"), []];
  for (const name of ["malloc", "calloc", "realloc", "free", "mallocx", "rallocx", "sdallocx"]) {
    renamings.push(`--redefine-sym=${name}=my_${name}`);
  }
  output(["objcopy", ...renamings, output(["gcc", "-print-file-name=libjemalloc_pic.a"]).trim(), archive]);
  const library = plugin("-Dmalloc=my_malloc", "-Dfree=my_free", archive, "-lm", HIDDEN);
  expectPlugin(record([build("plugins.c", ...TCMALLOC), "plain", library], { env: ROOM_FOR_TLS }));
});

test("an allocator that is present and never used leaves the trace complete", () => {
  const unused = ["-Wl,--no-as-needed", plugin("-Wl,-u,mallocx", ...JEMALLOC, HIDDEN)];
  record([build("awkward/plain.c", ...unused)]).assertComplete();
});

test("a plugin with deep binding frees its host's blocks, and one in a namespace has its own libc", () => {
  const [host, library] = [build("plugins.c"), plugin()];
  const deep = record([host, "deep", library]);
  expectPlugin(deep);
  assert.deepEqual(deep.figures("site_host"), [3, 15_000, 0]);
  expectPlugin(record([host, "namespace", library]));
});

const rhel8 = oldGlibc("2.28");
test("an old glibc finds late libraries, and says that it hides namespaces", rhel8.options, () => {
  const [host, library] = [build("plugins.c", ...rhel8.flags, "-ldl"), plugin(...rhel8.flags)];
  expectPlugin(record([host, "deep", library]));
  assert.match(record([host, "namespace", library]).diagnostic("unseen_allocator"), /dlmopen/);
});

test("a library between the segments of an old glibc's loader is not taken for the loader", rhel8.options, () => {
  expectPlugin(record([build("plugins.c", ...rhel8.flags, "-ldl"), "gap", plugin(...rhel8.flags)]));
});

test("musl finds late libraries", () => {
  expectPlugin(record([build("plugins.c", MUSL), "plain", plugin(MUSL)]), 1);
});

test("a stripped program is named, and recorded once its debug file is there", () => {
  const program = build("workloads/churn.c", ...JEMALLOC, HIDDEN);
  const id = output(["readelf", "--notes", program]).match(/Build ID: (\w+)/)[1];
  const folder = dirname(scratch("debug"));
  const debugFile = `${folder}/.build-id/${id.slice(0, 2)}/${id.slice(2)}.debug`;
  mkdirSync(dirname(debugFile), { recursive: true });
  output(["objcopy", "--only-keep-debug", program, debugFile]);
  output(["strip", program]);
  assert.match(record([program, 3000]).diagnostic("unseen_allocator"), /has jemalloc of its own.*MEMTRACE_DEBUG_PATH/);
  const trace = record([program, 3000], { env: { MEMTRACE_DEBUG_PATH: folder } });
  trace.assertComplete();
  assert.ok(trace.report().heap.allocations > 2000);
});

test("a sampled heap of a linked-in allocator is estimated, and has no false leak", () => {
  const command = [build("workloads/churn.c", ...JEMALLOC), 1_000_000];
  const [exact, sampled] = [[], ["--heap-sample=16KiB"]].map((flags) => record(command, { flags }).report());
  assertNear(sampled.heap.allocated_bytes, exact.heap.allocated_bytes, 0.1);
  assert.ok(sampled.complete && sampled.heap.leaked_bytes < exact.heap.leaked_bytes + 200_000);
});

for (const [name, flags] of Object.entries({ jemalloc: JEMALLOC, tcmalloc: TCMALLOC })) {
  test(`${name}: a snapshot tells lost blocks from held ones`, () => {
    const unreachable = record([build("portable.c", "-DUSES_SLACK", ...flags)]).folded("unreachable_bytes");
    assert.ok(unreachable.under("site_lost") >= 90_000);
    assert.deepEqual([unreachable.under("site_held"), unreachable.under("site_in_slack")], [0, 0]);
  });

  test(`${name}: attaching to busy threads is exact, and detaching restores the code`, needsAttach, async (context) => {
    const target = await service(context, [build("service.c", ...flags), "threads"]);
    const before = await target.ask("state");
    for (let turn = 0; turn < 4; turn++) {
      const trace = await attach(context, target.pid);
      assert.notEqual(await target.ask("state"), before);
      await target.ask("allocate");
      await trace.stop();
      trace.assertComplete();
      assert.deepEqual(trace.figures("site_asked"), [100, 100_000, 10_000]);
      assert.ok(trace.folded("leaked_bytes").under("site_churn") <= 3 * 64 * 5000);
      assert.equal(await target.ask("state"), before);
    }
    await target.quit();
  });
}

test(
  "the patches of a recorder that was killed do no harm, and the next takes them out",
  needsAttach,
  async (context) => {
    const target = await service(context, [build("service.c", ...JEMALLOC), "threads"]);
    const before = await target.ask("state");
    await (await attach(context, target.pid)).running.kill();
    await target.ask("burst");
    const trace = await attach(context, target.pid);
    await target.ask("allocate");
    await trace.stop();
    assert.deepEqual(trace.figures("site_asked"), [100, 100_000, 10_000]);
    assert.equal(await target.ask("state"), before);
    assert.doesNotMatch(readFileSync(`/proc/${target.pid}/maps`, "utf8"), /rwx/);
    await target.quit();
  },
);

const restricting = [build("patches.c"), "restricted"];
test("a process that may not change its code runs on, and is named", needs("PR_SET_MDWE", restricting), () => {
  const trace = record([...restricting, build("portable.c", ...JEMALLOC)]);
  assert.match(trace.diagnostic("unseen_allocator"), /may not change its own code/);
  assert.equal(trace.report().complete, false);
});

test("a malloc of the program's own is recorded, unless it is inlined, with or without debug information", () => {
  const trace = record([build("own_allocator.c", "-fno-inline")]);
  trace.assertComplete();
  assert.deepEqual(trace.figures("site_block"), [1503, 15030, 15000]);
  for (const flags of [[], ["-g0"]]) {
    assert.match(
      record([build("own_allocator.c", ...flags)]).diagnostic("unseen_allocator"),
      /inlining causes, as in site_/,
    );
  }
});

test("the operators of the program's own allocator are recorded too", () => {
  const allocator = build("own_allocator.c", "-fno-inline", "-c");
  for (const flags of [["-fno-inline"], ["-DFORWARD", "-Os", "-foptimize-sibling-calls"]]) {
    const trace = record([build("own_operators.cpp", allocator, ...flags)]);
    trace.assertComplete();
    assert.deepEqual(trace.figures("site_new"), [101, 163_200, 3200]);
  }
});

const INLINED = ["site_inlined", "site_called"];
const inlinedFigures = (trace) => INLINED.map((site) => trace.figures(site).join());

test("a jemalloc whose fast paths are inlined is recorded on its slow paths", () => {
  const trace = record([build("inlined_jemalloc.c")]);
  trace.assertComplete();
  assert.deepEqual(inlinedFigures(trace), ["100,10000,0", "100,1000,0"]);
});

test("an inlined jemalloc is back on its fast paths after an attach", needsAttach, async (context) => {
  const target = await service(context, [build("inlined_jemalloc.c")]);
  const trace = await attach(context, target.pid);
  assert.equal(await target.ask("round"), "state slow");
  await trace.stop();
  trace.assertComplete();
  assert.deepEqual(inlinedFigures(trace), ["100,10000,0", "100,1000,0"]);
  assert.equal(await target.ask("round"), "state fast");
});

test("a jemalloc that is not inlined stays on its fast paths", () => {
  const trace = record([build("inlined_jemalloc.c", "-DNOT_INLINED")]);
  assert.deepEqual(
    [trace.stdout.split("\n")[0], ...inlinedFigures(trace)],
    ["state fast", "100,10000,0", "100,1000,0"],
  );
});
