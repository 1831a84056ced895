import assert from "node:assert/strict";
import { copyFileSync, mkdirSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { test } from "node:test";

import {
  Trace,
  assertNear,
  build,
  needs,
  needsAbility,
  recorder,
  run,
  scratch,
  start,
  until,
} from "./support/programs.js";

process.env.XDG_CACHE_HOME = scratch("cache");
const program = build("service.c");
const needsAttach = needsAbility("attach");
const needsStacks = { skip: needsAttach.skip || needsAbility("wait stacks").skip };

async function service(context, command, findPid = (pid) => pid) {
  const running = start(context, command);
  await running.said(/ready 0/);
  let number = 0;
  const pid = findPid(running.child.pid);
  const send = (line) => {
    running.child.stdin.write(`${line}\n`);
    if (["compute", "malloc"].includes(command.at(-1))) process.kill(pid, "SIGUSR1");
  };
  return {
    pid,
    async ask(line) {
      send(line);
      const next = `ready ${++number}\n`;
      await until(next, () => assert.equal(running.stderr, "") || running.stdout.includes(next));
      return running.stdout.match(/state .*/g)?.at(-1);
    },
    async quit() {
      send("quit");
      assert.equal(await running.ended, 0, running.stderr);
    },
  };
}

async function attach(context, pid, ...flags) {
  const trace = new Trace(scratch("run.mtrace"));
  const running = start(context, [recorder, "-o", trace.path, "--pid", pid, ...flags]);
  await until(
    "the recorder",
    () => running.stderr.includes("Ctrl-C") || assert.equal(running.child.exitCode, null, running.stderr),
  );
  const stop = async () => {
    running.child.kill("SIGINT");
    assert.equal(await running.ended, 0, running.stderr);
    assert.doesNotMatch(running.stderr, /keeps its hooks/);
  };
  return Object.assign(trace, { stop, running });
}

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
    for (let turn = 0; turn < 40; turn++) {
      const running = start(context, [recorder, "-o", scratch("run.mtrace"), "--pid", target.pid, "--duration", "1ms"]);
      const isTraced = () => !/TracerPid:\s0/.test(readFileSync(`/proc/${target.pid}/status`, "utf8"));
      for (const deadline = Date.now() + 500; !isTraced() && Date.now() < deadline;);
      for (const end = performance.now() + turn / 8; performance.now() < end;);
      await running.kill();
      await target.ask("allocate");
    }
    const trace = await attach(context, target.pid);
    await target.ask("allocate");
    await trace.stop();
    assert.deepEqual(trace.figures("site_asked"), [100, 100_000, 10_000]);
    await target.quit();
  },
);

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
  const alone = await service(context, [build("service.c", "-static", "-w")]);
  assert.match(refusal(alone.pid), /static program[^]*--no-heap/);
  await alone.quit();
  assert.match(refusal(alone.pid), /there is no process/);

  const stopped = await service(context, [program]);
  process.kill(stopped.pid, "SIGSTOP");
  assert.match(refusal(stopped.pid), /kill -CONT/);
  process.kill(stopped.pid, "SIGCONT");
  await stopped.quit();
});
