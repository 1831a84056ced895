// Questions across traces, and how long they are kept.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { build, record, until } from "./support/programs.js";
import { post, serve, withJson } from "./support/server.js";

const churn = build("workloads/churn.c");

test("traces are found by function, command, label and note", async (context) => {
  const server = await serve(context);
  const [heap, other] = [
    server.record([churn, 1000]).id,
    await server.upload("main;ns::parse_header 5\n", "?label=os=Linux"),
  ];
  await Promise.all([heap, other].map(server.settled));
  await server.json(`traces/${heap}`, withJson("PATCH", { note: "100% slower" }));
  for (const [query, ids] of [
    [{ function: "main" }, [other, heap]],
    [{ function: "main", metric: "allocations" }, [heap]],
    [{ function: "parse_header" }, [other]],
    [{ function: "ns::parse_header" }, [other]],
    [{ function: "site_short", metric: "peak_bytes", project: "elsewhere" }, []],
    [{ function: "parse_head" }, []],
    [{ search: "CHURN" }, [heap]],
    [{ search: "linux" }, [other]],
    [{ search: "%" }, [heap]],
  ])
    assert.deepEqual(await server.ids(query), ids, JSON.stringify(query));
  assert.deepEqual(await server.json("functions?search=SITE_K"), ["site_kept"]);
});

test("long and odd text is kept, or refused with its limit", async (context) => {
  const server = await serve(context);
  const noise = (length) => randomBytes(length / 2).toString("hex");
  const { id } = await server.settled(
    await server.upload(`main;${noise(6000)} 1\n`, `?label=${noise(1200)}=${noise(1200)}`),
  );
  const { note } = await server.json(`traces/${id}`, withJson("PATCH", { note: `\0${noise(9000)}` }));
  assert.deepEqual([note.length, await server.ids({ search: note.slice(-20) })], [9001, [id]]);
  assert.match((await server.json(`traces?label=a=${noise(1202)}`, post("f 1\n"), 400)).error, /at most 1200 bytes/);
});

test("a trend has the median of each commit, and leaves incomplete runs out", async (context) => {
  const server = await serve(context);
  const runs = [["a", 1000], ["b", 2000], ["b", 9000], ["b", 4000]]; // prettier-ignore
  const ids = runs.map(([commit, count]) => server.record([churn, count], ["--label", `commit=${commit}`]).id);
  ids.push(await server.upload(readFileSync(record([churn, 1000]).path).subarray(0, -3), "?label=commit=c"));
  const settled = await Promise.all(ids.map(server.settled));
  const points = async (query) =>
    (await server.json(`trend?${query}`)).commits.map(({ commit, value }) => `${commit} ${value}`);
  assert.deepEqual(await points("function=site_kept&metric=allocations"), ["a 500", "b 2000", "c null"]);
  const [a, , , b] = settled.map(({ summary }) => summary.heap.allocated_bytes);
  assert.deepEqual(await points("metric=allocated_bytes"), [`a ${a}`, `b ${b}`, "c null"]);
  assert.deepEqual(await points("metric=cpu_ns"), ["a null", "b null", "c null"]);
  await server.json("trend?function=absent", {}, 404);
});

test("retention goes by age and by size, and spares what is pinned", async (context) => {
  const server = await serve(context);
  const ids = [];
  for (let count = 0; count < 5; count++) ids.push((await server.settled(await server.upload(`f${count} 1\n`))).id);
  await server.json(`traces/${ids[0]}`, withJson("PATCH", { pinned: true }));
  const age = `UPDATE traces SET uploaded_us = uploaded_us - 3 * 86400e6 WHERE id IN ('${ids[0]}', '${ids[1]}')`;
  server.storage.sql(age);
  const leaves = async (limits, kept) => {
    await server.json("retention", withJson("PUT", limits));
    await until("the deletion", async () => (await server.ids()).length <= kept.length);
    assert.deepEqual((await server.ids()).reverse(), kept);
  };
  await leaves({ max_age_days: 2 }, [ids[0], ...ids.slice(2)]);
  const [{ size_bytes }] = await server.json("projects");
  await leaves({ max_bytes: size_bytes - 1 }, [ids[0], ...ids.slice(3)]);
  await leaves({ max_bytes: 1 }, [ids[0]]);
  await server.json("retention", withJson("PUT", { max_age_days: 0 }), 400);
});
