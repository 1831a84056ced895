import assert from "node:assert/strict";
import { test } from "node:test";

import { memtrace, output, run, scratch } from "./support/programs.js";

test("long work shows its progress on a terminal, and only there", () => {
  const fifo = scratch("slow.folded");
  const report = `mkfifo ${fifo}; (echo 'main 1'; sleep 1; echo 'main 2') > ${fifo} & ${memtrace} report ${fifo}; rm ${fifo}`;
  assert.match(
    output(["script", "-qec", `stty cols 200; ${report}`, "/dev/null"], { env: { TERM: "xterm" } }),
    /reading .*slow\.folded 7 B/,
  );
  assert.equal(run(["sh", "-c", report]).stderr, "");
});
