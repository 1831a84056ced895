// @ts-check
// A month of 200 instances on one server. The fleet is generated from a real segment of Redis under load, to which samples
// with varied stacks are added. Older segments are as long as the roll-ups that they end in, which saves hours of set-up.

import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { output, recorder, scratch, start, until } from "../e2e/support/programs.js";
import { serve } from "../e2e/support/server.js";
import { DAY_MS, HOUR_MS, digested, generateFleet, iso, segmentsIn, sendSegments } from "../e2e/support/services.js";
import { withCleanUp } from "./clean-up.js";
import { isListening } from "./scoreboard/traffic.js";
import { printHead, printRow } from "./table.js";
import { median } from "./timing.js";

/** @import { Context } from "./clean-up.js" */

const [INSTANCES, POOL, DAYS] = [200, 1_200_000, Number(process.argv[2] ?? 30)];
const VARIED_PER_MINUTE = 25;
/** With this many in an instance's day, the fleet's day has most of the pool. */
const VARIED_PER_OLD_DAY = 9000;

/** @param {Context} context */
async function recordTemplate(context) {
  const [folder, socket] = [scratch("segments"), scratch("redis.sock")];
  const redis = ["redis-server", "--port", "0", "--unixsocket", socket, "--save", ""];
  /** @type {any} */
  const running = start(context, [recorder, "--continuous=2s", "-o", folder, "--", ...redis]);
  await until("Redis", () => isListening(socket));
  while (segmentsIn(folder).length < 3) output(["redis-benchmark", "-s", socket, "-r", 100_000, "-d", 200, "-n", 5000]);
  await running.kill();
  return segmentsIn(folder)[1];
}

await withCleanUp(async (context) => {
  const [template, server] = [
    await recordTemplate(context),
    await serve(context, process.argv[3] ? { data: process.argv[3] } : {}),
  ];
  let release = 0;
  /**
   * @param {string} service
   * @param {{ since: number, length: string, segments: number, varied: number }} options
   * @returns {Promise<number>} the seconds from the first upload until all are in the figures
   */
  const send = async (service, options) => {
    const files = generateFleet(template, { ...options, instances: INSTANCES, pool: POOL, release: ++release });
    const began = performance.now();
    await sendSegments(server, service, files, { senders: 8 });
    assert.equal((await digested(server, service, 3600)).error, null);
    const seconds = (performance.now() - began) / 1000;
    rmSync(dirname(files[0] ?? ""), { recursive: true });
    return seconds;
  };
  const isRolledUp = async () => {
    await sleep(500);
    const unrolled = `NOT is_rolled AND period_us < ${1000 * (today - 1)} AND tier <> 'days'`;
    return server.storage.sql(`SELECT count(*) FROM service_blocks WHERE ${unrolled}`) === "0";
  };

  // The measured day is yesterday. It has hourly segments, and the days before have one each.
  const today = Math.floor(Date.now() / DAY_MS) * DAY_MS;
  await send("shop", { since: today - DAY_MS, length: "1h", segments: 24, varied: 60 * VARIED_PER_MINUTE });
  await until("the roll-ups", isRolledUp, 3600);
  const storedBytes = (await digested(server, "shop")).roll_up_bytes / INSTANCES;
  await send("shop", { since: today - DAYS * DAY_MS, length: "24h", segments: DAYS - 1, varied: VARIED_PER_OLD_DAY });
  const lastHour = { since: Date.now() - HOUR_MS, length: "1min", segments: 60, varied: VARIED_PER_MINUTE };
  const secondsPerHour = await send("shop", lastHour);
  await until("the roll-ups", isRolledUp, 3600);

  printHead(0, "Request", "First", "Median of the next five");
  /** @type {(days: number, shiftMs?: number) => string} */
  const rangeOf = (days, shiftMs = 0) => `since=${iso(today - days * DAY_MS - shiftMs)}&until=${iso(today - shiftMs)}`;
  const requests = {
    "Flame graph, a calendar day": `stacks?${rangeOf(1)}`,
    "Flame graph, 24 hours across a midnight": `stacks?${rangeOf(1, -HOUR_MS / 2)}`,
    [`Flame graph, ${DAYS} days`]: `stacks?${rangeOf(DAYS)}`,
    "Flame graph, a day of one zone in three": `stacks?${rangeOf(1)}&label=zone=1`,
    "Findings, a day": `summary?${rangeOf(1)}`,
    [`Findings, ${DAYS} days`]: `summary?${rangeOf(DAYS)}`,
    "Timeline by function, a day": `timeline?bands=6&${rangeOf(1)}`,
    [`Timeline by function, ${DAYS} days`]: `timeline?bands=6&${rangeOf(DAYS)}`,
  };
  for (const [name, route] of Object.entries(requests)) {
    const times = [];
    for (let round = 0; round < 6; round++) {
      const began = performance.now();
      const reply = await server.fetch(`services/shop/${route}`);
      const body = await reply.arrayBuffer();
      assert.equal(reply.status, 200, Buffer.from(body).toString("utf8", 0, 500));
      times.push((performance.now() - began) / 1000);
    }
    printRow(name, `${times[0]?.toFixed(2)} s`, `${median(times.slice(1)).toFixed(2)} s`);
  }
  const stacks = server.storage.sql("SELECT max(stacks) FROM dictionary_parts");
  console.log(`\nThe dictionary has ${stacks} stacks, with those of the callers.`);
  console.log(`It keeps up with ${Math.round((INSTANCES * 3600) / secondsPerHour)} instances at one segment a minute.`);
  console.log(`An instance's day takes ${Math.round(storedBytes / 1000)} kB in both roll-ups and the dictionary.`);
});
