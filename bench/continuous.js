// @ts-check
// What a continuous recording costs: the throughput of Redis and nginx under load, and the recorder's memory.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { startNginx } from "../e2e/support/nginx.js";
import { output, recorder, scratch, start, until } from "../e2e/support/programs.js";
import { segmentsIn } from "../e2e/support/services.js";
import { withCleanUp } from "./clean-up.js";
import { statusBytes } from "./scoreboard/processes.js";
import { isListening } from "./scoreboard/traffic.js";
import { printHead, printRow } from "./table.js";
import { median } from "./timing.js";

/** @import { Context } from "./clean-up.js" */

/** A process's speed depends on its memory layout, so both sides are started anew several times. */
const [STARTS, PAIRS_PER_START] = [Number(process.argv[2] ?? 10), 4];

/**
 * @typedef {(context: Context, prefix: string[]) => Promise<() => number>} Start gives a load, which gives requests a second
 */

/**
 * @param {Context} context
 * @param {string[]} prefix
 * @param {number} pipeline
 */
async function startRedis(context, prefix, pipeline) {
  const socket = scratch("redis.sock");
  const command = [...prefix, "redis-server", "--port", "0", "--unixsocket", socket, "--save", ""];
  /** @type {any} */
  const running = start(context, /** @type {[string, ...string[]]} */ (command));
  await until("Redis", () => isListening(socket));
  const requests = 100_000 * Math.sqrt(pipeline);
  const flags = ["-s", socket, "-t", "set,get", "-r", 100_000, "-d", 200, "-P", pipeline, "-n", requests, "--csv"];
  const load = () => {
    const rates = [...output(["redis-benchmark", ...flags]).matchAll(/^"[SG]ET","([\d.]+)"/gm)];
    return rates.length / rates.reduce((sum, [, rate]) => sum + 1 / Number(rate), 0);
  };
  return Object.assign(load, { pid: running.child.pid });
}

/** @type {Start} */
async function startWebServer(context, prefix) {
  const root = scratch("site");
  mkdirSync(root, { mode: 0o755 });
  writeFileSync(join(root, "page.html"), "<p>A paragraph.</p>\n".repeat(200));
  const url = await startNginx(context, `root ${root};`, "", /** @type {never[]} */ (prefix));
  return () =>
    Number(output(["wrk", "-t1", "-c32", "-d1s", `${url}/page.html`]).match(/Requests\/sec: +([\d.]+)/)?.[1]);
}

/**
 * @param {string} name
 * @param {Start} startService
 */
async function measureThroughput(name, startService) {
  /** @type {{ plain: number, loss: number }[]} */
  const pairs = [];
  for (let count = 0; count < STARTS; count++) {
    await withCleanUp(async (context) => {
      // Short segments put their cutting into the figure.
      const prefix = [recorder, "--continuous=5s", "-o", scratch("segments"), "--"];
      const loads = [await startService(context, []), await startService(context, prefix)];
      for (const load of loads) load();
      for (let pair = 0; pair < PAIRS_PER_START; pair++) {
        const rates = (pair % 2 ? loads.toReversed() : loads).map((load) => load());
        const [plain = 0, recorded = 0] = pair % 2 ? rates.toReversed() : rates;
        pairs.push({ plain, loss: 100 * (1 - recorded / plain) });
      }
    });
  }
  const losses = pairs.map(({ loss }) => loss).sort((a, b) => a - b);
  // These ranks enclose the true median 19 times in 20.
  const ranks = [-1, 1].map((side) => Math.round((losses.length - 1) / 2 + side * 0.98 * Math.sqrt(losses.length)));
  const interval = ranks.map((rank) => `${losses[rank]?.toFixed(1)}%`).join(" to ");
  printRow(name, Math.round(median(pairs.map(({ plain }) => plain))), `${median(losses).toFixed(1)}%`, interval);
}

/** @param {Context} context */
async function measureMemory(context) {
  const folder = scratch("segments");
  const load = await startRedis(context, [recorder, "--continuous=50ms", "-o", folder, "--"], 16);
  const cells = [];
  for (const count of [200, 2000]) {
    while (segmentsIn(folder).length < count) load();
    cells.push(`${(statusBytes(load.pid, "VmRSS") / 1e6).toFixed(1)} MB`);
  }
  printHead(0, "The recorder's RSS after", "200 segments", "2,000 segments");
  printRow("Redis under load", ...cells);
}

printHead(0, "Service", "Requests a second", `Lost, median of ${STARTS * PAIRS_PER_START} pairs`, "95% interval");
await measureThroughput("Redis", (context, prefix) => startRedis(context, prefix, 1));
await measureThroughput("Redis, 16 requests pipelined", (context, prefix) => startRedis(context, prefix, 16));
await measureThroughput("nginx", startWebServer);
await withCleanUp(measureMemory);
