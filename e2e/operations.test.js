// Running a server: kills, stops, backups, logs and the clean-up.

import assert from "node:assert/strict";
import { randomInt } from "node:crypto";
import { copyFileSync, mkdirSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Trace, build, memtrace, record, root, run, scratch, start, until } from "./support/programs.js";
import { administer, createToken, needsFolder, post, serve, storageOf, withJson } from "./support/server.js";

const churn = build("workloads/churn.c");
const samples = [1000, 30_000, 600_000].map((count) => {
  const trace = record([churn, count]);
  return { path: trace.path, bytes: readFileSync(trace.path), heap: trace.report().heap };
});
const sql = (data, text) => storageOf(data).sql(text);

async function assertWhole(server, id, { bytes, heap }) {
  assert.deepEqual((await server.settled(id)).summary?.heap, heap, id);
  assert.equal((await server.json(`traces/${id}/functions?metric=allocations`)).total, heap.allocations);
  assert.ok((await server.raw(id)).equals(bytes), id);
}

test(
  "kills at random moments of uploading, indexing and deleting lose nothing acknowledged",
  needsFolder,
  async (context) => {
    const [data, kept, deleted] = [scratch("data"), new Map(), []];
    let count = 0;
    const uploadOne = async (server) => {
      const sample = samples[randomInt(samples.length)];
      kept.set(await server.upload(sample.bytes, `?label=n=${count++}`), sample);
      await sleep(randomInt(80));
    };
    const deleteOne = async (server) => {
      await sleep(randomInt(80));
      // This also ends the loop at the kill, where there is nothing to delete.
      await server.ids();
      const id = [...kept.keys()][randomInt(kept.size + 1)];
      if (kept.size < 5 || !kept.delete(id)) return;
      assert.equal((await server.fetch(`traces/${id}`, { method: "DELETE" })).status, 204);
      deleted.push(id);
    };
    const repeat = async (step, server) => {
      for (;;) await step(server);
    };
    for (let round = 0; round < 15 || !deleted.length; round++) {
      const server = await serve(context, { data });
      // Node 20 never settles its very first fetch if the connection dies while its parser is loading.
      await server.ids();
      const work = Promise.allSettled([uploadOne, uploadOne, deleteOne].map((step) => repeat(step, server)));
      await sleep(randomInt(400));
      await server.kill();
      for (const { reason } of await work) assert.ok(reason instanceof TypeError, reason);
    }

    const server = await serve(context, { data });
    assert.ok(kept.size >= 4 && deleted.length > 0, `${kept.size} kept, ${deleted.length} deleted`);
    for (const [id, sample] of kept) await assertWhole(server, id, sample);
    for (const id of deleted) await server.json(`traces/${id}`, {}, 404);
    // Those whose answer was lost are whole too, and no blob is left over.
    const all = await server.ids({ limit: 500 });
    for (const id of all) assert.equal((await server.settled(id)).summary.complete, true);
    const hasOnePerTrace = (name) => readdirSync(join(data, "blobs", name)).length === all.length;
    await until("the clean-up", () => ["traces", "indexes"].every(hasOnePerTrace));
    assert.equal(sql(data, "PRAGMA integrity_check"), "ok");
  },
);

test("SIGTERM lets a running upload finish", async (context) => {
  let server = await serve(context);
  const [{ bytes }, socket] = [samples[0], connect(new URL(server.url).port, "127.0.0.1")];
  socket.write(`POST /api/v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Length: ${bytes.length}\r\n\r\n`);
  await until("the upload to begin", () => readdirSync(join(server.data, "blobs/drafts")).length);
  server.running.child.kill("SIGTERM");
  await until("the notice", () => server.running.stderr.includes("stopping"));
  socket.write(bytes);
  const [, id] = (await socket.toArray()).join("").match(/^HTTP\/1.1 202.*"id":"(\w+)"/s);
  assert.equal(await server.running.ended, 0);
  server = await serve(context, { data: server.data });
  await assertWhole(server, id, samples[0]);
});

