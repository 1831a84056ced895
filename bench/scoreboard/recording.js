// @ts-check
// Runs one case: starts its service, records it under load, and reads the service's own figure meanwhile.

import assert from "node:assert/strict";
import { chownSync, copyFileSync, mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { recorder, scratch, start, until } from "../../e2e/support/programs.js";
import { withCleanUp } from "../clean-up.js";
import { programOf } from "./processes.js";

/** @import { Case, Instance, Observations } from "./case.js" */

const RECORDED_SECONDS = 15;
/** An attached service has been under load for this long. */
const SECONDS_BEFORE_ATTACH = 2;
const READINGS_PER_SECOND = 4;
const NOBODY = 65534;

/**
 * @param {Case} scenario
 * @param {Instance} instance
 */
async function readUsedBytes({ service }, instance) {
  const readings = [];
  // The readings end a little before the load, whose clients then disconnect.
  for (const end = performance.now() + (RECORDED_SECONDS - 0.5) * 1000; performance.now() < end;) {
    readings.push(await service.usedBytes(instance));
    await sleep(1000 / READINGS_PER_SECOND);
  }
  return readings;
}

/**
 * Starts the service, behind the recorder if its command is given, and prepares it for the load.
 * @param {Case} scenario
 * @param {Instance} instance
 * @param {string[]} recorderCommand
 * @returns {Promise<any>} What `start` returns.
 */
export async function startService({ service, settings = [], prepare }, instance, recorderCommand) {
  const command = /** @type {[string, ...string[]]} */ ([...recorderCommand, ...service.setUp(instance, settings)]);
  /** @type {any} */
  const running = start(instance.context, command, instance.user);
  const { child } = running;
  await until(`${command.join(" ")} to be ready`, () => {
    assert.equal(child.exitCode, null, running.stdout + running.stderr);
    return service.isReady(instance);
  });
  instance.pid = recorderCommand.length > 0 ? programOf(child.pid) : child.pid;
  await prepare?.(instance);
  return running;
}

/**
 * @param {Case} scenario
 * @param {Instance} instance
 * @param {string[]} flags
 * @returns {Promise<Observations>}
 */
async function recordLaunched(scenario, instance, flags) {
  // The service's user may have no access to the folder of the build.
  const ownRecorder = join(instance.folder, "memtrace-record");
  copyFileSync(recorder, ownRecorder);
  const running = await startService(scenario, instance, [ownRecorder, ...flags, "--"]);
  const [culprit, usedBytes] = await Promise.all([
    scenario.load(instance, RECORDED_SECONDS),
    readUsedBytes(scenario, instance),
  ]);
  process.kill(instance.pid, scenario.isKilled ? "SIGKILL" : scenario.service.stopSignal);
  const status = await running.ended;
  if (!scenario.isKilled) assert.equal(status, 0, running.stderr);
  return { usedBytes, culprit: culprit ?? undefined };
}

/**
 * @param {Case} scenario
 * @param {Instance} instance
 * @param {string[]} flags
 * @returns {Promise<Observations>}
 */
async function recordAttached(scenario, instance, flags) {
  const running = await startService(scenario, instance, []);
  async function attach() {
    await sleep(SECONDS_BEFORE_ATTACH * 1000);
    const target = ["--pid", instance.pid, "--duration", `${RECORDED_SECONDS}s`];
    /** @type {any} */
    const attached = start(instance.context, [recorder, ...flags, ...target]);
    const usedBytes = await readUsedBytes(scenario, instance);
    assert.equal(await attached.ended, 0, attached.stderr);
    return usedBytes;
  }
  // The load outlasts the recording, as it does on a service in use.
  const seconds = RECORDED_SECONDS + 2 * SECONDS_BEFORE_ATTACH;
  const [culprit, usedBytes] = await Promise.all([scenario.load(instance, seconds), attach()]);
  process.kill(instance.pid, scenario.service.stopSignal);
  assert.equal(await running.ended, 0, running.stderr);
  return { usedBytes, culprit: culprit ?? undefined };
}

/**
 * @param {Case} scenario
 * @param {string} tracePath
 */
export async function recordCase(scenario, tracePath) {
  const folder = scratch("service");
  mkdirSync(folder);
  // PostgreSQL and memcached refuse to run as root.
  const user = process.getuid?.() === 0 ? { uid: NOBODY, gid: NOBODY } : {};
  if (user.uid) chownSync(folder, NOBODY, NOBODY);
  const recorded = join(folder, "run.mtrace");
  const flags = ["-o", recorded, ...(scenario.heapSample ? ["--heap-sample", scenario.heapSample] : [])];
  const record = scenario.isAttached ? recordAttached : recordLaunched;
  try {
    const observations = await withCleanUp((context) => record(scenario, { folder, user, pid: 0, context }, flags));
    copyFileSync(recorded, tracePath);
    return observations;
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
