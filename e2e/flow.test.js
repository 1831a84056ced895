// Control flow, recorded by stepping, and checked against perf.

import assert from "node:assert/strict";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { test } from "node:test";

import { addressesByPerf, exportPackets, padded, step, writeDump } from "./support/packets.js";
import {
  Trace,
  build,
  memtrace,
  needsAbility,
  output,
  recorder,
  run,
  scratch,
  start,
  until,
} from "./support/programs.js";
import { serve } from "./support/server.js";

const options = needsAbility("stepping");
const [calls, flow] = [build("workloads/calls.cpp", "-foptimize-sibling-calls"), build("flow.c")];
const inWork = ["--flow-function", "work"];
const callsEndingIn = (trace, ...names) =>
  trace
    .folded("calls")
    .rows.reduce(
      (sum, { frames, value }) => sum + (frames.slice(-names.length).join() === names.join() ? value : 0),
      0,
    );

let planted;
const plantedTrace = () => (planted ??= step([calls], inWork));

test("tail calls, longjmp, exceptions and lazy binding leave the stack right", options, () => {
  const trace = plantedTrace();
  assert.deepEqual(
    [["fib"], ["work", "tail_callee"], ["jump_outer", "jump_inner"]].map((names) => callsEndingIn(trace, ...names)),
    [465, 10, 10],
  );
  const lines = trace.folded("calls").rows.map(({ frames, value }) => `${frames} ${value}`);
  for (const line of ["work 1", "work,after_jump 10", "work,after_throw 10"]) assert.ok(lines.includes(line), line);
  assert.equal(callsEndingIn(trace, "throw_inner", "__cxa_throw"), 10);
});

test("ranges add up, and the Chrome export has every call", options, () => {
  const trace = plantedTrace();
  const { flow } = trace.report();
  const parts = [
    ["--to", "12345i"],
    ["--from", "12345i"],
  ].map((range) => trace.report(...range).flow);
  assert.deepEqual(
    parts.map((part) => part.instructions),
    [12345, flow.instructions - 12345],
  );
  assert.ok([0, 1].includes(parts[0].calls + parts[1].calls - flow.calls));
  const { traceEvents } = JSON.parse(output([memtrace, "export", trace.path, "--format", "chrome"]));
  assert.equal(traceEvents.filter(({ name, ph }) => name === "fib" && ph === "X").length, 465);
  assert.match(run([memtrace, "export", trace.path, "--format", "perf", "--to", "5i"]).stderr, /cannot be cut/);
});

test("each thread and child has its own calls", options, () => {
  const trace = step([flow, "threads"], inWork);
  const { threads, processes, flow: totals, complete } = trace.report();
  assert.deepEqual([threads, processes, totals.instructions, complete], [5, 2, trace.steps.length, true]);
  assert.deepEqual(trace.folded("calls").through("leaf"), [{ frames: ["work", "leaf"], value: 700 }]);
  const { data } = exportPackets(trace);
  assert.deepEqual(addressesByPerf(data).sort(), trace.addresses.toSorted());
  assert.equal(new Trace(data).report().flow.instructions, trace.steps.length);
});

test("signal handlers run where they interrupt, and the program gets its signals", options, () => {
  const trace = step([flow, "signals"], inWork);
  assert.deepEqual(
    [
      ["handler", "leaf"],
      ["work", "handler"],
      ["wake", "write"],
    ].map((names) => callsEndingIn(trace, ...names)),
    [5, 1, 1],
  );
  assert.deepEqual(trace.folded("calls").through("after"), [{ frames: ["work", "after"], value: 1 }]);
  assert.deepEqual(addressesByPerf(exportPackets(trace).data), trace.addresses);
});

test("coroutines do not pile up, and a wrapper script is followed through its exec", options, () => {
  const trace = step(["sh", "-c", `exec ${flow} coroutines`], inWork);
  assert.equal(callsEndingIn(trace, "coroutine", "leaf"), 20);
  assert.ok(
    trace
      .folded("calls")
      .through("leaf")
      .every(({ frames }) => frames.length <= 3),
  );
});

test("a function of a library that is loaded later is found", options, () => {
  assert.deepEqual(
    step([flow, "library"], ["--flow-function", "cbrt"])
      .folded("calls")
      .rows.find(({ frames }) => frames.length === 1).value,
    2,
  );
});

