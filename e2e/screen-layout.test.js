// Every control has room, whatever the names, and the work gets the room that the user gives it.

import assert from "node:assert/strict";
import { test } from "node:test";

import { assertPixelsNear, hasRows, isInSight, openPage, parameter, shows } from "./support/browser.js";
import { clippedAtAnyWidth } from "./support/clipping.js";
import { build, needsAbility, output, scratch, source, until } from "./support/programs.js";
import { createToken, serve, withJson } from "./support/server.js";

const requests = build("requests.c");
const heightOf = async (locator) => (await locator.boundingBox()).height;

test("no screen clips a control at 1024, 1280 or 1920 px, with long names", async (context) => {
  const data = scratch("data");
  const long = (word) => `${word}-of-the-payments-platform-team-in-europe-west`;
  const [project, program] = [long("project"), scratch(long("service"))];
  const token = createToken(data, "--role=admin", long("admin"));
  createToken(data, "--role=read", `--project=${project}`, long("reader"));
  const server = await serve(context, { data, token });
  const longFunction = `${"handle_a_request_".repeat(8)}now`;
  output(["objcopy", "--strip-debug", `--redefine-sym=handle_request=${longFunction}`, requests, program]);
  const labels = ["branch", "env", "region"].map((key) => `--label=${key}=${long(key)}`);
  const record = async (commit, words, status = 0) => {
    const flags = ["--project", project, `--label=commit=${long(commit)}`, ...labels];
    const { id } = server.record([program, ...words, long("argument")], flags, {
      env: { MEMTRACE_TOKEN: token },
      status,
    });
    await server.settled(id);
    await server.json(`traces/${id}`, withJson("PATCH", { note: long("note").repeat(9), pinned: true }));
    return id;
  };
  const [before, after] = [await record("one", ["requests", 5]), await record("two", ["requests", 120])];
  const [threaded, aborted] = [await record("three", ["stall"]), await record("four", ["count"], null)];

  const page = await openPage(context, `${server.url}/signin`, { failures: [401, 404] });
  const faults = [];
  const check = async (screen) => faults.push(...(await clippedAtAnyWidth(page)).map((fault) => `${screen}, ${fault}`));
  const visit = async (path, selector) => {
    await page.goto(`${server.url}/${path}`);
    await page.locator(selector).first().waitFor();
    await check(path.slice(0, 60));
  };
  await visit("signin", "#token");
  await page.locator("#token").fill(token);
  await page.keyboard.press("Enter");
  await hasRows(page, 4);
  await page.locator("#rows input").first().check();
  await check("the list");
  assert.ok((await heightOf(page.locator("#rows tr").first())) < 45, "a row is one line high");
  const filters = ["branch", "env", "region"].map((key) => `label=${key}=${long(key)}`).join("&");
  await visit(`?project=${project}&${filters}&function=${longFunction}`, "#trend-chart");
  await visit("symbols", "#rows .advice");
  await visit("settings", "#rows button");
  await visit(`compare?before=${before}&after=${after}&focus=${longFunction}`, "#table-rows .row");
  await visit(`traces/${"0".repeat(32)}`, ".next-steps");
  await visit(`traces/${aborted}`, "#view-message p + p");
  await visit(`traces/${threaded}?chart=rss&view=callers`, "#callers-title");
  const selection = `from=10ms&to=600ms&window=1000-700000000&focus=${longFunction}&function=${longFunction}`;
  await visit(`traces/${after}?${selection}&view=top-down&search=handle&metric=leaked_bytes`, "#function-cost span");
  for (const menu of ["details", "notes", "compare", "export", "actions", "range"]) {
    await page.locator(`#${menu}-button`).click();
    if (menu === "compare") await page.locator("#baseline-list a").first().waitFor();
    await check(`the menu ${menu}`);
    await page.keyboard.press("Escape");
  }
  assert.deepEqual(faults, []);

  // The check itself finds a button that has no room.
  await page.locator("#copy").evaluate(({ style }) => (style.marginLeft = "2000px"));
  assert.match((await clippedAtAnyWidth(page)).join(), /copy is off the screen/);
});

