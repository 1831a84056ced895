// @ts-check
// What recording adds to pyperformance's cases, beside memray with native frames.

import { statSync } from "node:fs";
import { join } from "node:path";

import { output, recorder, root, scratch } from "../e2e/support/programs.js";
import { printHead, printRow } from "./table.js";
import { median } from "./timing.js";

/** Each case with the number of its loops that take about a second. */
const CASES = {
  async_generators: 2,
  chaos: 12,
  comprehensions: 50_000,
  deltablue: 250,
  float: 10,
  go: 6,
  json_dumps: 70,
  json_loads: 2000,
  nqueens: 10,
  pathlib: 40,
  regex_compile: 7,
  sqlite_synth: 350_000,
};
const ROUNDS = 3;
/** Runs differ by about this much, so a smaller addition counts as this. */
const MIN_ADDED_SHARE = 0.02;

const python = join(root, "target/python-bench/bin/python");
const folder = output([python, "-c", "import pyperformance; print(pyperformance.DATA_DIR)"]).trim();
const file = scratch("capture");
const own = (/** @type {string[]} */ ...flags) => [recorder, "-o", file, ...flags, "--", python];
const peer = (/** @type {string[]} */ ...flags) => [
  python,
  "-m",
  "memray",
  "run",
  "-qf",
  "-o",
  file,
  "--native",
  ...flags,
];
const WAYS = {
  plain: [python],
  frames: own(),
  peerFrames: peer(),
  objects: own("--python-objects"),
  peerObjects: peer("--trace-python-allocators"),
  sampled: own("--heap-sample=512KiB"),
  sampledObjects: own("--heap-sample=512KiB", "--python-objects"),
};

/**
 * For each way, the best time over that of the plain run, and the size of its file.
 * @param {string} name
 * @param {number} loops
 */
function measure(name, loops) {
  const script = [join(folder, `benchmarks/bm_${name}/run_benchmark.py`), "--worker", `-l${loops}`, "-n1", "-w0"];
  const [seconds, bytes] = [new Map(), new Map()];
  for (let round = 0; round < ROUNDS; round++) {
    for (const [way, prefix] of Object.entries(WAYS)) {
      const start = performance.now();
      output([...prefix, ...script], { timeout: 600_000 });
      seconds.set(way, Math.min(seconds.get(way) ?? Infinity, (performance.now() - start) / 1000));
      if (way !== "plain") bytes.set(way, statSync(file).size);
    }
  }
  const added = (/** @type {string} */ way) => seconds.get(way) / seconds.get("plain") - 1;
  const lead = (/** @type {string} */ way, /** @type {string} */ other) =>
    added(other) / Math.max(added(way), MIN_ADDED_SHARE);
  return [
    added("frames"),
    lead("frames", "peerFrames"),
    added("objects"),
    lead("objects", "peerObjects"),
    bytes.get("objects") / bytes.get("peerObjects"),
    added("sampled"),
    added("sampledObjects"),
  ];
}

const percent = (/** @type {number} */ share) => `${(100 * share).toFixed(0)}%`;
const times = (/** @type {number} */ ratio) => `${ratio.toFixed(1)}x`;
const FORMATS = [percent, times, percent, times, percent, percent, percent];
const print = (/** @type {string} */ title, /** @type {number[]} */ figures) =>
  printRow(title, ...figures.map((figure, column) => FORMATS[column]?.(figure)));

printHead(
  ROUNDS,
  "Case",
  "Added",
  "Lead",
  "Added, objects",
  "Lead",
  "File, of memray's",
  "Added, sampled",
  "Sampled objects",
);
const rows = Object.entries(CASES).map(([name, loops]) => {
  const figures = measure(name, loops);
  print(name, figures);
  return figures;
});
print(
  "Median",
  FORMATS.map((_, column) => median(rows.map((row) => row[column]))),
);
