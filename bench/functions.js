// How reports and comparisons grow with the number of distinct functions.

import { closeSync, openSync, writeSync } from "node:fs";

import { memtrace, scratch } from "../e2e/support/programs.js";
import { describe, printHead, printRow } from "./table.js";
import { cost } from "./timing.js";

const TICKS = 1000;
const hex = (number) => number.toString(16);
const stringLine = (text) => `s ${hex(text.length)} ${text}\n`;

/** A heaptrack file of 10 s, in which each function keeps a block, and each of the first `growing` keeps more and more. */
function heapTrace(functions, growing) {
  const path = scratch("heaptrack.txt");
  const file = openSync(path, "w");
  writeSync(file, `v 10400 3\nX app\n${stringLine("/app")}${stringLine("main")}i 1 1 2 0 0\nt 1 0\n`);
  for (let index = 0; index < functions; index++) {
    const [id, size] = [hex(index + 2), hex(index < growing ? 20_000 : 16 + ((index + growing) % 64))];
    const name = stringLine(`app::Handler${index}::process(int)`);
    writeSync(file, `${name}i ${id} 1 ${hex(index + 3)} 0 0\nt ${id} 1\na ${size} ${id}\n`);
  }
  const allocations = (first, length) => Array.from({ length }, (_, index) => `+ ${hex(first + index)}\n`).join("");
  for (let tick = 0; tick < TICKS; tick++) {
    writeSync(file, `c ${hex(tick * 10)}\n${allocations((tick * functions) / TICKS, functions / TICKS)}`);
    if (tick % 10 === 0) writeSync(file, allocations(0, growing));
  }
  writeSync(file, `c ${hex(TICKS * 10)}\n\n# strings: ${functions + 2}\n# ips: ${functions + 1}\n`);
  closeSync(file);
  return path;
}

const traces = [1e5, 1e6].map((count) => ({ before: heapTrace(count, 0), after: heapTrace(count, count / 2000 + 1) }));
printHead(0, "Work", "100,000 functions", "A million", "Time", "Memory");
for (const [name, words] of [
  ["`report`", ({ before }) => ["report", before]],
  ["`report`, when one function in 2,000 grows", ({ after }) => ["report", after]],
  ["`diff` of the two", ({ before, after }) => ["diff", before, after]],
]) {
  const [small, large] = traces.map((pair) => cost([memtrace, ...words(pair)], 1));
  const ratios = ["seconds", "bytes"].map((figure) => `${(large[figure] / small[figure]).toFixed(1)}x`);
  printRow(name, describe(small), describe(large), ...ratios);
}
