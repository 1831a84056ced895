import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";

import { build, root, scratch, start } from "../support/programs.js";
import { createToken, serve } from "../support/server.js";

const schemathesis = join(root, "target/python-tools/bin/schemathesis");

test("schemathesis finds no answer that the description does not allow", async (context) => {
  const data = scratch("data");
  const token = createToken(data, "--role=admin");
  const server = await serve(context, { data, token });
  const { id } = server.record([build("workloads/churn.c"), 1000], ["--label=commit=a"], {
    env: { MEMTRACE_TOKEN: token },
  });
  await server.settled(id);

  // Once with the real trace, so that the questions are answered, and once with invented ids.
  const passes = [
    [
      `[parameters]\n"path.id" = "${id}"\n"query.baseline" = "${id}"`,
      "--include-path-regex",
      "^/api/v1/traces/",
      "--exclude-method",
      "DELETE",
    ],
    [""],
  ];
  for (const [settings, ...flags] of passes) {
    const file = scratch("schemathesis.toml");
    writeFileSync(file, settings);
    const command = [schemathesis, "--config-file", file, "run", `${server.url}/api/v1/openapi.json`, ...flags];
    // A schema cannot say that a body is a trace, or that a trace has a metric.
    const checks = ["--checks", "all", "--exclude-checks", "positive_data_acceptance"];
    const options = ["--header", `Authorization: Bearer ${token}`, "--max-examples", 20, "--seed", 1, "--no-color"];
    const running = start(context, [...command, ...checks, ...options], {
      cwd: dirname(file),
      env: { ...process.env, no_proxy: "*" },
    });
    assert.equal(await running.ended, 0, running.stdout + running.stderr);
  }
  assert.doesNotMatch(server.running.stderr, /ERROR|panicked/);
});
