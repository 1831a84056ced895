// Python's frames and objects, in each version that is supported.

import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";

import { attach, service } from "./support/attaching.js";
import {
  assertNear,
  build,
  memtrace,
  needs,
  needsAbility,
  output,
  record,
  root,
  run,
  scratch,
  source,
} from "./support/programs.js";
import { bytesByPythonStack, python } from "./support/pythons.js";

const [shapes, modes] = [source("python/shapes.py"), source("python/modes.py")];
const OBJECTS = { flags: ["--python-objects"] };
const [needsAttach, needsPerf] = [needsAbility("attach"), needsAbility("CPU samples")];
const both = (first, second) => ({ skip: first.skip || second.skip });
const heaviest = (rows) => rows.reduce((best, row) => (row.value > best.value ? row : best)).frames;

for (const minor of [9, 10, 11, 12, 13, 14]) {
  const { prefix, program, options } = python(`3.${minor}`);
  const it = (title, extra, body) => test(`3.${minor}: ${title}`, both(options, extra), body);

  it("the offsets are those of its headers", {}, () => {
    const row = output([build("python_layout.c", `-I${prefix}/include/python3.${minor}`)]);
    assert.ok(readFileSync(join(root, "crates/shm/src/python.rs"), "utf8").includes(`(${minor}, [${row}])`), row);
  });

  it("99.9% of the bytes have the stack that tracemalloc gives", {}, (context) => {
    const wanted = Object.entries(JSON.parse(output([program, shapes, "trace"])));
    const trace = record([program, shapes], OBJECTS);
    trace.assertComplete();
    const found = bytesByPythonStack(trace, "leaked_bytes");
    const sum = (sizes) => sizes.reduce((total, size) => total + size);
    const share =
      sum(wanted.map(([stack, size]) => Math.min(size, found.get(stack) ?? 0))) / sum(wanted.map(([, size]) => size));
    context.diagnostic(`${(100 * share).toFixed(3)}%`);
    assert.ok(
      share >= 0.999,
      JSON.stringify([
        share,
        wanted
          .filter(([stack, size]) => size - (found.get(stack) ?? 0) > 300)
          .map(([stack, size]) => [stack.slice(-150), size, found.get(stack)]),
      ]),
    );
    // Nothing counts twice, be it as a malloc block or as an arena.
    const leaked = trace.folded("leaked_bytes");
    assertNear(leaked.under(minor >= 11 ? "Order.Line.größe" : "größe"), 304_000, 0.01);
    assert.ok(trace.folded("mapped_bytes").under("work") < 100_000);
  });

  it("native and Python frames are in their true order, also without the GIL", {}, () => {
    const trace = record([program, modes, "native"], { flags: ["--check-stacks"] });
    assert.match(trace.diagnostic("stacks_agree"), /^0 of/);
    const frames = heaviest(trace.folded("peak_bytes").through("store"));
    const known = ["<module>", "native", "sqlite3_step", "fill", "store"];
    assert.deepEqual(
      frames.filter((frame) => known.includes(frame)),
      [...known, "sqlite3_step"],
    );
    assert.deepEqual(
      frames.filter((frame) => /^_?Py|^python3/.test(frame)),
      [],
    );
  });

  it("forked and spawned children have their frames", {}, () => {
    assertNear(record([program, modes, "children"]).folded("allocated_bytes").under("in_child"), 2_000_000, 0.001);
  });

  it("a subinterpreter has its frames", needs("the module _testcapi", [program, "-c", "import _testcapi"]), () => {
    const allocated = record([program, modes, "subinterpreter"], OBJECTS).folded("allocated_bytes");
    assertNear(allocated.under("in_subinterpreter"), 2_000_000, 0.001);
  });

  it("daemon threads may allocate while the interpreter ends", {}, () => {
    assert.ok(record([program, modes, "daemons"]).folded("allocations").under("query_for_ever") > 0);
  });

  it("a snapshot names objects by their type, and finds none of the interpreter's lost", {}, () => {
    const trace = record([program, modes, "objects"], OBJECTS);
    assert.equal(trace.report().snapshot_totals.unreachable_bytes, 0);
    const held = trace.folded("held_bytes");
    assert.ok(
      held.under("Session") > 400_000 && held.under("str") > 4_500_000,
      `${held.under("Session")}, ${held.under("str")}`,
    );
  });

  it("attaching again and again gives frames and objects", needsAttach, async (context) => {
    const target = await service(context, [program, modes, "service"]);
    for (const [flags, bytes] of [
      [["--python-objects"], 300_000],
      [[], 100_000],
      [["--python-objects"], 300_000],
    ]) {
      const trace = await attach(context, target.pid, ...flags);
      await target.ask("more");
      await trace.stop();
      trace.assertComplete();
      const leaked = trace.folded("leaked_bytes");
      assert.ok(
        leaked.under("remember") > 0.95 * bytes && leaked.under("remember") < bytes + 70_000,
        `${leaked.under("remember")}`,
      );
      assert.ok(heaviest(leaked.through("remember")).includes("service"));
      await target.ask("unrecorded");
    }
    await target.quit();
  });

  it("objects are recorded again after tracemalloc has taken the wrappers out", needsAttach, async (context) => {
    const target = await service(context, [program, "-X", "tracemalloc", modes, "service"]);
    let trace;
    for (const command of ["untrace", "more"]) {
      trace = await attach(context, target.pid, "--python-objects");
      await target.ask(command);
      await trace.stop();
    }
    assert.ok(trace.folded("leaked_bytes").under("remember") > 285_000);
    await target.quit();
  });

  it("samples and waits have its functions, or the trace says why not", needsPerf, () => {
    const trace = record([program, modes, "timed"], { flags: ["--cpu", "--waits"] });
    assert.deepEqual(heaviest(trace.folded("peak_bytes").rows).slice(-3), ["<module>", "timed", "in_child"]);
    if (minor < 12) return assert.match(trace.diagnostic("no_python_frames"), /3\.12 or later/);
    assert.ok(trace.folded("cpu_ns").under("spin") > 100e6);
    assert.ok(heaviest(trace.folded("cpu_ns").through("spin")).includes("timed"));
    if (!needsAbility("wait stacks").skip) assert.ok(trace.folded("wait_ns").under("nap") > 190e6);
    assert.ok(!existsSync(`/tmp/perf-${trace.stdout.trim()}.map`));
  });
}

