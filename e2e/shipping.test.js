// The ways in which a new user gets the programs.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Trace, build, output, root, scratch, start, target, until } from "./support/programs.js";
import { serve } from "./support/server.js";

test("the demo prints a link that answers", async (context) => {
  const probe = await serve(context);
  await probe.kill();
  const demo = start(context, [join(root, "scripts/demo")], {
    env: { ...process.env, MEMTRACE_LISTEN: new URL(probe.url).host },
  });
  const [link] = await until("the link", () => demo.stderr.match(/http\S+\/traces\/\w+(?=\n)/));
  assert.ok(new Trace(link).folded("peak_bytes").under("load") > 60e6);
});

// It installs the last commit, and builds in the project's target folder so that the dependencies are not built again.
test("cargo install from git gives two programs that do the main job elsewhere", async (context) => {
  const home = scratch("installed");
  const install = ["cargo", "install", "--locked", "--git", `file://${root}`, "--root", home, "--target-dir", target];
  try {
    output([...install, "memtrace-record", "memtrace-server"], { timeout: 1_200_000 });
  } finally {
    // Installing moves the programs out of the target folder.
    output(["cargo", "build", "--release", "--locked"], { cwd: root, timeout: 900_000 });
  }
  assert.deepEqual(readdirSync(join(home, "bin")).sort(), ["memtrace", "memtrace-record"]);

  const server = await serve(context, { program: join(home, "bin/memtrace") });
  const command = ["--upload", "--server", server.url, "--", build("workloads/churn.c"), 1000];
  const recording = start(context, [join(home, "bin/memtrace-record"), ...command]);
  assert.equal(await recording.ended, 0);
  assert.equal(new Trace(recording.stderr.match(/http\S+/)[0]).folded("allocations").under("site_kept"), 500);
  await WebAssembly.compileStreaming(fetch(`${server.url}/assets/viewer_bg.wasm`));
});
