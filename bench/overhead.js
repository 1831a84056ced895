// The time that recording adds and the size of its file, beside `heaptrack --raw` in the same run.
// If BYTEHOUND is the path of a libbytehound.so, that gets a column too.

import { statSync } from "node:fs";

import { build, output, recorder, scratch, source } from "../e2e/support/programs.js";
import { printHead, printRow } from "./table.js";
import { bestTimes } from "./timing.js";

const ROUNDS = 5;
const churn = build("workloads/churn.c");
const preprocessed = scratch("templates.ii");
output(["g++", "-E", source("workloads/templates.cpp"), "-o", preprocessed]);
const compiler = output(["g++", "-print-prog-name=cc1plus"]).trim();

const WORKLOADS = {
  "churn, 1 thread": [churn, 4_000_000, 1],
  "churn, 2 threads": [churn, 4_000_000, 2],
  python: ["/usr/bin/python3", source("workloads/objects.py")],
  compiler: [compiler, "-quiet", "-O1", preprocessed, "-o", "/dev/null"],
};
const [own, peer] = [scratch("own.mtrace"), scratch("peer")];
const PREFIXES = [[], [recorder, "-o", own, "--no-python", "--"], ["heaptrack", "--raw", "-o", peer]];
const TOOLS = ["memtrace", "heaptrack"];
if (process.env.BYTEHOUND) {
  const settings = [`MEMORY_PROFILER_OUTPUT=${peer}.dat`, "MEMORY_PROFILER_WRITE_BINARIES_TO_OUTPUT=0"];
  PREFIXES.push(["env", ...settings, `LD_PRELOAD=${process.env.BYTEHOUND}`]);
  TOOLS.push("bytehound");
}

printHead(ROUNDS, "Workload", "Native", ...TOOLS, "Added time, less by", "File, share of heaptrack's");
for (const [name, command] of Object.entries(WORKLOADS)) {
  const [native, ours, ...peers] = bestTimes(PREFIXES, command, ROUNDS);
  const theirs = Math.min(...peers);
  const lead = ours > native ? `${((theirs - native) / (ours - native)).toFixed(1)}x` : "within noise";
  const size = (100 * statSync(own).size) / statSync(`${peer}.raw.zst`).size;
  const slowdowns = [ours, ...peers].map((time) => `${(time / native).toFixed(2)}x`);
  printRow(name, `${native.toFixed(2)} s`, ...slowdowns, lead, `${size.toFixed(0)}%`);
}

const COMMANDS = 500;
const loop = ["sh", "-c", `i=0; while [ $i -lt ${COMMANDS} ]; do /bin/true; i=$((i + 1)); done`];
const [native, ours] = bestTimes(PREFIXES.slice(0, 2), loop, ROUNDS);
printHead(ROUNDS, "Start-up", "Native", "memtrace", "Added for each process");
printRow(
  `${COMMANDS} short commands`,
  ...[native, ours].map((time) => `${time.toFixed(2)} s`),
  `${(((ours - native) * 1000) / COMMANDS).toFixed(2)} ms`,
);
