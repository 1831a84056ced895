// The time that recording adds and the size of its file, beside `heaptrack --raw` in the same run.

import { statSync } from "node:fs";
import { cpus } from "node:os";

import { build, output, recorder, scratch, source } from "../e2e/support/programs.js";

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
const PREFIXES = [[], [recorder, "-o", own, "--"], ["heaptrack", "--raw", "-o", peer]];

console.log(`${cpus().length} x ${cpus()[0].model}; best of ${ROUNDS} interleaved rounds\n`);
console.log("| Workload | Native | memtrace | heaptrack | Added time, less by | File, share of heaptrack's |");
console.log("|---|---|---|---|---|---|");
for (const [name, command] of Object.entries(WORKLOADS)) {
  const best = PREFIXES.map(() => Infinity);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, prefix] of PREFIXES.entries()) {
      const start = performance.now();
      output([...prefix, ...command], { env: { PYTHONMALLOC: "malloc" } });
      best[index] = Math.min(best[index], (performance.now() - start) / 1000);
    }
  }
  const [native, ours, theirs] = best;
  const lead = ours > native ? `${((theirs - native) / (ours - native)).toFixed(1)}x` : "within noise";
  const size = (100 * statSync(own).size) / statSync(`${peer}.raw.zst`).size;
  const slowdowns = [ours, theirs].map((time) => `${(time / native).toFixed(2)}x`);
  console.log(`| ${[name, `${native.toFixed(2)} s`, ...slowdowns, lead, `${size.toFixed(0)}%`].join(" | ")} |`);
}
