// The recorder as a command: the program must not notice it, whatever happens to either.

import assert from "node:assert/strict";
import { chmodSync, copyFileSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { test } from "node:test";

import {
  Trace,
  build,
  needs,
  needsRoot,
  output,
  record,
  recorder,
  run,
  scratch,
  start,
  until,
} from "./support/programs.js";

const patient = build("patient.c");
const plain = build("awkward/plain.c");
const SIGRTMIN = 34;

async function recordPatient(context, flags = []) {
  const trace = new Trace(scratch("run.mtrace"));
  const running = start(context, [recorder, "-o", trace.path, ...flags, "--", patient]);
  await running.said(/ready/);
  return { trace, running, pid: running.child.pid };
}

test("signals reach the program once, whether sent to the recorder or to its group", async (context) => {
  const { trace, running, pid } = await recordPatient(context);
  // Real-time signals queue, so a second delivery could not hide behind the first.
  const sent = [
    [pid, "SIGTERM"],
    [-pid, "SIGINT"],
    [-pid, SIGRTMIN],
    [pid, SIGRTMIN],
    [-pid, "SIGTERM"],
    [pid, "SIGINT"],
  ];
  for (const [index, [to, signal]] of sent.entries()) {
    process.kill(to, signal);
    await running.said(new RegExp(`number ${index + 1}\n`));
    await until("the recorder to take the signal", () => /ShdPnd:\s0+\n/.test(readFileSync(`/proc/${pid}/status`)));
  }
  running.child.stdin.end();
  assert.equal(await running.ended, 7);
  assert.match(running.stdout, /finished after 6 signals/);
  trace.assertComplete();
});

test("SIGTERM ends the program, the trace is closed, and the recorder dies alike", async (context) => {
  const trace = new Trace(scratch("run.mtrace"));
  const running = start(context, [recorder, "-o", trace.path, "--", "sh", "-c", "echo ready; read line"]);
  await running.said(/ready/);
  running.child.kill("SIGTERM");
  assert.equal(await running.ended, "SIGTERM");
  trace.assertComplete();
  assert.deepEqual(trace.report().exit, { signal: 15 });
});

test("an interrupt closes the trace while a daemon lives on", async (context) => {
  const trace = new Trace(scratch("run.mtrace"));
  const running = start(context, [recorder, "-o", trace.path, "--", "sh", "-c", "(echo ready; exec sleep 600) &"]);
  await running.said(/ready/);
  await until("the notice", () => running.stderr.includes("still recording"));
  running.child.kill("SIGINT");
  await until("the recorder to end", () => running.child.exitCode === 0);
  assert.match(trace.diagnostic("still_running"), /1 process had not ended/);
});

test("when the recorder is killed, the program finishes and the trace opens as incomplete", async (context) => {
  const { trace, running, pid } = await recordPatient(context);
  await until("data in the growing file", () => trace.report().heap?.allocations > 0);
  process.kill(pid, "SIGKILL");
  running.child.stdin.end();
  await running.said(/finished/);
  assert.match(trace.diagnostic("truncated"), /before its end mark/);
  assert.ok(!trace.report().complete && trace.folded("allocations").under("site_work") > 0);
});

test("when the file cannot grow, the program finishes and the recorder says why", () => {
  const trace = new Trace(scratch("run.mtrace"));
  const done = run(["sh", "-c", `ulimit -f 700; exec ${recorder} -o ${trace.path} -- ${patient}`]);
  assert.equal(done.status, 125);
  assert.match(done.stdout, /finished/);
  assert.match(done.stderr, /cannot write .*File too large/);
  assert.ok(!trace.report().complete && trace.report().heap.allocations > 0);

  const full = run([recorder, "-o", "/dev/full", "--", patient]);
  assert.match(`${full.status} ${full.stdout}${full.stderr}`, /^125 .*finished.*No space left/s);
});

for (const flags of [
  ["--duration", "100ms"],
  ["--max-size", "1kB"],
]) {
  test(`${flags[0]} closes the trace and the program runs on`, async (context) => {
    const { trace, running } = await recordPatient(context, flags);
    await until("the summary", () => running.stderr.includes("wrote"));
    assert.match(trace.diagnostic("limit_reached"), new RegExp(flags[0]));
    running.child.stdin.end();
    assert.equal(await running.ended, 7);
  });
}

test("a script, ldd, descriptors and signal settings behave as without the recorder", () => {
  const script = scratch("script");
  writeFileSync(
    script,
    '#!/bin/sh\nldd /bin/ls | cut -d"(" -f1\nls /proc/self/fd\ngrep "^Sig[BI]" /proc/self/status\n',
  );
  chmodSync(script, 0o755);
  const trace = record([script]);
  assert.equal(trace.stdout, output([script]));
  trace.assertComplete();

  const signals = ["grep", "^Sig[BI]", "/proc/self/status"];
  const odd = ["env", "--ignore-signal=PIPE,CHLD,INT", "--block-signal=USR1"];
  assert.equal(output([...odd, recorder, "-o", scratch("t"), "--", ...signals]), output([...odd, ...signals]));
});

test("an existing LD_PRELOAD keeps its effect", () => {
  const file = scratch("fake.c");
  writeFileSync(file, "int geteuid(void) { return 4242; }");
  const env = { LD_PRELOAD: build(file, "-shared", "-fPIC") };
  assert.equal(record(["sh", "-c", "id -u"], { env }).stdout, "4242\n");
});

test("its own failures have the statuses of env, and cost no earlier trace", () => {
  const kept = scratch("kept");
  writeFileSync(kept, "earlier");
  const statuses = [
    [["-o", kept, "--", "no-such-program"], 127, /cannot run no-such-program/],
    [["-o", kept, "--", "/dev/null"], 126, /Permission denied/],
    [["-o", "/no/such/folder/t", "--", "echo", "ran"], 125, /choose another file with -o/],
    [["--duration", "5", "--", "echo", "ran"], 125, /is not a time/],
    [["--upload", "--server", "nowhere", "--", "echo", "ran"], 125, /not a server's address/],
  ];
  for (const [words, status, message] of statuses) {
    const done = run([recorder, ...words]);
    assert.deepEqual([done.status, done.stdout], [status, ""]);
    assert.match(done.stderr, message);
  }
  assert.equal(readFileSync(kept, "utf8"), "earlier");
});

test("the default file is COMMAND.PID.mtrace, and the summary goes to stderr", () => {
  const cwd = dirname(scratch("folder"));
  const done = run([recorder, "--", "/bin/sh", "-c", "echo $$"], { cwd });
  assert.deepEqual(readdirSync(cwd), [`sh.${done.stdout.trim()}.mtrace`]);
  assert.match(done.stderr, /^memtrace: \d+ allocations .*\nmemtrace: wrote sh\./);
});

test("it works as an ordinary user", needsRoot, () => {
  const [copy, trace] = [scratch("memtrace-record"), new Trace(scratch("run.mtrace"))];
  copyFileSync(recorder, copy);
  chmodSync(dirname(trace.path), 0o777);
  output([copy, "-o", trace.path, "--", "sh", "-c", `echo one | ${plain}`], { uid: 65534, gid: 65534 });
  trace.assertComplete();
  assert.deepEqual(trace.figures("site_line"), [1, 5, 0]);
});

const unshare = ["unshare", "--user", "--map-root-user", "--mount"];
test("it works where no temporary folder allows execution", needs("namespaces", [...unshare, "true"]), () => {
  const trace = new Trace(scratch("run.mtrace"));
  // The test's own files may be in one of those folders, so they come as descriptors.
  const script = `exec 3>${trace.path} 4<${recorder}
    for folder in /tmp /var/tmp /dev/shm; do mount -t tmpfs -o noexec none $folder || exit; done
    unset TMPDIR; cd /; /proc/self/fd/4 -o /proc/self/fd/3 -- sh -c 'echo $LD_PRELOAD; ls >/dev/null'`;
  assert.match(output([...unshare, "sh", "-c", script]), /^\/proc\//);
  trace.assertComplete();
  assert.ok(trace.report("--process", "ls").heap.allocations > 0);
});
