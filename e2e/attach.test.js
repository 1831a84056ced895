import assert from "node:assert/strict";
import { copyFileSync, mkdirSync, readFileSync, readdirSync, readlinkSync, statSync } from "node:fs";
import { release } from "node:os";
import { dirname } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { attach, service } from "./support/attaching.js";
import {
  Trace,
  assertNear,
  build,
  memtrace,
  needs,
  needsAbility,
  needsRoot,
  output,
  recorder,
  run,
  scratch,
  source,
  start,
  until,
} from "./support/programs.js";

process.env.XDG_CACHE_HOME = scratch("cache");
const program = build("service.c");
const needsAttach = needsAbility("attach");
const needsStacks = { skip: needsAttach.skip || needsAbility("wait stacks").skip };

test("under nohup, a hangup does not end the recording", needsAttach, async (context) => {
  const target = await service(context, [program, "read"]);
  const trace = new Trace(scratch("run.mtrace"));
  const running = start(context, ["nohup", recorder, "-o", trace.path, "--pid", target.pid]);
  await until("the recorder", () => running.stderr.includes("Ctrl-C"));
  running.child.kill("SIGHUP");
  await sleep(500);
  await target.ask("allocate");
  running.child.kill("SIGTERM");
  await running.ended;
  assert.equal(trace.folded("allocations").under("site_asked"), 100);
});

for (const mode of ["read", "epoll", "poll", "ppoll", "compute", "malloc", "threads"]) {
  test(`attaching twice to a process in "${mode}" is exact and leaves it as it was`, needsAttach, async (context) => {
    const target = await service(context, [program, mode]);
    const before = await target.ask("state");
    for (let turn = 0; turn < 2; turn++) {
      const trace = await attach(context, target.pid);
      await target.ask("allocate");
      await trace.stop();
      trace.assertComplete();
      assert.deepEqual(trace.figures("site_asked"), [100, 100_000, 10_000]);
      assert.ok(
        trace
          .folded("allocations")
          .through("site_asked")
          .every(({ frames }) => frames[0] === "_start"),
      );
      assert.equal(trace.folded("allocations").under("site_early"), 0);
      assert.ok(trace.folded("leaked_bytes").under("site_churn") <= 3 * 64 * 5000);
      assert.match(trace.diagnostic("attached"), /earlier blocks are unknown/);
      assert.equal(await target.ask("state"), before);
    }
    await target.quit();
  });
}

test(
  "a process survives recorders that are killed at any moment, and can be attached to again",
  needsAttach,
  async (context) => {
    const target = await service(context, [program, "compute"]);
    const memoryFileSizes = () => {
      const paths = readdirSync(`/proc/${target.pid}/fd`).map((name) => `/proc/${target.pid}/fd/${name}`);
      return paths.filter((path) => readlinkSync(path).includes("memfd:")).map((path) => statSync(path).size);
    };
    for (let turn = 0; turn < 40; turn++) {
      const running = start(context, [recorder, "-o", scratch("run.mtrace"), "--pid", target.pid, "--duration", "1ms"]);
      const isTraced = () => !/TracerPid:\s0/.test(readFileSync(`/proc/${target.pid}/status`, "utf8"));
      for (const deadline = Date.now() + 500; !isTraced() && Date.now() < deadline;);
      for (const end = performance.now() + turn / 8; performance.now() < end;);
      await running.kill();
      await target.ask("allocate");
      // Only a kill in the instant of its making leaves a file, which is empty. The next attach closes that.
      assert.deepEqual(memoryFileSizes().filter(Boolean), []);
    }
    const trace = await attach(context, target.pid);
    assert.deepEqual(memoryFileSizes(), []);
    await target.ask("allocate");
    await trace.stop();
    assert.deepEqual(trace.figures("site_asked"), [100, 100_000, 10_000]);
    await target.quit();
  },
);

test(
  "a finer sampling rate holds at once, also for threads that an earlier attach sampled",
  needsAttach,
  async (context) => {
    const target = await service(context, [build("idle_threads.c")]);
    const estimates = [];
    for (const rate of ["64MiB", "1KiB"]) {
      const trace = await attach(context, target.pid, `--heap-sample=${rate}`);
      await target.ask("allocate");
      await trace.stop();
      estimates.push(trace.report().heap.allocated_bytes);
    }
    assertNear(estimates[1], 8_000_000, 0.1);
    await target.quit();
  },
);

