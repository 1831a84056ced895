// @ts-check
// What a snapshot of a large heap costs, beside LeakSanitizer's check of the same heap.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { freemem } from "node:os";

import { Trace, build, memtrace, output, recorder, scratch } from "../e2e/support/programs.js";
import { printHead, printRow } from "./table.js";
import { cost } from "./timing.js";

const [SMALL, LARGE] = [8e6, 80e6];
/** The program, the recorder and the report do not all run at once. */
const NEEDED_BYTES_PER_BLOCK = 160;
const ROUNDS = 3;
const forest = build("workloads/forest.c");

/**
 * The seconds that a snapshot adds to the recorder and to the report, and the whole report's peak memory.
 * @param {number} blocks
 * @param {number} rounds
 */
function snapshotAtExit(blocks, rounds) {
  const measure = (/** @type {string} */ when) => {
    const trace = new Trace(scratch("forest.mtrace"));
    const recording = cost([recorder, "-o", trace.path, "--snapshot", when, "--", forest, blocks], rounds);
    return { recording, report: cost([memtrace, "report", trace.path], rounds) };
  };
  const [without, withSnapshot] = [measure("none"), measure("exit")];
  return {
    scanning: withSnapshot.recording.seconds - without.recording.seconds,
    analysis: withSnapshot.report.seconds - without.report.seconds,
    bytes: withSnapshot.report.bytes,
  };
}

/**
 * The longest gap in seconds that the running program itself sees in its clock.
 * @param {number} blocks
 */
async function pauseOfLiveProcess(blocks) {
  const program = spawn(forest, [String(blocks)]);
  try {
    await once(program.stdout, "data");
    output([recorder, "-o", scratch("now.mtrace"), "--pid", program.pid, "--snapshot", "now"]);
  } finally {
    program.stdin.end();
  }
  const [text] = await once(program.stdout, "data");
  return lastNumber(String(text)) / 1000;
}

/** @param {string} text */
function lastNumber(text) {
  return Number(text.trim().split("\n").at(-1));
}

const peer = build("workloads/forest.c", "-fsanitize=leak", "-DPEER");
let [check, pause] = [Infinity, Infinity];
for (let round = 0; round < ROUNDS; round++) {
  check = Math.min(check, lastNumber(output([peer, SMALL])) / 1000);
  pause = Math.min(pause, await pauseOfLiveProcess(SMALL));
}
const small = snapshotAtExit(SMALL, ROUNDS);
const seconds = small.scanning + small.analysis;

printHead(ROUNDS, "8 million blocks", "memtrace", `Beside LeakSanitizer's check, ${check.toFixed(2)} s`);
printRow("Pause", `${(1000 * pause).toFixed(0)} ms`, `${(check / pause).toFixed(0)}x shorter`);
printRow(
  "From the snapshot to the holders",
  `${small.scanning.toFixed(2)} s to scan, ${small.analysis.toFixed(2)} s to analyse`,
  `${(seconds / check).toFixed(1)}x as long`,
);
printRow("Peak memory of the whole report", `${(small.bytes / SMALL).toFixed(0)} bytes a block`, "");
if (freemem() < LARGE * NEEDED_BYTES_PER_BLOCK) {
  printRow("80 million blocks", "not measured, for lack of memory", "");
} else {
  const large = snapshotAtExit(LARGE, 1);
  const total = large.scanning + large.analysis;
  const figures = `${total.toFixed(1)} s, ${(large.bytes / LARGE).toFixed(0)} bytes a block`;
  printRow("80 million blocks, once", figures, `${(total / seconds).toFixed(1)}x the time of 8 million`);
}
