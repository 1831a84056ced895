// Continuous recordings, and fleets that are generated from their segments.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";

import { build, output, parseFolded, programs, recorder, scratch, start, until } from "./programs.js";
import { post } from "./server.js";

export const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;
export const iso = (timeMs) => new Date(timeMs).toISOString();
/** The size of each block of `daemon.c`. Sampling at this rate takes every one. */
export const BLOCK_BYTES = 50_000;
export const FINE = ["--continuous=300ms", "--heap-sample=2KiB"];

let daemonBinary;
export const daemon = () => (daemonBinary ??= build("workloads/daemon.c"));

export function segmentsIn(folder) {
  const names = readdirSync(folder).filter((name) => name.endsWith(".mtrace"));
  return names.sort().map((name) => join(folder, name));
}

/** Records the daemon, which prints its number of requests if it is given `seconds`. */
export async function recordDaemon(context, flags, { seconds = "", prefix = [] } = {}) {
  const command = [...prefix, recorder, ...flags, "--", "sh", "-c", `echo $$; exec ${daemon()} ${seconds}`];
  const running = start(context, command, { env: { ...process.env, STATE_DIRECTORY: scratch("state") } });
  running.pid = Number(await running.said(/^\d+(?=\n)/));
  running.requests = async () => {
    assert.equal(await running.ended, 0, running.stderr);
    return Number(running.stdout.split("\n")[1]);
  };
  return running;
}

/** A segment from the middle of a recording of the daemon. */
export function templateSegment() {
  const folder = scratch("segments");
  output([recorder, ...FINE, "-o", folder, "--", daemon(), 2]);
  return segmentsIn(folder)[1];
}

/** `options` are those of `generate-fleet`, with `since` in milliseconds. Returns the files, in order of time. */
export function generateFleet(template, { since, ...options }) {
  const folder = scratch("fleet");
  const flags = Object.entries({ ...options, since: iso(since) }).map(([name, value]) => `--${name}=${value}`);
  output([join(programs, "generate-fleet"), template, "-o", folder, ...flags], { timeout: 900_000 });
  return segmentsIn(folder);
}

export async function sendSegments(server, service, files, { query = "", senders = 4 } = {}) {
  const waiting = files.values();
  const send = async () => {
    for (const file of waiting)
      await server.json(`services/${service}/segments${query}`, post(readFileSync(file)), 202);
  };
  await Promise.all(Array.from({ length: senders }, send));
}

/** Waits until the server has digested all of the service's segments, and returns its row of the list. */
export function digested(server, name, seconds = 60) {
  const check = async () =>
    (await server.json("services")).find((service) => service.name === name && service.waiting_segments === 0);
  return until(`the segments of ${name}`, check, seconds);
}

export async function foldedOf(server, service, metric, query = "") {
  const reply = await server.fetch(`services/${service}/export?format=folded&metric=${metric}&${query}`);
  const text = await reply.text();
  assert.equal(reply.status, 200, text);
  return parseFolded(text);
}
