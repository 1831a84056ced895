import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { output, programs, root, run, scratch, start } from "./support/programs.js";
import { bearer } from "./support/server.js";

test("the container's settings and commands work outside one", async (context) => {
  const recipe = readFileSync(join(root, "docker/Dockerfile"), "utf8");
  const line = (word) => recipe.match(new RegExp(`^${word} (.*)`, "m"))[1];
  assert.notEqual(Number(line("USER")), 0);
  for (const path of line("COPY --from=build").split(" ").slice(0, -1))
    assert.ok(existsSync(path.replace("/source/target/release", programs)), path);

  const settings = Object.fromEntries(
    line("ENV")
      .split(" ")
      .map((pair) => pair.split("=")),
  );
  const env = { ...process.env, ...settings, MEMTRACE_DATA: scratch("data") };
  const command = [join(programs, ...JSON.parse(line("ENTRYPOINT"))), ...JSON.parse(line("CMD"))];
  assert.match(run(command, { env }).stderr, /needs a token first/);
  const [, first] = readFileSync(join(root, "docker/compose.yaml"), "utf8").match(/run --rm memtrace (.*)/);
  const token = output([command[0], ...first.split(" ")], { env }).trim();
  const running = start(context, command, { env: { ...env, MEMTRACE_LISTEN: "127.0.0.1:0" } });
  const [url] = await running.said(/http:\S+(?=\n)/);
  output(JSON.parse(line("HEALTHCHECK CMD").replace("http://127.0.0.1:7878", url)), { env: { no_proxy: "*" } });
  assert.equal((await fetch(`${url}/api/v1/tokens`, { headers: bearer(token) })).status, 200);
});
