import { cpus } from "node:os";

import { output } from "../e2e/support/programs.js";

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