test("a backup of a running server restores traces, symbols, notes and tokens", async (context) => {
  const [data, backup, restored] = [scratch("data"), scratch("backup"), scratch("restored")];
  const token = createToken(data, "--role=admin");
  const server = await serve(context, { data, token });
  const { id } = server.record([churn, 1000], [], { env: { MEMTRACE_TOKEN: token } });
  await server.json(`traces/${id}`, withJson("PATCH", { note: "keep", pinned: true }));
  const [before, other] = [await server.settled(id), await server.upload(samples[2].bytes)];
  const copying = start(context, [memtrace, "backup", backup, "--data", data], { env: server.storage.env });
  for (let count = 0; copying.child.exitCode === null; count++) {
    const passing = await server.upload(samples[0].bytes, `?label=n=${count}`);
    await server.fetch(`traces/${passing}`, { method: "DELETE" });
  }
  assert.equal(await copying.ended, 0, copying.stderr);
  await server.kill();
  assert.match(run([memtrace, "restore", backup, "--data", data], { env: server.storage.env }).stderr, /is not empty/);
  administer(restored, "restore", backup);

  const again = await serve(context, { data: restored, token });
  assert.deepEqual(await again.settled(id), before);
  await assertWhole(again, other, samples[2]);
  const restoredIds = await again.ids();
  assert.ok(restoredIds.includes(id) && restoredIds.includes(other), String(restoredIds));
  for (const id of restoredIds) assert.equal((await again.settled(id)).status, "ready");
  assert.ok((await again.ids({ function: "site_kept", metric: "allocations" })).includes(id));
  assert.equal((await fetch(`${again.url}/api/v1/traces`)).status, 401);
});

test("a catalogue with the first schema is migrated", needsFolder, async (context) => {
  const [data, first] = [scratch("data"), "0001_catalogue.sql"];
  mkdirSync(join(data, "blobs/traces"), { recursive: true });
  copyFileSync(samples[0].path, join(data, "blobs/traces/old"));
  sql(data, `.read '${join(root, "migrations", first)}'`);
  sql(
    data,
    `CREATE TABLE migrations (name TEXT PRIMARY KEY); INSERT INTO migrations VALUES ('${first}');
     INSERT INTO traces (id, project, uploaded_us, size_bytes, status, index_version) VALUES ('old', 'a', 1, 1, 'ready', 0)`,
  );
  const server = await serve(context, { data });
  await assertWhole(server, "old", samples[0]);
  assert.equal(new Trace(`${server.url}/traces/old`).report().complete, true);
});

test("logs are JSON on request, and metrics count requests and traces", async (context) => {
  const server = await serve(context, { env: { MEMTRACE_LOG_FORMAT: "json" } });
  const { id } = await server.settled(await server.upload(samples[0].bytes));
  await server.json("traces", post("\x89PNG"), 422);
  await until("the log", () => server.running.stderr.includes('"status":422'));
  const lines = server.running.stderr.trim().split("\n").map(JSON.parse);
  assert.ok(lines.some((line) => line.method === "POST" && line.path === "/api/v1/traces" && line.status === 202));
  await until("the job's line", () => server.running.stderr.includes(`"trace":"${id}"`));

  const metrics = await (await fetch(`${server.url}/metrics`)).text();
  assert.match(metrics, /^memtrace_requests_total{route="\/api\/v1\/traces",status="422"} 1$/m);
  assert.match(metrics, /^memtrace_traces{status="ready"} 1$/m);
  assert.match(metrics, /^memtrace_stored_bytes [1-9]/m);
});

test("a browser may keep this release's files, and no other's", async (context) => {
  const server = await serve(context);
  const page = await (await fetch(server.url)).text();
  const named = Array.from(page.matchAll(/"(\/assets\/[^"]+)"/g), (match) => match[1]);
  const keeping = async (path) => (await fetch(server.url + path)).headers.get("cache-control");
  assert.ok(named.some((path) => path.endsWith("/api.js")));
  for (const path of named) assert.match(await keeping(path), /immutable/, path);
  assert.equal(await keeping("/assets/000000000000/lib/api.js"), "no-store");
});

test("blobs that nothing refers to are removed", needsFolder, async (context) => {
  const server = await serve(context, { flags: ["--upkeep-interval", "50ms"] });
  const { id } = await server.settled(await server.upload(samples[0].bytes));
  writeFileSync(join(server.data, "blobs/traces/orphan"), "x");
  await until("the clean-up", () => readdirSync(join(server.data, "blobs/traces")).join() === id);
  await assertWhole(server, id, samples[0]);
});

test("a data folder in use, or from a newer release, is refused", async (context) => {
  const server = await serve(context);
  const again = () =>
    run([memtrace, "serve", "--data", server.data, "--listen", "127.0.0.1:0"], { env: server.storage.env });
  assert.match(again().stderr, /another memtrace server or worker is using .*--data folder of its own/);
  await server.kill();
  sql(server.data, "INSERT INTO migrations VALUES ('9999_future.sql')");
  assert.match(again().stderr, /a newer memtrace has written it/);
});
