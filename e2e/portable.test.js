// Programs on any C library, static or not, and in sandboxes.

import assert from "node:assert/strict";
import { chmodSync, copyFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { test } from "node:test";

import { attach, service } from "./support/attaching.js";
import { MUSL, oldGlibc } from "./support/linking.js";
import { build, needs, needsAbility, output, record, scratch, source } from "./support/programs.js";

const needsPtrace = needsAbility("attach");
const [rhel7, rhel8] = [oldGlibc("2.17"), oldGlibc("2.28")];

const SYSTEMS = [
  ["glibc 2.17", rhel7.flags, rhel7.options],
  ["glibc 2.17 without libpthread", [...rhel7.flags, "-DNO_THREADS"], rhel7.options],
  ["glibc 2.28", rhel8.flags, rhel8.options],
  ["musl", [MUSL], {}],
  ["static glibc", ["-static"], needsPtrace],
  ["static-pie glibc", ["-static-pie"], needsPtrace],
  ["static musl", [MUSL, "-static"], needsPtrace],
];

/** The figures of so many runs of `portable.c`. */
function expectPortable(trace, runs = 1) {
  trace.assertComplete();
  for (const [site, figures] of Object.entries({
    small: [2000, 200_000, 0],
    grown: [40, 6_000_200, 0],
    copy: [20, 200, 0],
    aligned: [20, 10_240, 0],
    callback: [1, 10, 0],
    child: [1, 40, 0],
    held: [1, 3000, 3000],
  })) {
    assert.deepEqual(
      trace.figures(`site_${site}`),
      figures.map((figure) => figure * runs),
      site,
    );
  }
  assert.deepEqual(
    trace.folded("allocations").rows.filter(({ frames }) => frames.includes("[truncated]")),
    [],
  );
  assert.ok(trace.folded("allocations").through("site_callback")[0].frames.includes("main"));
}

for (const [name, flags, options] of SYSTEMS) {
  test(`${name}: blocks, stacks, mappings and leaks are exact`, options, () => {
    const trace = record([build("portable.c", ...flags)], { flags: ["--check-stacks"] });
    expectPortable(trace);
    assert.match(trace.diagnostic("stacks_agree"), /^0 of [1-9]/);
    const mapped = trace.folded("mapped_bytes").rows;
    assert.deepEqual(
      mapped.map(({ frames, value }) => [frames.at(-1), value]),
      [["site_mapped", 1 << 20]],
    );
    const unreachable = trace.folded("unreachable_bytes");
    assert.ok(unreachable.under("site_lost") >= 90_000, JSON.stringify(unreachable.rows));
    assert.deepEqual(
      unreachable.rows.filter(({ frames }) => !frames.includes("site_lost")),
      [],
    );
  });

  test(
    `${name}: attaching twice is exact and leaves the process as it was`,
    { skip: options.skip || needsPtrace.skip },
    async (context) => {
      const mode = flags.includes("-DNO_THREADS") ? "compute" : "threads";
      const target = await service(context, [build("service.c", ...flags, "-ldl", "-w"), mode]);
      const before = await target.ask("state");
      for (let turn = 0; turn < 2; turn++) {
        const trace = await attach(context, target.pid);
        await target.ask("allocate");
        await trace.stop();
        trace.assertComplete();
        assert.deepEqual(trace.figures("site_asked"), [100, 100_000, 10_000]);
        assert.ok(trace.folded("leaked_bytes").under("site_churn") <= 3 * 64 * 5000);
        assert.equal(await target.ask("state"), before);
      }
      await target.quit();
    },
  );
}

test("each kind of program can start each other kind, with an empty environment", needsPtrace, () => {
  const programs = [[], [MUSL], ["-static"], [MUSL, "-static"]].map((flags) => build("portable.c", ...flags));
  for (const parent of programs) expectPortable(record([parent, ...programs]), 1 + programs.length);
});

test(
  "a static program is found through PATH, a shell and a script, and a failed exec harms nobody",
  needsPtrace,
  () => {
    const program = build("portable.c", "-static");
    const env = { PATH: `${dirname(program)}:${process.env.PATH}` };
    const [script, unrunnable] = [scratch("script"), scratch("unrunnable")];
    writeFileSync(script, `#!${build("awkward/plain.c", "-static")}\n`, { mode: 0o755 });
    copyFileSync(program, unrunnable);
    chmodSync(unrunnable, 0o644);
    expectPortable(record(["env", "portable"], { env }));
    expectPortable(record(["sh", "-c", `${unrunnable}; portable & portable; wait`], { env }), 2);
    for (const command of [[script], ["sh", "-c", `${script}; true`]]) {
      assert.deepEqual(record(command, { input: "one\n" }).figures("site_line"), [1, 5, 0]);
    }
  },
);

test("a static musl program can spawn another through the longest PATH", needsPtrace, () => {
  const env = { PATH: `${process.env.PATH}:/${"x".repeat(5000)}` };
  const trace = record([build("spawn_in_path.c", MUSL, "-static"), "true"], { env });
  assert.equal(trace.report().processes, 2);
});

test("a static program has snapshots while it runs, and can be sampled", needsPtrace, () => {
  const program = build("workloads/churn.c", "-static");
  const watched = record([program, 1_000_000], { flags: ["--snapshot=every=10ms"] }).report();
  assert.ok(watched.snapshots.length > 0 && watched.complete, JSON.stringify(watched.diagnostics));
  const sampled = record([program, 1_000_000], { flags: ["--heap-sample=16KiB"] }).report();
  assert.ok(Math.abs(sampled.heap.allocated_bytes / watched.heap.allocated_bytes - 1) < 0.1);
});

test("a static Rust program has whole stacks", needsPtrace, () => {
  const program = scratch("rust_threads");
  output(["rustc", "-O", "-g", "-Ctarget-feature=+crt-static", source("awkward/rust_threads.rs"), "-o", program]);
  const trace = record([program], { flags: ["--check-stacks"] });
  trace.assertComplete();
  assert.match(trace.diagnostic("stacks_agree"), /^0 of [1-9]/);
  assert.equal(trace.folded("allocations").under("[truncated]"), 0);
});

test("the library needs no other, and none of its imports", () => {
  const path = record(["sh", "-c", 'echo "$LD_PRELOAD"']).stdout.trim();
  assert.doesNotMatch(output(["readelf", "--dynamic", path]), /NEEDED|VERNEED/);
  assert.doesNotMatch(output(["nm", "--dynamic", "--undefined-only", path]), / U /);
});

const sandbox = ["unshare", "--user", "--map-root-user", "--ipc", "--net", "--mount"];
const needsSandbox = { skip: needsPtrace.skip || needs("namespaces", [...sandbox, "true"]).skip };

test("programs in new IPC, network and mount namespaces are recorded, and keep no descriptor", needsSandbox, () => {
  const programs = [build("portable.c"), build("portable.c", "-static")];
  const env = { TMPDIR: dirname(scratch("library")) };
  const hideLibrary = `mount -t tmpfs none ${env.TMPDIR}`;
  const command = [
    ...sandbox,
    "sh",
    "-c",
    `${hideLibrary} && ${programs.join(" ")} ${programs[0]} && ls /proc/self/fd`,
  ];
  const trace = record(command, { env });
  expectPortable(trace, 3);
  assert.equal(trace.stdout, output(command, { env }));
  assert.ok(trace.folded("unreachable_bytes").under("site_lost") > 0);
});
