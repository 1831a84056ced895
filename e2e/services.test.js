// Services on the server: ranges and labels, roll-ups, retention, and kills of the server in the middle of its work.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Trace, assertNear, memtrace, output, record, run, scratch, start, until } from "./support/programs.js";
import { administer, post, serve, storageOf, withJson } from "./support/server.js";
import { DAY_MS, HOUR_MS, daemon, digested, foldedOf, generateFleet, iso } from "./support/services.js";
import { sendSegments, templateSegment } from "./support/services.js";

const template = templateSegment();
const perSegment = new Trace(template).folded("allocated_bytes").under("remember");
const MIDNIGHT = Math.floor(Date.now() / DAY_MS) * DAY_MS - 3 * DAY_MS;
/** Three instances in three zones, for the ten hours around a midnight. */
const files = generateFleet(template, { instances: 3, since: MIDNIGHT - 5 * HOUR_MS, length: "30min", segments: 20 });
const hours = (from, to) => `since=${iso(MIDNIGHT + from * HOUR_MS)}&until=${iso(MIDNIGHT + to * HOUR_MS)}`;

async function assertSegments(server, query, count) {
  assert.equal((await foldedOf(server, "shop", "allocated_bytes", query)).under("remember"), count * perSegment, query);
}

const isRolledUp = ({ sql }) => sql("SELECT count(*) FROM service_blocks WHERE tier = 'days'") === "2";

test("any range and labels sum their segments, before and after those expire", async (context) => {
  const server = await serve(context);
  // Some are sent twice, and the earliest come late.
  await sendSegments(server, "shop", [...files.slice(9), ...files.slice(20, 30)]);
  await digested(server, "shop");
  await until("the roll-ups", () => isRolledUp(server.storage));
  await sendSegments(server, "shop", files.slice(0, 9));
  await digested(server, "shop");
  await assertSegments(server, "since=7d", 60);
  await assertSegments(server, hours(-1, 2), 18);
  await assertSegments(server, `${hours(-5, 5)}&label=zone=1`, 20);
  await assertSegments(server, `${hours(0, 24)}&label=zone!=1`, 20);

  const link = `${server.url}/services/shop?${hours(-5, 5)}`;
  assert.equal(new Trace(link).folded("allocated_bytes").under("remember"), 60 * perSegment);
  assert.match(output([memtrace, "report", link]), /3 instances[^]*load/);
  const live = (await foldedOf(server, "shop", "live_bytes", hours(-5, 5))).under("load");
  assertNear(live, 3 * 50e6, 0.001, "levels add over instances, and not over time");
  const diff = await server.json(`services/shop/diff?${hours(-5, 5)}&label=zone=0&baseline_label=zone!=0`);
  assertNear(diff.before, diff.after, 0.001, "one instance beside two that are alike");
  const oneHour = `${server.url}/services/shop?${hours(0, 1)}`;
  const checked = output([memtrace, "check", link, "--baseline", oneHour, "--max=allocated_bytes=+1%"]);
  assert.match(checked, /multiplied by 10\.0/, "ten hours pass beside one that is alike");
  const fiveHours = `${server.url}/services/shop?${hours(0, 5)}`;
  const lastHour = output([memtrace, "diff", fiveHours, link, "--from=-1h", "--metric=allocated_bytes", "--json"]);
  assert.deepEqual(JSON.parse(lastHour).functions, [], "both ranges end with the same hour");
  const statusFor = (selection) => run([memtrace, "check", selection, "--fail-on=killed"]).status;
  assert.deepEqual([link, `${link}&label=misspelt=1`].map(statusFor), [0, 2]);

  await server.json("retention/services", withJson("PUT", { segment_hours: 1, hourly_days: 1, daily_days: 30 }));
  await until("the expiry", () => server.storage.sql("SELECT DISTINCT tier FROM service_blocks") === "days");
  await sendSegments(server, "shop", files.slice(0, 3));
  await digested(server, "shop");
  await assertSegments(server, hours(-24, 24), 60);
  const { diagnostics } = await server.json(`services/shop/summary?${hours(-1, 2)}`);
  assert.ok(diagnostics.some(({ code }) => code === "rolled_up"));
  assert.match((await server.json(`services/shop/trace?${hours(0, 1)}`, post(), 404)).error, /no such|expire/);
});

