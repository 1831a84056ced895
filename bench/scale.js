// How time and memory grow with the trace. Indexing is the server's own child process.

import { readFileSync, statSync, writeFileSync } from "node:fs";

import { build, memtrace, output, record, recorder, scratch } from "../e2e/support/programs.js";
import { serve } from "../e2e/support/server.js";
import { withCleanUp } from "./clean-up.js";
import { describe, printHead, printRow } from "./table.js";
import { cost, median } from "./timing.js";

const [churn, scale] = ["churn", "scale"].map((name) => build(`workloads/${name}.c`));
const index = (file) =>
  cost(["sh", "-c", 'rm -f "$2"; exec "$0" index-job "$1" "$2"', memtrace, file, scratch("index")], 1);
const times = (large, small) => `${(large / small).toFixed(1)}x`;

function compare(name, [small, large], measure) {
  const costs = [small, large].map(measure);
  printRow(name, ...costs.map(describe), ...["seconds", "bytes"].map((it) => times(costs[1][it], costs[0][it])));
  return costs[1];
}

/** A program with `units` copies of one large compilation unit, each of which allocates. */
function withDebugInfo(units) {
  const [code, object, main] = [scratch("unit.c"), scratch("unit.o"), scratch("main.c")];
  const fields = Array.from({ length: 40 }, (_, field) => `long field${field};`).join("");
  const part = (n) =>
    `struct s${n} {${fields}}; __attribute__((used)) static void *f${n}(void) { return malloc(sizeof(struct s${n})); }\n`;
  const parts = Array.from({ length: 3000 }, (_, n) => part(n)).join("");
  writeFileSync(
    code,
    `#include <stdlib.h>\n${parts}__attribute__((constructor)) static void run(void) { f1(); f2000(); }`,
  );
  writeFileSync(main, "int main(void) {}");
  output(["gcc", "-g", "-c", code, "-o", object]);
  return build(main, ...Array(units).fill(object));
}

printHead(0, "Work", "Small", "Large", "Time", "Memory");
const churned = [10e6, 100e6].map((count) => record([churn, count]).path);
const indexing = compare("Indexing 10 and 100 million allocations", churned, index);
compare("Indexing 2 and 20 million live blocks", [2e6, 20e6], (count) => index(record([scale, "live", count]).path));
const recording = (threads) => cost([recorder, "-o", scratch("run.mtrace"), "--", scale, "threads", threads]);
compare("Recording 8 million allocations in 2 and 64 threads", [2, 64], recording);
compare("Indexing those", [2, 64], (threads) => index(record([scale, "threads", threads]).path));
compare("Recording a recursion that allocates at each of 10,000 and 100,000 levels", [10e3, 100e3], (depth) =>
  cost([recorder, "-o", scratch("run.mtrace"), "--", scale, "recursion", depth]),
);
const programs = [80, 800].map(withDebugInfo);
const sizes = programs.map((program) => (statSync(program).size / 1e6).toFixed(0)).join(" and ");
compare(`A report with ${sizes} MB of debug information`, programs, (it) =>
  cost([memtrace, "report", record([it]).path]),
);

await withCleanUp(async (context) => {
  const server = await serve(context);
  const { id, summary } = await server.settled(await server.upload(readFileSync(churned[1])));
  printHead(0, "A fifth of 100 million allocations", "Median of 7", "Share of indexing");
  for (const question of [
    "functions?metric=live_bytes",
    "functions?metric=peak_bytes",
    "functions?metric=leaked_bytes",
    "timeline?bands=6",
  ]) {
    const waits = [];
    for (let tenth = 1; tenth <= 7; tenth++) {
      const [from, to] = [tenth, tenth + 2].map((part) => Math.round((summary.duration_ns * part) / 10));
      const start = performance.now();
      await server.json(`traces/${id}/${question}&from=${from}ns&to=${to}ns`);
      waits.push(performance.now() - start);
    }
    printRow(
      `\`${question}\``,
      `${median(waits).toFixed(1)} ms`,
      `1/${((indexing.seconds * 1000) / median(waits)).toFixed(0)}`,
    );
  }
});
