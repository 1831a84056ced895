// @ts-check
// Prints results as tables in Markdown.

import { cpus } from "node:os";

/** @param {...unknown} cells */
export const printRow = (...cells) => console.log(`| ${cells.join(" | ")} |`);

/**
 * @param {number} rounds of which each figure is the best, or 0 if the figures are of another kind
 * @param {...string} titles
 */
export function printHead(rounds, ...titles) {
  const method = rounds ? `; best of ${rounds} rounds` : "";
  console.log(`\n${cpus().length} x ${cpus()[0]?.model}${method}\n`);
  printRow(...titles);
  console.log(`${"|---".repeat(titles.length)}|`);
}

/** @param {{ seconds: number, bytes: number }} cost */
export const describe = ({ seconds, bytes }) => `${seconds.toFixed(2)} s, ${(bytes / 1e6).toFixed(0)} MB`;
