// Several servers and workers on one PostgreSQL and one S3 store.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync, readdirSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { makeCertificates, startFleet, storageIn } from "../support/fleet.js";
import { SLOW_TO_INDEX, build, memtrace, record, run, scratch, source, start, until } from "../support/programs.js";
import { createToken, post, serve, withJson } from "../support/server.js";

const churn = build("workloads/churn.c");
const [small, medium, large] = [1000, 200_000, SLOW_TO_INDEX].map((count) => {
  const trace = record([churn, count]);
  return { bytes: readFileSync(trace.path), heap: trace.report().heap };
});

const replica = (context, storage, options) => serve(context, { storage, flags: ["--jobs=0"], ...options });

async function worker(context, storage) {
  const flags = ["--data", scratch("data"), "--jobs=1", "--lease-time=2s", "--log-format=json"];
  const running = start(context, [memtrace, "worker", ...flags], { env: storage.env });
  await running.said(/indexing for/);
  return running;
}

/** Holds the worker's next job still, so that it is sure to be in the middle of it. */
async function freezeJob(running) {
  const job = () => run(["pgrep", "-P", running.child.pid, "-f", "index-job"]).stdout.trim();
  process.kill(Number(await until("the job", job)), "SIGSTOP");
}

async function assertWhole(server, id, { bytes, heap }) {
  const { summary, error } = await server.settled(id);
  assert.deepEqual(summary?.heap, heap, error);
  assert.equal((await server.json(`traces/${id}/functions?metric=allocations`)).total, heap.allocations);
  assert.ok((await server.raw(id)).equals(bytes), id);
}

