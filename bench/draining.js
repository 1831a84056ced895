// @ts-check
// The recorder's own CPU time for each event, and the share of it that only one thread can do. Both come from perf's samples.
// Another recorder's path, as the argument, gets rows of its own.

import { build, output, recorder, scratch, source } from "../e2e/support/programs.js";
import { printHead, printRow } from "./table.js";
import { median } from "./timing.js";

const ROUNDS = 3;
const PERIOD_NS = 200_000;
const churn = build("workloads/churn.c");
const WORKLOADS = {
  "churn, 1 thread": [churn, 4_000_000, 1],
  "churn, 8 threads": [churn, 4_000_000, 8],
  python: ["/usr/bin/python3", source("workloads/objects.py")],
};
const [data, trace] = [scratch("perf.data"), scratch("run.mtrace")];

/** The draining thread scans and encodes too, where there is no backlog to share. */
const PARALLEL_WORK = [
  /memtrace-(scan|pack)/,
  /RingScanner|RingReader|GrowingRun|DeferredLookups|HashedStack/,
  /Batch::encode|OpenRuns|heap_encoder|staging::flush/,
  /ZSTD|HUF_|HIST_|FSE_/,
];
/** @param {string} line */
const isParallel = (line) => PARALLEL_WORK.some((pattern) => pattern.test(line));

/**
 * @param {string} program
 * @param {(string | number)[]} command
 */
function measure(program, command) {
  const recording = [program, "-o", trace, "--no-python", "--snapshot", "none", "--", ...command];
  const perf = ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-c", PERIOD_NS, "-o", data, "--"];
  /** @type {string} */
  const printed = output(["sh", "-c", '"$@" 2>&1', "sh", ...perf, ...recording], { env: { PYTHONMALLOC: "malloc" } });
  const allocations = Number(/([\d,]+) allocations/.exec(printed)?.[1]?.replaceAll(",", ""));
  /** @type {string} */
  const script = output(["perf", "script", "-i", data, "-F", "comm,ip,sym"]);
  const own = script.split("\n").filter((line) => /^ *memtrace-/.test(line));
  // These programs free nearly all of their blocks.
  return { ns: (own.length * PERIOD_NS) / (2 * allocations), serial: 1 - own.filter(isParallel).length / own.length };
}

const programs = [recorder, ...process.argv.slice(2)];
printHead(0, "Workload", "Recorder", `CPU time for each event, median of ${ROUNDS}`, "Serial share");
for (const [name, command] of Object.entries(WORKLOADS)) {
  const rounds = Array.from({ length: ROUNDS }, () => programs.map((program) => measure(program, command)));
  for (const [index, program] of programs.entries()) {
    const of = (/** @type {"ns" | "serial"} */ figure) => median(rounds.map((round) => round[index]?.[figure]));
    printRow(name, program, `${of("ns").toFixed(0)} ns`, `${(100 * of("serial")).toFixed(0)}%`);
  }
}