const newest = python("3.13");
test("a program that loads libpython late keeps its own frames around Python's", newest.options, () => {
  const command = [build("embedding.c", "-rdynamic"), join(newest.prefix, "lib/libpython3.13.so")];
  const frames = heaviest(
    record(command, { env: { PYTHONHOME: newest.prefix } })
      .folded("leaked_bytes")
      .through("site_host"),
  );
  const known = ["main", "run_script", "<module>", "call_host", "host_allocate", "site_host"];
  assert.deepEqual(
    frames.filter((frame) => known.includes(frame)),
    known,
  );
});

test("the mimalloc in a stripped Python is not taken for an unseen allocator", newest.options, () => {
  const copy = scratch("python3");
  output(["strip", "-o", copy, newest.program]);
  record([copy, "-c", "pass"], { env: { PYTHONHOME: newest.prefix } }).assertComplete();
});

const freeThreaded = python("freethreading");
test("a free-threaded build has native frames, and the trace says why", freeThreaded.options, () => {
  const trace = record([freeThreaded.program, modes, "native"], OBJECTS);
  assert.match(trace.diagnostic("no_python_frames"), /frames and objects are missing.*free-threaded Python 3\.14/);
  assert.ok(trace.folded("allocations").under("_PyEval_EvalFrameDefault") > 0);
});

test("--no-python keeps the interpreter's frames", () => {
  const rows = record(["/usr/bin/python3", modes, "native"], { flags: ["--no-python"] }).folded("allocations");
  assert.ok(rows.under("_PyEval_EvalFrameDefault") > 0 && rows.under("store") === 0);
});

test("a finding names the user's line, and not the library that it calls", () => {
  const trace = record(["/usr/bin/python3", modes, "native"]);
  const {
    function: name,
    file,
    line,
  } = JSON.parse(run([memtrace, "check", trace.path, "--max=peak_bytes=1kB", "--format=json"]).stdout).rules[0]
    .culprits[0];
  assert.deepEqual(
    [name, file, readFileSync(modes, "utf8").split("\n")[line - 1].includes("insert into")],
    ["store", modes, true],
  );
});

test("a comparison names the module and the line that grew, among others of the same name", () => {
  const [before, after] = [1e6, 5e6].map((bytes) => {
    const folder = scratch(`release-${bytes}`);
    mkdirSync(folder);
    writeFileSync(join(folder, "app.py"), "import large, growing\n");
    writeFileSync(join(folder, "large.py"), "TABLE = bytearray(30_000_000)\n");
    writeFileSync(join(folder, "growing.py"), `TABLE = bytearray(10_000_000)\nCACHE = bytearray(${bytes})\n`);
    return record(["/usr/bin/python3", join(folder, "app.py")]).path;
  });
  const { culprits } = JSON.parse(output([memtrace, "diff", before, after, "--metric=peak_bytes", "--json"]));
  assert.deepEqual(
    culprits.map((change) => [change.function, basename(change.file), change.line, Math.round(change.before / 1e6)]),
    [["<module>", "growing.py", 2, 11]],
  );
});

test("sampled objects are estimated", () => {
  const trace = record(["/usr/bin/python3", modes, "objects"], { flags: ["--python-objects", "--heap-sample=4KiB"] });
  assertNear(trace.folded("leaked_bytes").under("Session.__init__"), 4_640_000, 0.15);
});
