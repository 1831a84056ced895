// Symbol files that reach the server apart from a trace, and leave it by debuginfod.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import { test } from "node:test";

import { build, memtrace, output, record, run, scratch, until } from "./support/programs.js";
import { listen } from "./support/relay.js";
import { createToken, post, serve } from "./support/server.js";

const ID = "ab0123456789abcdef";
const full = build("workloads/churn.c", `-Wl,--build-id=0x${ID}`);
const [stripped, debug] = [scratch("churn"), scratch("churn.debug")];
output(["objcopy", "--strip-all", full, stripped]);
output(["objcopy", "--only-keep-debug", full, debug]);
const trace = readFileSync(record([stripped, 1000]).path);

const send = (server, ...words) => run([memtrace, "symbols", "upload", "--server", server.url, ...words]);
async function topFunction(server, id) {
  await server.settled(id);
  return (await server.json(`traces/${id}/functions?metric=allocations&fold=true`)).functions[0].function;
}

test("the better file wins, whichever comes first, and old traces gain names", async (context) => {
  const server = await serve(context);
  const { id } = server.record([stripped, 1000]);
  assert.match(await topFunction(server, id), /^churn\+0x/);
  assert.match(send(server, dirname(full)).stderr, /sent \d+ file/);
  assert.equal(await topFunction(server, id), "site_kept");

  assert.match(send(server, stripped).stderr, /has all of that already/);
  await server.json(`symbols/${ID}/executable`, post(readFileSync(stripped)));
  assert.equal(await topFunction(server, await server.upload(trace)), "site_kept");
  assert.equal((await server.json("symbols")).find((module) => module.id === ID).symbols, "lines");
});

test("a debug file may precede the recording, and a forged id harms its own project alone", async (context) => {
  const server = await serve(context);
  send(server, "--project=shop", debug);
  send(server, "--project=evil", build("workloads/churn.c", `-Wl,--build-id=0x${ID}`, "-Dsite_kept=site_evil"));
  assert.equal(await topFunction(server, server.record([stripped, 1000], ["--project=shop"]).id), "site_kept");
  assert.equal(await topFunction(server, await server.upload(trace, "?project=evil")), "site_evil");
  assert.equal((await fetch(`${server.url}/buildid/${ID}/debuginfo`)).status, 404, "it is not known which is meant");
  assert.match(send(server, "/etc/passwd").stderr, /not an ELF file/);
});

test("debuginfod-find gets a project's files, with a token", async (context) => {
  const server = await serve(context);
  send(server, "--project=shop", stripped, debug);
  const find = (kind, token) => {
    const env = { DEBUGINFOD_URLS: server.url, DEBUGINFOD_CACHE_PATH: scratch("cache"), no_proxy: "*" };
    if (token)
      output(["tee", (env.DEBUGINFOD_HEADERS_FILE = scratch("headers"))], {
        input: `Authorization: Bearer ${token}\n`,
      });
    return run(["debuginfod-find", kind, ID], { env });
  };
  assert.ok(readFileSync(find("executable").stdout.trim()).equals(readFileSync(stripped)));
  const [own, other] = ["shop", "other"].map((name) => createToken(server.data, "--role=read", "--project", name));
  assert.ok(readFileSync(find("debuginfo", own).stdout.trim()).equals(readFileSync(debug)));
  assert.deepEqual([find("debuginfo").status, find("debuginfo", other).status], [1, 1]);
});

test("a trace opens while a debuginfod server is silent, and gains names from the next", async (context) => {
  const [upstream, waiting] = [await serve(context), []];
  send(upstream, full);
  let isSilent = true;
  const silent = await listen(context, (socket) => (isSilent ? waiting.push(socket) : socket.destroy()));
  const server = await serve(context, { flags: ["--debuginfod", `${silent},${upstream.url}`] });
  const id = await server.upload(trace);
  await until("the question", () => waiting.length);
  assert.match(await topFunction(server, id), /^churn\+0x/);
  isSilent = false;
  waiting.forEach((socket) => socket.destroy());
  await until("the names", async () => (await topFunction(server, id)) === "site_kept");
});

test("a silent debuginfod server is given up at the deadline", async (context) => {
  const [upstream, silent] = [await serve(context), await listen(context, () => {})];
  send(upstream, full);
  const flags = ["--debuginfod", `${silent},${upstream.url}`, "--debuginfod-time", "1s"];
  const server = await serve(context, { flags });
  const id = await server.upload(trace);
  await until("the names", async () => (await topFunction(server, id)) === "site_kept");
});
