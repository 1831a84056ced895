import assert from "node:assert/strict";
import { copyFileSync, mkdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";

import { Trace, build, memtrace, output, record, scratch, source } from "./support/programs.js";
import { serve } from "./support/server.js";

const INLINED = "awkward/inlined_frames.c";
const EXPECTED = [
  "main;driver;site_inlined_left;site_host;inlined_outer;inlined_inner",
  "main;driver;site_inlined_right;site_host;inlined_outer;inlined_inner",
];
const fromMain = ({ frames }) => frames.slice(frames.indexOf("main")).join(";");
const stacksOf = (trace) => trace.folded("allocations").through("site_host").map(fromMain).sort();

test("every linker gives the same stacks, position-independent or not", () => {
  for (const linker of ["bfd", "gold", "lld"]) {
    for (const flags of [["-pie"], ["-no-pie", "-fno-pie"]]) {
      assert.deepEqual(
        stacksOf(record([build(INLINED, `-fuse-ld=${linker}`, ...flags)])),
        EXPECTED,
        `${linker} ${flags}`,
      );
    }
  }
});

test("a program that the loader runs as a command has its names", () => {
  const program = build(INLINED, "-gz");
  assert.deepEqual(
    stacksOf(record(["/lib64/ld-linux-x86-64.so.2", "./inlined_frames"], { cwd: dirname(program) })),
    EXPECTED,
  );
});

test("the C library's own debug file is found, and names its internal functions", () => {
  const trace = record([build(INLINED)]);
  const stacks = (folder) =>
    output([memtrace, "export", trace.path, "--format=folded", "--metric=allocations"], {
      env: { MEMTRACE_SYSTEM_DEBUG_DIR: folder },
    });
  assert.match(stacks(undefined), /;__libc_start_call_main;main;driver;/);
  assert.match(stacks(scratch("empty")), /;libc\.so\.6\+0x\w+;main;driver;/);
});

test("the report has the file and line of the call", () => {
  const line =
    readFileSync(source(INLINED), "utf8")
      .split("\n")
      .findIndex((text) => text.includes("malloc(n)")) + 1;
  const report = output([memtrace, "report", record([build(INLINED)]).path]);
  assert.match(report, new RegExp(`910 B +100.0% +inlined_inner +inlined_frames.c:${line}\n`));
});

test("the symbol table is the fallback, and a stripped file gives offsets, never a neighbour's name", () => {
  assert.deepEqual(stacksOf(record([build(INLINED, "-g0")])), ["main;driver;site_host"]);
  const stripped = record([build(INLINED, "-s")]);
  assert.match(stripped.folded("allocations").rows[0].frames.slice(-3).join(), /^(inlined_frames\+0x\w+,?){3}$/);
  assert.match(stripped.diagnostic("stripped"), /inlined_frames/);
});

test("a binary that is stripped after the recording leaves the trace its own names", () => {
  const program = build(INLINED, "-Wl,--build-id=sha1");
  const trace = record([program]);
  output(["strip", program]);
  assert.deepEqual(stacksOf(trace), ["main;driver;site_host"]);
  assert.equal(trace.report().modules.find(({ path }) => path === program).symbols, "names");
});

for (const id of ["sha1", "none"]) {
  test(`a binary that was rebuilt is never used (build id: ${id})`, () => {
    const program = build(INLINED, `-Wl,--build-id=${id}`);
    const trace = record([program]);
    copyFileSync(build(INLINED, `-Wl,--build-id=${id}`, "-Dsite_host=site_evil"), program);
    assert.equal(trace.folded("allocations").under("site_evil"), 0);
    assert.match(trace.diagnostic("binary_changed"), /inlined_frames: .*another build/);
  });
}

/** Returns the debug file. */
function split(program) {
  output(["objcopy", "--only-keep-debug", program, `${program}.debug`]);
  output(["objcopy", "--strip-all", `--add-gnu-debuglink=${program}.debug`, program]);
  return `${program}.debug`;
}

const LAYOUTS = {
  "a debug link without a build id": () => {
    const program = build(INLINED, "-Wl,--build-id=none");
    split(program);
    return { program };
  },
  "a build-id folder": () => {
    const program = build(INLINED, "-Wl,--build-id=0xab0123456789");
    const folder = join(dirname(program), "debug");
    mkdirSync(join(folder, ".build-id/ab"), { recursive: true });
    renameSync(split(program), join(folder, ".build-id/ab/0123456789.debug"));
    return { program, env: { MEMTRACE_DEBUG_PATH: folder } };
  },
  "a dwz file": () => {
    const program = build(INLINED);
    copyFileSync(build(INLINED, "-O1"), `${program}2`);
    output(["dwz", "-m", `${program}.shared`, program, `${program}2`]);
    return { program };
  },
};

for (const [name, prepare] of Object.entries(LAYOUTS)) {
  test(`the server gets names from ${name}, without the recording machine`, async (context) => {
    const [server, { program, env }] = [await serve(context), prepare()];
    const trace = server.record([program], [], { env });
    assert.match(trace.stderr, /sent .*inlined_frames /);
    assert.doesNotMatch(server.record([program], [], { env }).stderr, /sent /, "the server has them now");
    rmSync(dirname(program), { recursive: true });
    assert.deepEqual(stacksOf(trace.remote), EXPECTED);
  });
}

test("the server never opens a path that an upload names, and a later file names old traces", async (context) => {
  const server = await serve(context);
  const trace = record([build(INLINED)]);
  const id = await server.upload(readFileSync(trace.path));
  const remote = () => new Trace(`${server.url}/traces/${id}`);
  const symbols = () =>
    remote()
      .report()
      .modules.find(({ path }) => path.endsWith("inlined_frames")).symbols;
  assert.equal(symbols(), "missing");
  assert.match(remote().diagnostic("missing_symbols"), /no lines or inlined frames for inlined_frames/);
  assert.ok(remote().folded("allocations").under("main") > 0, "the trace carries the functions' names");

  output([memtrace, "upload", trace.path, "--server", server.url, "--project", "other"]);
  assert.equal(symbols(), "missing", "another project's files are not used");
  output([memtrace, "upload", trace.path, "--server", server.url]);
  assert.deepEqual(stacksOf(remote()), EXPECTED);
});

test("a symbol file that is another build, or no ELF file, is refused", async (context) => {
  const server = await serve(context);
  const send = async (body) => (await server.json("symbols/ab12/executable", { method: "POST", body }, 422)).error;
  assert.match(await send(readFileSync(build(INLINED))), /another build/);
  assert.match(await send("#!/bin/sh"), /not an ELF file/);
});

test("a path that has become a FIFO is neither read nor sent", async (context) => {
  const [server, program] = [await serve(context), build(INLINED)];
  const trace = record([program]);
  renameSync(program, scratch("moved"));
  output(["mkfifo", program]);
  assert.match(trace.diagnostic("missing_symbols"), /inlined_frames/);
  assert.match(output([memtrace, "upload", trace.path, "--server", server.url]), /\/traces\//);
});