test("Compare and the outcome of an upload stay in sight in a long list", async (context) => {
  const server = await serve(context);
  for (let count = 0; count < 30; count++) await server.upload(`main ${count + 1}\n`);
  const page = await openPage(context, server.url, { failures: [422] });
  await hasRows(page, 30);
  for (const row of [28, 29]) await page.locator("#rows input").nth(row).check();
  await page.locator("#file").setInputFiles({ name: "cat.png", mimeType: "image/png", buffer: Buffer.from("\x89PNG") });
  await shows(page.locator("#upload-outcome"), "cat.png: ");
  assert.ok((await page.evaluate(() => scrollY)) > 200);
  for (const id of ["#compare", "#upload-outcome"]) await isInSight(page.locator(id));
});

async function dragHandle(page, size, { x = 0, y = 0 }) {
  const box = await page.locator(`.handle[data-size=${size}]`).boundingBox();
  const centre = { x: box.x + box.width / 2, y: box.y + box.height / 2 };
  await page.mouse.move(centre.x, centre.y);
  await page.mouse.down();
  await page.mouse.move(centre.x + x, centre.y + y, { steps: 3 });
  await page.mouse.up();
}

test("panels can be resized, and the source view leads to the costliest line", async (context) => {
  const trace = (await serve(context)).record([requests, "lines"], ["--sources", source("")]);
  const page = await openPage(context, `${trace.link}?function=many_lines`, { height: 600 });
  const lineWith = (text) => page.locator(".listing > div", { hasText: text });
  const [large, small] = [lineWith("LARGE_BLOCK"), lineWith("13000")];
  await isInSight(large.locator("span").first());
  assert.ok(await page.locator("#side-panel").evaluate(({ scrollTop }) => scrollTop > 0));
  const cellOf = (line) => line.locator("span").last();
  assert.equal(await heightOf(cellOf(small)), await heightOf(cellOf(large)));
  const shade = (line) => cellOf(line).evaluate((cell) => getComputedStyle(cell).backgroundColor);
  assert.notEqual(await shade(small), await shade(large));

  const sizes = async () => [
    await heightOf(page.locator("#timeline")),
    (await page.locator("#side-panel").boundingBox()).width,
  ];
  const [height, width] = await sizes();
  await dragHandle(page, "timeline-height", { y: 80 });
  await dragHandle(page, "side-width", { x: -200 });
  await page.reload();
  await large.waitFor();
  const resized = await sizes();
  assertPixelsNear(resized[0], height + 80, "the timeline's height");
  assertPixelsNear(resized[1], width + 200, "the side panel's width");
  await page.locator("#timeline-handle").press("ArrowUp");
  await until("a lower timeline", async () => (await sizes())[0] < resized[0]);
});

test("a stall brings up its thread and the one that ran meanwhile", needsAbility("wait stacks"), async (context) => {
  const trace = (await serve(context)).record([requests, "stall"], ["--cpu", "--waits"]);
  const page = await openPage(context, trace.link);
  await page.locator(".finding", { hasText: /Stall.*thread stalled/ }).click();
  await until("the stall's range", () => parameter(page, "from"));
  const nameOfLane = async (index) => {
    await page.locator("#lanes").hover({ position: { x: 600 + index, y: 8 + 17 * index } });
    return (await page.locator("#tooltip").textContent()).split(" ")[0];
  };
  await until("both lanes", async () => [await nameOfLane(0), await nameOfLane(1)].join() === "stalled,compactor", 15);
  assert.equal(await page.locator("#lanes-box").evaluate(({ scrollTop }) => scrollTop), 0);

  const height = await heightOf(page.locator("#lanes-box"));
  await dragHandle(page, "lanes-height", { y: 40 });
  assertPixelsNear(await heightOf(page.locator("#lanes-box")), height + 40, "the lanes' height");
});