const needsLocking = { skip: needsAttach.skip || needsRoot.skip };
test("a process that has locked its memory has named stacks in each attach", needsLocking, async (context) => {
  const target = await service(context, [build("service.c", source("lock_memory.c")), "read"]);
  for (let turn = 0; turn < 2; turn++) {
    const trace = await attach(context, target.pid);
    await target.ask("allocate");
    await trace.stop();
    assert.deepEqual(trace.figures("site_asked"), [100, 100_000, 10_000]);
  }
  await target.quit();
});

test("forked children are followed, and a second recorder is turned away", needsAttach, async (context) => {
  const target = await service(context, [program]);
  const trace = await attach(context, target.pid);
  assert.match(run([recorder, "--pid", target.pid]).stderr, /another recorder/);
  await target.ask("fork");
  await target.quit();
  assert.equal(await trace.running.ended, 0);
  assert.deepEqual([trace.figures("site_asked"), trace.report().processes], [[100, 100_000, 10_000], 2]);
});

test("a thread that was blocked all along has its stack and the whole time", needsStacks, async (context) => {
  const target = await service(context, [program, "stuck"]);
  const trace = await attach(context, target.pid, "--waits", "--cpu", "--duration", "500ms");
  assert.equal(await trace.running.ended, 0);
  const { duration_ns, threads } = trace.report();
  assertNear(trace.folded("wait_ns").under("stuck"), duration_ns, 0.01);
  assert.equal(threads, 2);
  await target.quit();
});

test("CPU, waits and a sampled heap come from threads that start and end meanwhile", needsStacks, async (context) => {
  const target = await service(context, [program, "threads"]);
  const trace = await attach(context, target.pid, "--cpu", "--waits", "--heap-sample", "1MiB", "--duration", "500ms");
  assert.equal(await trace.running.ended, 0);
  for (const metric of ["cpu_ns", "allocated_bytes"]) assert.ok(trace.folded(metric).under("site_churn") > 0, metric);
  assert.ok(trace.folded("wait_ns").under("spawn_threads") > 0);
  assert.equal(trace.report().processes, 1);
  await target.quit();
});

