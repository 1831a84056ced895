// Intel PT decoding on one core, beside libipt's block decoder on the same packets.

import { readFileSync, writeFileSync } from "node:fs";

import { exportPackets, step } from "../e2e/support/packets.js";
import { build, inspect, output, scratch } from "../e2e/support/programs.js";
import { printHead, printRow } from "./table.js";

const ROUNDS = 7;
const libipt = build("libipt.c", "-lipt");
const WORKLOADS = {
  sort: [
    ["/usr/bin/sort", "/usr/include/elf.h"],
    ["--flow-limit", 1_000_000],
  ],
  exceptions: [[build("workloads/calls.cpp")], ["--flow-function", "work"]],
};

printHead(ROUNDS, "Trace", "Instructions", "memtrace", "libipt", "Faster by");
for (const [name, [command, flags]] of Object.entries(WORKLOADS)) {
  const { packets, sections } = exportPackets(step(command, flags));
  // Stepping is too slow for a trace of a hardware buffer's size, so the larger one is the same flow again and again.
  for (const megabytes of [0, 16]) {
    const [once, file] = [readFileSync(packets), scratch("packets")];
    const bytes = Buffer.concat(Array(Math.ceil((megabytes * 1e6) / once.length) || 1).fill(once));
    writeFileSync(file, bytes);
    const commands = [
      [inspect, "count", file, ...sections.flatMap((it) => ["--code", it])],
      [libipt, "count", file, ...sections],
    ];
    const rounds = Array.from({ length: ROUNDS }, () => commands.map((it) => output(it).split(" ").map(Number)));
    const [[count], [theirCount]] = rounds[0];
    if (count !== theirCount) throw new Error(`${count} instructions, and ${theirCount} by libipt`);
    const [ours, theirs] = [0, 1].map(
      (tool) => bytes.length / 1e6 / Math.min(...rounds.map((round) => round[tool][1])),
    );
    const title = `${name}, ${(bytes.length / 1e6).toFixed(2)} MB`;
    printRow(
      title,
      count.toLocaleString("en"),
      `${ours.toFixed(0)} MB/s`,
      `${theirs.toFixed(1)} MB/s`,
      `${(ours / theirs).toFixed(1)}x`,
    );
  }
}
