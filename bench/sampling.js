// What the modes for a live service cost, beside `perf record --call-graph dwarf` in the same run.

import { statSync } from "node:fs";

import { build, recorder, scratch, source } from "../e2e/support/programs.js";
import { printHead, printRow } from "./table.js";
import { bestTimes } from "./timing.js";

const ROUNDS = 15;
const own = (flags) => (file) => [recorder, "-o", file, ...flags.split(" "), "--"];
const MODES = {
  "`--heap-sample 512KiB`": own("--heap-sample 512KiB"),
  "`--no-heap --cpu`": own("--no-heap --cpu"),
  "`--heap-sample 512KiB --cpu --waits`": own("--heap-sample 512KiB --cpu --waits"),
  "`perf record --call-graph dwarf`": (file) => [
    "perf",
    "record",
    "-N",
    "-e",
    "cpu-clock",
    "-F",
    997,
    "--call-graph",
    "dwarf",
    "-o",
    file,
    "--",
  ],
};
const files = Object.keys(MODES).map(() => scratch("out"));
const prefixes = Object.values(MODES).map((prefix, index) => prefix(files[index]));
const [native, ...times] = bestTimes([[], ...prefixes], ["/usr/bin/python3", source("workloads/objects.py")], ROUNDS);

printHead(ROUNDS, `Python, natively ${native.toFixed(2)} s`, "Added time", "File", "Smaller than perf's by");
const sizes = files.map((file) => statSync(file).size);
for (const [index, name] of Object.keys(MODES).entries()) {
  const [added, lead] = [100 * (times[index] / native - 1), sizes.at(-1) / sizes[index]];
  printRow(name, `${added.toFixed(1)}%`, `${(sizes[index] / 1000).toFixed(0)} kB`, `${lead.toFixed(0)}x`);
}

// perf ends on a whole second of its own, so the runs' lengths are spread over one.
const steady = build("workloads/steady.c");
const [secondsPerBillion] = bestTimes([[]], [steady, 1000], 3);
printHead(0, "A steady run of", "`--no-heap --cpu` adds", "perf adds", "Share of perf's");
for (const lengths of [
  [0.6, 0.8, 1, 1.2, 1.4],
  [29.75, 30.25],
]) {
  const ways = [[], prefixes[1], prefixes.at(-1)];
  const runs = lengths.map((length) => bestTimes(ways, [steady, Math.round((1000 * length) / secondsPerBillion)], 1));
  const [plain, ours, theirs] = ways.map((_, way) => runs.reduce((sum, run) => sum + run[way], 0) / runs.length);
  const added = [ours, theirs].map((time) => `${(time - plain).toFixed(2)} s`);
  printRow(`${plain.toFixed(0)} s`, ...added, `${((100 * (ours - plain)) / (theirs - plain)).toFixed(0)}%`);
}
