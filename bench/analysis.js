// From a file to a report, beside heaptrack and perf.

import { statSync } from "node:fs";

import { memtrace, output, record, scratch, source } from "../e2e/support/programs.js";
import { describe, printHead, printRow } from "./table.js";
import { cost } from "./timing.js";

const PERF_BYTES = 500e6;
const [python, env] = [["/usr/bin/python3", source("workloads/objects.py")], { PYTHONMALLOC: "malloc" }];

function compare(name, file, peer) {
  const [ours, theirs] = [cost([memtrace, "report", file]), cost(peer)];
  printRow(name, describe(ours), describe(theirs), `${(theirs.seconds / ours.seconds).toFixed(1)}x`);
}

printHead(3, "File to report", "memtrace", "Peer", "Faster by");
const [raw, text] = [scratch("peer"), scratch("peer.txt")];
output(["heaptrack", "--raw", "-o", raw, ...python], { env });
const interpret = `zstd -dc "$0.raw.zst" | /usr/lib/heaptrack/libexec/heaptrack_interpret > "$1" && heaptrack_print -f "$1"`;
compare(
  "python, beside heaptrack_interpret and heaptrack_print",
  record(python, { env, flags: ["--no-python"] }).path,
  ["sh", "-c", interpret, raw, text],
);

// Each sample has a copy of 8 kB of stack, so it takes about 15 s of CPU time.
const [data, loop] = [
  scratch("perf.data"),
  ["sh", "-c", 'while [ "$(stat -c %s "$0")" -lt "$1" ]; do (shift; "$@"); done'],
];
output(
  [
    "perf",
    "record",
    "-e",
    "cpu-clock",
    "-F",
    4000,
    "-m",
    "32M",
    "--call-graph",
    "dwarf",
    "--no-buildid-cache",
    "-o",
    data,
    "--",
    ...loop,
    data,
    PERF_BYTES,
    ...python,
  ],
  { env },
);
const size = `${(statSync(data).size / 1e6).toFixed(0)} MB`;
compare(`perf.data of ${size} with DWARF stacks, beside perf report`, data, ["perf", "report", "--stdio", "-i", data]);