test("a crash, the limit and a wrong name each say what happened", options, () => {
  const crashed = step([flow, "crash"], inWork, { status: null });
  assert.deepEqual(
    [crashed.signal, crashed.report().exit, callsEndingIn(crashed, "work")],
    ["SIGSEGV", { signal: 11 }, 1],
  );

  const limited = step([flow, "endless"], [...inWork, "--flow-limit", 5000]);
  assert.deepEqual(
    [limited.stdout, limited.report().flow.instructions, limited.report().complete],
    ["done\n", 5000, false],
  );
  assert.match(limited.diagnostic("step_limit"), /raise --flow-limit/);
  assert.match(step([flow], ["--flow-function", "wrok"]).stderr, /no function is named wrok/);
  assert.match(step([flow], ["--flow-function", "crash"]).stderr, /crash was never called/);
});

test(
  "a running process is stepped, and left unharmed in the middle of a call",
  needsAbility("attach"),
  async (context) => {
    const target = start(context, [flow, "input"]);
    await target.said(/ready/);
    for (const flags of [inWork, []]) {
      const trace = new Trace(scratch("run.mtrace"));
      const running = start(context, [
        recorder,
        "-o",
        trace.path,
        "--pid",
        target.child.pid,
        "--flow",
        "step",
        ...flags,
      ]);
      await until("the recorder", () => running.stderr.includes("Ctrl-C"));
      await until("a traced call", () => {
        target.child.stdin.write("x");
        return new Trace(trace.path).report().flow?.calls > 200;
      });
      running.child.kill("SIGINT");
      assert.equal(await running.ended, 0);
      assert.ok(callsEndingIn(trace, "work", "leaf") >= 100);
    }
    target.child.stdin.end();
    assert.equal(await target.ended, 0);
  },
);

test("without the binary, flow is missing and says which file it needs", options, () => {
  const program = build("flow.c");
  const trace = step([program], inWork);
  rmSync(program);
  assert.match(trace.diagnostic("flow_gap"), /the code of flow is not at hand/);
  assert.equal(trace.report().complete, false);
});

test(
  "a processortrace dump is read with its three other files, wrapped or not, and uploads",
  options,
  async (context) => {
    const trace = plantedTrace();
    const { packets, mappings } = exportPackets(trace);
    const bytes = readFileSync(packets);
    const whole = new Trace(writeDump(padded(bytes), mappings));
    // The stepper's TSC counts instructions, so at 1 GHz each takes a nanosecond.
    const { format, flow: totals } = whole.report();
    assert.deepEqual(
      [format, totals.instructions, totals.time_ns, callsEndingIn(whole, "fib")],
      ["ptdump", trace.steps.length, trace.steps.length, 465],
    );

    const size = Math.floor(bytes.length * 0.7);
    const wrapped = new Trace(
      writeDump(Buffer.concat([bytes.subarray(size), bytes.subarray(bytes.length - size, size)]), mappings),
    );
    const stacks = wrapped.folded("calls").through("after_throw");
    assert.ok(
      stacks.length === 1 && stacks[0].frames.join() === "[truncated],work,after_throw" && stacks[0].value < 10,
    );
    assert.ok(wrapped.report().complete && wrapped.diagnostic("wrapped"));
    const survivors = addressesByPerf(exportPackets(wrapped).data);
    assert.ok(survivors.length > trace.addresses.length / 4, `perf found only ${survivors.length} instructions`);
    assert.ok(trace.addresses.join().includes(survivors.join()));

    const link = output([memtrace, "upload", whole.path, "--server", (await serve(context)).url]).trim();
    assert.equal(callsEndingIn(new Trace(link), "fib"), 465);
    rmSync(whole.path.replace("ptdump", "ptmap"));
    assert.match(run([memtrace, "report", whole.path]).stderr, /dump\.ptmap: .*beside it/);
  },
);

const hasPt = existsSync("/sys/bus/event_source/devices/intel_pt");
test("without Intel PT, the alternatives are named before the program starts", { skip: hasPt && "needs no PT" }, () => {
  const { status, stdout, stderr } = run([recorder, "--flow", "pt", "--", "echo", "ran"]);
  assert.deepEqual([status, stdout], [125, ""]);
  assert.match(stderr, /no Intel PT.*--flow step/);
});

test("Intel PT takes its snapshot after the call", { skip: !hasPt && "needs Intel PT" }, () => {
  const trace = new Trace(scratch("run.mtrace"));
  output([recorder, "-o", trace.path, "--flow", "pt", ...inWork, "--", calls]);
  assert.equal(callsEndingIn(trace, "fib"), 465);
});
