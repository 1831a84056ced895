// @ts-check
// `node bench/soak.js [MINUTES] [DATA_FOLDER]`: real services are recorded continuously, while their server is killed and
// stays away for a while. One gets a release that leaks, and is killed. Nothing may be lost, and only that one be accused.

import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { recorder, scratch, until } from "../e2e/support/programs.js";
import { serve } from "../e2e/support/server.js";
import { withCleanUp } from "./clean-up.js";
import { cases as nginxCases } from "./scoreboard/nginx.js";
import { statusBytes } from "./scoreboard/processes.js";
import { startService } from "./scoreboard/recording.js";
import { cases as redisCases } from "./scoreboard/redis.js";
import { printHead, printRow } from "./table.js";

/** @import { Context } from "./clean-up.js" */

const SECONDS = 60 * Number(process.argv[2] ?? 60);
const data = process.argv[3] ?? scratch("data");
/** @type {Awaited<ReturnType<typeof serve>>} It is replaced after its outage. */
let server;

/**
 * @param {Context} context
 * @param {string} service
 * @param {string} name of a case of the scoreboard
 * @param {number} seconds
 * @param {string[]} flags
 * @returns {Promise<string[]>} a row of the table
 */
async function runInstance(context, service, name, seconds, flags) {
  const scenario = [...redisCases, ...nginxCases].find((found) => found.name === name);
  assert.ok(scenario);
  const instance = { folder: scratch(name), user: {}, pid: 0, context };
  mkdirSync(instance.folder, { mode: 0o755 });
  const destination = ["--upload", "--server", server.url, "--service", service];
  const command = ["env", `STATE_DIRECTORY=${instance.folder}`, recorder, "--continuous=10s", ...destination, ...flags];
  const running = await startService(scenario, instance, [...command, "--"]);
  const resident = () => `${(statusBytes(running.child.pid, "VmRSS") / 1e6).toFixed(1)} MB`;
  const [early] = await Promise.all([sleep(seconds * 100).then(resident), scenario.load(instance, seconds)]);
  const row = [service, name, flags.join(" "), early, resident()];
  process.kill(instance.pid, scenario.cause ? "SIGKILL" : scenario.service.stopSignal);
  await running.ended;
  return row;
}

/** @param {Context} context */
async function interruptServer(context) {
  await sleep((SECONDS * 1000) / 3);
  await server.kill();
  await sleep((SECONDS * 1000) / 20);
  server = await serve(context, { data, listen: new URL(server.url).host });
}

/** @param {Context} context */
async function release(context) {
  const healthy = await runInstance(context, "queue", "redis-expiring", SECONDS * 0.6, ["--label", "version=1.0"]);
  const flags = ["--label", "version=1.1"];
  return [healthy, await runInstance(context, "queue", "redis-stream-sampled", SECONDS * 0.4, flags)];
}

await withCleanUp(async (context) => {
  server = await serve(context, { data });
  const [, ofQueue, ...others] = await Promise.all([
    interruptServer(context),
    release(context),
    runInstance(context, "cache", "redis-full", SECONDS, ["--label", "zone=a"]),
    runInstance(context, "cache", "redis-full", SECONDS, ["--label", "zone=b", "--cpu", "--waits"]),
    runInstance(context, "web", "nginx-reloading", SECONDS, ["--snapshot", `every=${SECONDS / 20}s`]),
  ]);
  printHead(0, "Service", "Load", "Flags", "Recorder's RSS after a tenth", "At the end");
  for (const row of [...ofQueue, ...others]) printRow(...row);

  /** @type {(service: any) => boolean} */
  const isSettled = ({ instances }) => instances.every((/** @type {any} */ { state }) => state !== "running");
  await until("the last segments", async () => (await server.json("services")).every(isSettled));
  for (const [service, wanted] of Object.entries({ cache: /^$/, web: /^$/, queue: /^streamAppendItem .*killed/ })) {
    /** @type {{ findings: { message: string }[], diagnostics: { code: string }[], growth_note?: string }} */
    const { findings, diagnostics, growth_note } = await server.json(`services/${service}/summary`);
    console.log(
      service,
      findings.map(({ message }) => message),
      growth_note,
      diagnostics,
    );
    assert.ok(!diagnostics.some(({ code }) => code === "missing_segments"));
    assert.match(findings.map(({ message }) => message).join("\n"), wanted);
  }
});
