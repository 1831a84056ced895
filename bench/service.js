// 32 uploaders fill a server with 10,000 traces. Then lists and searches are timed, beside the health check.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { build, record, until } from "../e2e/support/programs.js";
import { post, serve } from "../e2e/support/server.js";
import { withCleanUp } from "./clean-up.js";
import { printHead, printRow } from "./table.js";
import { median } from "./timing.js";

const [UPLOADERS, TRACES, ROUNDS] = [32, Number(process.argv[2] ?? 10_000), 200];
const PROJECTS = 5;
const native = readFileSync(record([build("workloads/churn.c"), 1000]).path);

/** Every other trace has 100 out of 5,000 functions. */
const traceNumber = (n) =>
  n % 2 ? native : Array.from({ length: 100 }, (_, i) => `main;shop::f${(n * 7 + i * 13) % 5000} ${i + 1}\n`).join("");

let [next, waits] = [0, 0];
async function uploader(server) {
  for (let n; (n = next++) < TRACES;) {
    const route = `traces?project=p${n % PROJECTS}&label=commit=c${n >> 4}&label=run=${n}`;
    let reply;
    while ((reply = await server.fetch(route, post(traceNumber(n)))).status === 429) {
      waits++;
      await Promise.all([reply.text(), sleep(1000 * reply.headers.get("retry-after"))]);
    }
    assert.equal(reply.status, 202, await reply.text());
  }
}

async function milliseconds(server, route) {
  const start = performance.now();
  const reply = await fetch(server.url + route);
  assert.equal(reply.status, 200, await reply.text());
  return performance.now() - start;
}

const percentile = (times, share) => times.toSorted((a, b) => a - b)[Math.floor(times.length * share)];

await withCleanUp(async (context) => {
  const server = await serve(context);
  const [start, underLoad] = [performance.now(), []];
  const uploading = Promise.all(Array.from({ length: UPLOADERS }, () => uploader(server)));
  const watching = async () => {
    while (next < TRACES) underLoad.push(await sleep(100).then(() => milliseconds(server, "/api/v1/traces")));
  };
  await Promise.all([uploading, watching()]);
  const isIdle = async () =>
    !(await server.ids({ status: "queued" }))[0] && !(await server.ids({ status: "indexing" }))[0];
  await until("the queue to empty", isIdle, 3600);
  assert.deepEqual(await server.ids({ status: "failed" }), []);
  const stored = (await server.json("projects")).reduce((sum, { traces }) => sum + traces, 0);
  assert.equal(stored, TRACES);
  const seconds = (performance.now() - start) / 1000;
  console.log(`\n${stored} traces stored and indexed in ${seconds.toFixed(0)} s; no error; ${waits} answers of 429`);

  const cases = {
    "Health check": () => "/healthz",
    List: () => "/api/v1/traces",
    "List, by project and label": (n) => `/api/v1/traces?project=p${n % PROJECTS}&label=commit=c${n}`,
    "Search by text, no match": (n) => `/api/v1/traces?search=absent${n}`,
    "Search by a rare function": (n) => `/api/v1/traces?function=f${n}`,
    "Search by function, no match": (n) => `/api/v1/traces?function=f${n}&metric=allocations`,
    "Function names": (n) => `/api/v1/functions?search=f${n}`,
    "Trend of a function": (n) => `/api/v1/trend?project=p${n % PROJECTS}&function=main&metric=samples`,
  };
  printHead(0, "Request", "Median", "95th percentile");
  const print = (name, times) =>
    printRow(name, ...[median(times), percentile(times, 0.95)].map((time) => `${time.toFixed(1)} ms`));
  for (const [name, route] of Object.entries(cases)) {
    const times = [];
    for (let round = 0; round < ROUNDS; round++) times.push(await milliseconds(server, route(round)));
    print(name, times);
  }
  print("List, during the uploads", underLoad);
});
