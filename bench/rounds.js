import { readFileSync } from "node:fs";
import { cpus } from "node:os";

import { output, scratch } from "../e2e/support/programs.js";

/** The best time in seconds of `command` behind each prefix. Rounds are interleaved, so that drift hits all alike. */
export function bestTimes(prefixes, command, rounds) {
  const best = prefixes.map(() => Infinity);
  for (let round = 0; round < rounds; round++) {
    for (const [index, prefix] of prefixes.entries()) {
      const start = performance.now();
      output([...prefix, ...command], { env: { PYTHONMALLOC: "malloc" } });
      best[index] = Math.min(best[index], (performance.now() - start) / 1000);
    }
  }
  return best;
}

export const printRow = (...cells) => console.log(`| ${cells.join(" | ")} |`);

export function printHead(rounds, ...titles) {
  const method = rounds ? `; best of ${rounds} interleaved rounds` : "";
  console.log(`\n${cpus().length} x ${cpus()[0].model}${method}\n`);
  printRow(...titles);
  console.log(`${"|---".repeat(titles.length)}|`);
}

/** The least seconds and peak bytes that a command takes. */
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

export const describe = ({ seconds, bytes }) => `${seconds.toFixed(2)} s, ${(bytes / 1e6).toFixed(0)} MB`;
export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
