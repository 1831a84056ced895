// What the modes for a live service cost, beside `perf record --call-graph dwarf` in the same run.

import { statSync } from "node:fs";

import { recorder, scratch, source } from "../e2e/support/programs.js";
import { bestTimes, printHead, printRow } from "./rounds.js";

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