test("a fleet", async (suite) => {
  const fleet = await startFleet(suite);
  const fresh = () => storageIn(fleet.places, scratch("fleet"));

  await suite.test("loses a replica, a worker and for a while its store, but no trace", async (context) => {
    const storage = fresh();
    const replicas = await Promise.all([replica(context, storage), replica(context, storage)]);
    const doomed = await worker(context, storage);
    const kept = new Map([[await replicas[0].upload(large.bytes), large]]);
    await freezeJob(doomed);
    const survivor = await worker(context, storage);

    let [count, isUploading] = [0, true];
    const refusals = new Set();
    const uploading = replicas.map(async (server) => {
      while (isUploading) {
        const sample = count % 3 ? small : medium;
        const reply = await server.fetch(`traces?label=n=${count++}`, post(sample.bytes)).catch(() => {});
        const answer = await reply?.json().catch(() => {});
        if (answer?.id) kept.set(answer.id, sample);
        else if (answer) refusals.add(reply.status);
        await sleep(30);
      }
    });
    const moreArrive = (wanted = kept.size + 8) => until("more uploads", () => kept.size >= wanted);
    await moreArrive();
    await Promise.all([replicas[0].kill(), doomed.kill()]);
    await moreArrive();
    await fleet.store.stop();
    await until("a refusal", () => refusals.size);
    await fleet.store.start();
    await moreArrive();
    isUploading = false;
    await Promise.all(uploading);

    assert.deepEqual([...refusals], [503]);
    for (const [id, sample] of kept) await assertWhole(replicas[1], id, sample);
    const indexed = () => [...survivor.stderr.matchAll(/"indexed","trace":"(\w+)"/g)].map(([, id]) => id);
    await until("the last log line", () => [...kept.keys()].every((id) => indexed().includes(id)));
    assert.equal(new Set(indexed()).size, indexed().length, "each is indexed once");
    for (const id of kept.keys())
      assert.equal(storage.blobs("indexes").filter((name) => name.startsWith(id)).length, 1);
  });

  await suite.test(
    "fails a trace that keeps killing its worker, but not one whose worker is stopped",
    async (context) => {
      const storage = fresh();
      const server = await replica(context, storage);
      const id = await server.upload(large.bytes);
      for (const signal of ["SIGTERM", "SIGKILL", "SIGTERM", "SIGKILL", "SIGKILL"]) {
        const running = await worker(context, storage);
        await freezeJob(running);
        running.child.kill(signal);
        await running.ended;
        assert.equal((await server.json(`traces/${id}`)).status, signal === "SIGTERM" ? "queued" : "indexing");
      }
      await worker(context, storage);
      assert.match((await server.settled(id)).error, /its worker died 3 times/);
      await assertWhole(server, await server.upload(small.bytes), small);
    },
  );

  await suite.test(
    "takes the parts of an upload at any replica, and outlasts a restart of its database",
    async (context) => {
      const storage = fresh();
      const [first, second] = [await replica(context, storage), await serve(context, { storage })];
      const name = createHash("sha256").update(medium.bytes).digest("hex");
      await first.json(`uploads/${name}`, { method: "PATCH", body: medium.bytes.subarray(0, 900) });
      await second.json(`uploads/${name}?offset=800`, { method: "PATCH", body: medium.bytes.subarray(800) });
      await fleet.database.stop();
      await first.json(`traces?upload=${name}`, post(), 503);
      await fleet.database.start();
      await assertWhole(first, await first.upload(undefined, `?upload=${name}`), medium);
    },
  );

  await suite.test("keeps its cache within the limit", async (context) => {
    const server = await serve(context, { storage: fresh(), flags: ["--cache-size=600kB"] });
    for (let count = 0; count < 8; count++)
      await assertWhole(server, await server.upload(small.bytes, `?label=n=${count}`), small);
    const drafts = join(server.data, "blobs/drafts");
    const sizes = readdirSync(drafts).map((name) => statSync(join(drafts, name)).size);
    assert.ok(sizes.length > 0 && sizes.reduce((sum, size) => sum + size) <= 600e3, String(sizes));
  });

  await suite.test("takes over a data folder, whole or not at all", async (context) => {
    const [data, storage] = [scratch("data"), fresh()];
    const token = createToken(data, "--role=admin");
    const old = await serve(context, { data, token });
    const { id } = old.record([churn, 1000], ["--label=commit=a", "--sources", source("")], {
      env: { MEMTRACE_TOKEN: token },
    });
    await old.json(`traces/${id}`, withJson("PATCH", { note: "keep", pinned: true }));
    await old.json("retention", withJson("PUT", { max_age_days: 90 }));
    await old.settled(id);
    const other = (await old.settled(await old.upload(large.bytes))).id;
    assert.equal((await old.json("trend?function=site_kept&metric=allocations")).commits[0].value, 500);
    const routes = [
      "traces",
      "symbols",
      "tokens",
      "retention",
      "trend?function=site_kept&metric=allocations",
      `traces/${id}/functions`,
      `traces/${id}/sources`,
    ];
    const answers = (server) => Promise.all(routes.map((route) => server.json(route)));
    const [before, move] = [await answers(old), (to = storage) => run([memtrace, "move", data], { env: to.env })];
    assert.match(move().stderr, /stop the server/);
    await old.kill();
    assert.match(move().stderr, /copied the catalogue and \d+ files to PostgreSQL and s3:.*verified/);
    assert.match(move().stderr, /the database is not empty/);

    const server = await replica(context, storage, { token });
    assert.deepEqual(await answers(server), before);
    await assertWhole(server, other, large);
    rmSync(join(data, "blobs/traces", id));
    const unlucky = fresh();
    assert.match(move(unlucky).stderr, /is missing, so .* is damaged/);
    assert.equal(unlucky.sql("SELECT count(*) FROM traces"), "0");

    const refusal = (change) =>
      run([memtrace, "serve", "--data", scratch("data"), "--listen=127.0.0.1:0"], {
        env: { ...storage.env, ...change },
      }).stderr;
    assert.match(refusal({ MEMTRACE_DATABASE: unlucky.env.MEMTRACE_DATABASE }), /belongs to another catalogue/);
    assert.match(refusal({ MEMTRACE_STORE: "s3://fleet/elsewhere" }), /not in this store/);
    assert.match(refusal({ MEMTRACE_STORE: "s3://absent/x" }), /no such bucket; create it/);
    assert.match(refusal({ AWS_SECRET_ACCESS_KEY: "wrong" }), /check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY/);
    assert.match(refusal({ AWS_ALLOW_HTTP: "false" }), /set AWS_ALLOW_HTTP=true/);
    const wrong = refusal({ MEMTRACE_DATABASE: `${fleet.places.database.replace("@", ":hunter2@")}/absent` });
    assert.ok(/"absent" does not exist/.test(wrong) && !wrong.includes("hunter2"), wrong);
  });
  await fleet.database.stop();
});

test("over TLS, the database and the store must each have a trusted certificate", async (context) => {
  const certificates = makeCertificates();
  const fleet = await startFleet(context, certificates);
  const storage = storageIn(fleet.places, scratch("fleet"));
  const [plain, secure] = ["disable", "require"].map((mode) => `${storage.env.MEMTRACE_DATABASE}?sslmode=${mode}`);
  const strangers = join(makeCertificates(), "authority.crt");
  const refusal = (database) =>
    run([memtrace, "serve", "--data", scratch("data"), "--listen=127.0.0.1:0"], {
      env: { ...storage.env, MEMTRACE_DATABASE: database, SSL_CERT_FILE: strangers },
    }).stderr;
  assert.match(refusal(secure), /the database .*invalid peer certificate/);
  assert.match(refusal(plain), /the store .*invalid peer certificate/);

  const env = { MEMTRACE_DATABASE: secure, SSL_CERT_FILE: join(certificates, "authority.crt") };
  const server = await serve(context, { storage, env });
  await assertWhole(server, await server.upload(small.bytes), small);
  const connections = "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'memtrace'";
  assert.equal(storage.sql(`SELECT DISTINCT ssl FROM ${connections}`), "t");
  await server.kill();
  await fleet.database.stop();
});