const container = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc", "--ipc", "--net"];
const needsContainers = { skip: needsStacks.skip || needs("namespaces", [...container, "true"]).skip };
test("a process in a container is named from its own files", needsContainers, async (context) => {
  // Outside, the same path holds another program.
  const path = scratch("inside/service");
  mkdirSync(dirname(path));
  copyFileSync("/bin/true", path);
  const script = `mount -t tmpfs none ${dirname(path)} && cp ${program} ${path} && exec ${path} stuck`;
  const child = (pid) => Number(readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8"));
  const target = await service(context, [...container, "sh", "-c", script], child);
  const trace = await attach(context, target.pid, "--waits");
  await target.ask("allocate");
  await trace.stop();
  await target.quit();
  assert.deepEqual(trace.figures("site_asked"), [100, 100_000, 10_000]);
  assert.ok(trace.folded("wait_ns").under("stuck") > 0);
  assert.deepEqual([trace.report().processes, trace.report().threads], [1, 2]);
});

test("what cannot be attached to is refused with the cause, and unharmed", needsAttach, async (context) => {
  const refusal = (pid) => {
    const { status, stderr } = run([recorder, "--pid", pid]);
    assert.equal(status, 125);
    return stderr;
  };
  const alone = await service(context, [build("service.c", "-static", "-s", "-w")]);
  assert.match(refusal(alone.pid), /static program[^]*--no-heap/);
  await alone.quit();
  assert.match(refusal(alone.pid), /there is no process/);

  const stopped = await service(context, [program]);
  process.kill(stopped.pid, "SIGSTOP");
  assert.match(refusal(stopped.pid), /kill -CONT/);
  process.kill(stopped.pid, "SIGCONT");
  await stopped.quit();
});

const family = build("family.c");
const processesOf = (trace) => JSON.parse(output([memtrace, "processes", trace.path, "--json"]));
const childrenOf = (pid) => readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").trim().split(" ");

test(
  "descendants are recorded once, however they are named, and all get their malloc back",
  needsAttach,
  async (context) => {
    const target = await service(context, [family]);
    const [first, second] = childrenOf(target.pid);
    for (const named of [[target.pid], [`${second},${target.pid}`, "--pid", `${first},${second}`]]) {
      const trace = await attach(context, ...named);
      assert.match(trace.running.stderr, /recording family \(\d+\) and 4 other processes/);
      await target.ask("allocate");
      await trace.stop();
      trace.assertComplete();
      assert.deepEqual(trace.figures("site_worker"), [4, 4000, 4000]);
      const names = processesOf(trace).map(({ name }) => name);
      assert.deepEqual(names.sort(), ["family", "worker-0", "worker-1", "worker-2", "worker-3"]);
      await target.ask("unhooked");
    }
    await target.quit();
  },
);

test("children that are forked during the attach are recorded", needsAttach, async (context) => {
  const target = await service(context, [family, "late"]);
  const trace = await attach(context, target.pid);
  await target.ask("allocate");
  await trace.stop();
  trace.assertComplete();
  assert.deepEqual([trace.figures("site_worker"), trace.report().processes], [[24, 24_000, 24_000], 25]);
  await target.ask("unhooked");
  await target.quit();
});

test("descendants have their waits, also without the heap", needsStacks, async (context) => {
  const target = await service(context, [family]);
  for (const flags of [["--no-heap"], ["--cpu", "--heap-sample", "1"]]) {
    const trace = await attach(context, target.pid, "--waits", ...flags);
    await target.ask("allocate");
    await trace.stop();
    trace.assertComplete();
    const waiting = processesOf(trace).filter(({ threads }) => threads[0].wait_ns > 0);
    // The stops for the injected calls are no waits of the program's.
    assert.ok(Number(trace.running.stderr.match(/([\d,]+) waits/)[1].replace(",", "")) < 100, trace.running.stderr);
    assert.deepEqual([waiting.length, trace.report().processes], [5, 5]);
  }
  await target.quit();
});

test("descendants that cannot be attached to are named and unharmed", needsAttach, async (context) => {
  const target = await service(context, [family, "awkward", build("family.c", "-static", "-s", "-w")]);
  const pidOf = (name) => target.running.stdout.match(new RegExp(`${name} (\\d+)`))[1];
  const trace = await attach(context, target.pid);
  await target.ask("allocate");
  await trace.stop();
  const { complete, diagnostics } = trace.report();
  const about = (name) => diagnostics.find(({ message }) => message.includes(`(${pidOf(name)})`));
  assert.deepEqual([complete, trace.figures("site_worker")[0]], [false, 4]);
  assert.match(about("static").message, /static program/);
  assert.match(about("sandboxed").message, /seccomp filter/);
  assert.match(about("locked").message, /safely load/);
  assert.match(about("stopped").message, /kill -CONT/);
  assert.equal(about("zombie").code, "ended_before_attach");

  const refusal = run([recorder, "--pid", `${target.pid},${pidOf("static")}`]);
  assert.equal(refusal.status, 125);
  assert.match(refusal.stderr, new RegExp(`process ${pidOf("static")}: it is a static program`));
  await target.ask("unhooked");
  const stateOf = (name) => readFileSync(`/proc/${pidOf(name)}/status`, "utf8").match(/State:\s(.)/)[1];
  assert.deepEqual(["static", "sandboxed", "stopped"].map(stateOf), ["S", "S", "T"]);
});

// The orphan is reaped by a process outside the test, and only these kernels keep its status after that.
const keepsStatus = release().localeCompare("6.15", "en", { numeric: true }) >= 0;
const needsStatus = { skip: needsAttach.skip || (!keepsStatus && "needs Linux 6.15") };
test("the recording lasts until the last process has ended, and says how each did", needsStatus, async (context) => {
  const target = await service(context, [family]);
  const trace = await attach(context, target.pid);
  target.running.child.stdin.write("die\n");
  assert.equal(await trace.running.ended, 0);
  const endings = new Map(processesOf(trace).map(({ name, ending }) => [name, ending]));
  assert.deepEqual(endings.get("worker-0"), { killed: { signal: 9 } });
  assert.deepEqual([endings.get("family"), endings.get("worker-1")], ["exited", "exited"]);
});

test("a recorder that attaches to its own shell leaves out its own pipeline", needsAttach, () => {
  const trace = new Trace(scratch("run.mtrace"));
  const record = `timeout 60 ${recorder} -o ${trace.path} --pid $$ --duration 300ms`;
  // The pause lets the rest of the pipeline start.
  const printed = output(["sh", "-c", `(sleep 0.2; exec ${record}) 2>&1 | cat | cat`]);
  assert.match(printed, /recording sh \(\d+\); Ctrl-C/);
  assert.equal(trace.report().processes, 1);
});
