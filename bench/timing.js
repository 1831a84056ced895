// @ts-check
// Times commands over several rounds.

import { readFileSync } from "node:fs";

import { output, scratch } from "../e2e/support/programs.js";

/** @typedef {(string | number)[]} Words */

/**
 * The best time in seconds of `command` behind each prefix. Rounds are interleaved, so that drift hits all alike.
 * @param {Words[]} prefixes
 * @param {Words} command
 * @param {number} rounds
 */
export function bestTimes(prefixes, command, rounds) {
  const best = prefixes.map(() => Infinity);
  for (let round = 0; round < rounds; round++) {
    for (const [index, prefix] of prefixes.entries()) {
      const start = performance.now();
      output([...prefix, ...command], { env: { PYTHONMALLOC: "malloc" } });
      best[index] = Math.min(best[index] ?? Infinity, (performance.now() - start) / 1000);
    }
  }
  return best;
}

/**
 * The least seconds and peak bytes that a command takes.
 * @param {Words} command
 */
export function cost(command, rounds = 3) {
  const [memory, best] = [scratch("memory"), { seconds: Infinity, bytes: Infinity }];
  for (let round = 0; round < rounds; round++) {
    const start = performance.now();
    output(["/usr/bin/time", "-f", "%M", "-o", memory, ...command], {
      timeout: 900_000,
      stdio: ["ignore", "ignore", "pipe"],
    });
    best.seconds = Math.min(best.seconds, (performance.now() - start) / 1000);
    best.bytes = Math.min(best.bytes, 1024 * Number(readFileSync(memory, "utf8")));
  }
  return best;
}

/**
 * @param {(number | undefined)[]} values those that are missing are left out
 * @returns {number} for an even count, the mean of the two in the middle
 */
export function median(values) {
  const sorted = values.filter((value) => value !== undefined).sort((a, b) => a - b);
  const lower = sorted[(sorted.length - 1) >> 1] ?? NaN;
  const upper = sorted[sorted.length >> 1] ?? NaN;
  return (lower + upper) / 2;
}
