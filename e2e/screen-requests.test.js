// What a page does when the server is away, or refuses.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { hasRows, openPage, shows } from "./support/browser.js";
import { output } from "./support/programs.js";
import { serve } from "./support/server.js";

test("pages wait out a restart, go on polling, and take their notice away", async (context) => {
  const server = await serve(context);
  const { id } = await server.settled(await server.upload("main;parse 1\nmain;render 2\n"));
  const options = { failures: ["net::ERR_"] };
  const list = await openPage(context, server.url, options);
  const trace = await openPage(context, `${server.url}/traces/${id}?function=parse`, options);
  await hasRows(list, 1);
  await shows(trace.locator("#function-cost"), "33%");

  await server.kill();
  await trace.locator("#focus").click();
  for (const page of [list, trace]) await shows(page.locator("#connection"), "The server does not answer.");
  // A change is not repeated unasked, and what was typed stays.
  await trace.locator("#notes-button").click();
  await trace.locator("#note").fill("typed meanwhile");
  await trace.locator("#notes-save").click();
  await shows(trace.locator("#notes output"), "does not answer");

  const restarted = await serve(context, { data: server.data, listen: new URL(server.url).host });
  await shows(trace.locator("#function-cost"), "100%");
  await restarted.upload("main;later 1\n");
  await hasRows(list, 2);
  for (const page of [list, trace]) await page.locator("#connection").waitFor({ state: "hidden" });
  await trace.locator("#notes-save").click();
  await shows(trace.locator("#note-line"), "typed meanwhile");
});

test("a refused export and a mistyped address leave a page, not JSON", async (context) => {
  const server = await serve(context);
  const { id } = await server.settled(await server.upload("main;parse 1\n"));
  const link = `${server.url}/traces/${id}`;
  const page = await openPage(context, `${link}/?view=functions`, { failures: [400, 404] });
  await shows(page.locator("#table-rows"), "parse");
  assert.equal(page.url(), `${link}?view=functions`);

  await page.goto(`${link}?metric=cpu_ns`);
  await page.locator("#export-button").click();
  await page.locator("#exports a", { hasText: "Folded" }).click();
  await shows(page.locator("#exports-outcome"), 'no metric "cpu_ns"');
  assert.equal(page.url(), `${link}?metric=cpu_ns`);

  for (const address of [`${server.url}/trace/${id}`, `${server.url}/api/v1/traces/${id}/export?format=<b>x`]) {
    await page.goto(address);
    await shows(page.locator("h2"), "This address cannot be shown");
    assert.equal(await page.locator("b").count(), 0);
  }
  await page.getByRole("link", { name: "Show all traces" }).click();
  await hasRows(page, 1);
});

test("the first picture of a large trace does not need its index to be loaded", async (context) => {
  const server = await serve(context);
  const lines = Array.from({ length: 50_000 }, (_, number) => `main;outer${number % 251};inner${number % 250} 1\n`);
  const { id } = await server.settled(await server.upload(`${lines.join("")}main;heavy 9000\n`));
  const folder = join(server.data, "blobs/indexes");
  output(["sqlite3", join(folder, readdirSync(folder)[0]), "DELETE FROM packed"]);
  assert.equal((await server.fetch(`traces/${id}/functions`)).ok, false);

  const page = await openPage(context, `${server.url}/traces/${id}`);
  await shows(page.locator("#top li .name").first(), "heavy");
});