test("kills during digests and roll-ups lose nothing, and count nothing twice", async (context) => {
  const data = scratch("data");
  const storage = storageOf(data);
  // A data folder has its workers inside the server.
  const isShared = Boolean(storage.env.MEMTRACE_DATABASE);
  const first = await serve(context, { data, flags: isShared ? ["--jobs=0"] : [] });
  await sendSegments(first, "shop", files, { senders: 30 });
  if (!isShared) await first.kill();
  const role = isShared ? ["worker", "--data", scratch("worker")] : ["serve", "--data", data, "--listen=127.0.0.1:0"];
  let kills = 0;
  for (; !isRolledUp(storage); kills++) {
    const running = start(context, [memtrace, ...role, "--lease-time=1s"], { env: { ...process.env, ...storage.env } });
    const blocks = () => storage.sql("SELECT count(*), count(DISTINCT tier) FROM service_blocks");
    const before = blocks();
    await until("a step", () => blocks() !== before || isRolledUp(storage));
    await sleep((kills * 7) % 20);
    await running.kill();
  }
  assert.ok(kills >= 2, `${kills} kills`);
  const server = isShared ? first : await serve(context, { data });
  for (const [query, count] of [
    ["since=7d", 60],
    [hours(-24, 0), 30],
    [hours(-3, 4), 42],
    [hours(1, 2), 6],
  ])
    await assertSegments(server, query, count);
});

test("an instance's segments open as a trace, and a backup has the service", async (context) => {
  const server = await serve(context);
  // By default, these segments expire at some time of today.
  await server.json("retention/services", withJson("PUT", { segment_hours: 240, hourly_days: 35, daily_days: 400 }));
  await sendSegments(server, "shop", files.slice(-12));
  await digested(server, "shop");
  const [{ id: instance }] = await server.json(`services/shop/instances?since=7d&label=host=host-2`);
  const { id } = await server.json(`services/shop/trace?${hours(4.6, 4.7)}&label=instance=${instance}`, post(), 202);
  const trace = await server.settled(id);
  assert.deepEqual([trace.labels.host, trace.summary.duration_ns], ["host-2", 1800e9]);

  const [backup, restored] = [scratch("backup"), scratch("restored")];
  administer(server.data, "backup", backup);
  assert.equal((await server.fetch("services/shop", { method: "DELETE" })).status, 204);
  assert.deepEqual(await server.json("services"), []);
  administer(restored, "restore", backup);
  await assertSegments(await serve(context, { data: restored }), "since=7d", 12);
});

test("gauges tell of the running instances, and leave out what is unknown", async (context) => {
  const server = await serve(context);
  await sendSegments(server, "old", files.slice(0, 1));
  const since = Date.now() - 600_000;
  await sendSegments(server, "shop", generateFleet(template, { instances: 2, since, length: "1min", segments: 10 }));
  await Promise.all(["old", "shop"].map((name) => digested(server, name)));
  const text = await (await fetch(`${server.url}/metrics`)).text();
  const gauge = (name, service) => text.match(new RegExp(`^memtrace_service_${name}{.*"${service}"} (\\S+)`, "m"))?.[1];
  assert.deepEqual(
    [gauge("instances", "shop"), gauge("instances", "old"), gauge("live_bytes", "old")],
    ["2", "0", undefined],
  );
  assertNear(Number(gauge("live_bytes", "shop")), 2 * 52e6, 0.1);
  assert.ok(Math.abs(gauge("growth_bytes_per_hour", "shop")) < 1e6);
  assert.equal(gauge("kills_in_last_day", "shop"), "0");
});

test("bad input is refused with its cause, and harms no other segment", async (context) => {
  const server = await serve(context);
  const refusal = async (route, status, options) => (await server.json(route, options, status)).error;
  assert.match(await refusal("services/shop/summary", 404), /no service "shop"/);
  assert.match(await refusal("services/shop/segments", 422, post("main;a 1\n")), /it is a folded file/);
  assert.match(await refusal("services/a%20b/segments", 400, post(readFileSync(files[0]))), /a service's name/);

  const damaged = scratch("damaged.mtrace");
  writeFileSync(damaged, readFileSync(files[1]).fill(7, 40, 80));
  await sendSegments(server, "shop", [files[0], damaged, record([daemon(), 1]).path], { senders: 1 });
  assert.match((await digested(server, "shop")).error, /takes the segments of --continuous|damaged/);
  await assertSegments(server, "since=7d", 1);
  assert.match(await refusal("services/shop/tree?since=yesterday", 400), /such as 1h or 7d/);
  assert.match(await refusal("services/shop/tree?since=1h&until=2h", 400), /swap them/);
  assert.match(await refusal("services/shop/tree?since=7d&metric=cpu_ns", 400), /Record with --cpu/);
  assert.match(await refusal("services/shop/export?since=7d&format=chrome", 400), /folded, pprof, speedscope, sqlite$/);
  assert.match(run([memtrace, "report", `${server.url}/services/other`]).stderr, /no service "other"/);
});
