// The server's memory, and how long its health check waits, while thirty queries on a million stacks come at once.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { build, record } from "../e2e/support/programs.js";
import { serve } from "../e2e/support/server.js";
import { withCleanUp } from "./clean-up.js";
import { statusBytes } from "./scoreboard/processes.js";
import { printHead, printRow } from "./table.js";

const QUERIES = 30;

/** The milliseconds until the whole of a reply has come. */
async function timeOf(url) {
  const start = performance.now();
  const reply = await fetch(url);
  if (!reply.ok) throw new Error(await reply.text());
  await reply.body.pipeTo(new WritableStream());
  return performance.now() - start;
}

await withCleanUp(async (context) => {
  const indexer = await serve(context);
  const trace = readFileSync(record([build("workloads/scale.c"), "stacks", 10]).path);
  const { id, summary } = await indexer.settled(await indexer.upload(trace));
  await indexer.kill();

  printHead(0, "Query", "`--query-memory`", "All answered in", "Peak RSS", "Slowest health check");
  for (const [question, budget] of [
    ["functions", "1GB"],
    ["tree", "1GB"],
    ["tree", "500MB"],
  ]) {
    const server = await serve(context, { data: indexer.data, env: { MEMTRACE_QUERY_MEMORY: budget } });
    const urlOf = (index) => {
      const from = Math.round((summary.duration_ns * (index + 1)) / 1000);
      return `${server.url}/api/v1/traces/${id}/${question}?metric=allocations&from=${from}ns`;
    };
    let times;
    const answers = Promise.all(Array.from({ length: QUERIES }, (_, index) => timeOf(urlOf(index))));
    answers.then((all) => (times = all));
    let slowest = 0;
    while (!times) {
      slowest = Math.max(slowest, await timeOf(`${server.url}/healthz`));
      await sleep(20);
    }
    const memory = `${(statusBytes(server.pid, "VmHWM") / 1e6).toFixed(0)} MB`;
    const seconds = `${(Math.max(...times) / 1000).toFixed(1)} s`;
    printRow(`\`${question}\``, budget, seconds, memory, `${slowest.toFixed(0)} ms`);
    await server.kill();
  }
});
