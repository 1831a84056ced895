// History, filters and search: how a user gets from one view to the next, and back.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  ROW_HEIGHT,
  dragAcross,
  drawnFrames,
  hasRows,
  isInSight,
  openPage,
  parameter,
  shows,
} from "./support/browser.js";
import { build, memtrace, needsAbility, output, until } from "./support/programs.js";
import { serve, withJson } from "./support/server.js";

const requests = build("requests.c");

test("Back undoes one step, and an unbroken run of one gesture is one step", async (context) => {
  const trace = (await serve(context)).record([requests, "requests", 30]);
  const page = await openPage(context, `${trace.link}?view=functions&metric=allocations`);
  const select = (name) => page.locator("#table-rows .row", { hasText: name }).click();
  const steps = [
    () => select("handle_request"),
    () => dragAcross(page.locator("#timeline"), 0.3, 0.8),
    () => page.locator("#search").pressSequentially("mai"),
    () => select("main"),
    () => page.locator("#search").fill("main"),
  ];
  const urls = [];
  for (const step of steps) {
    urls.push(page.url());
    await step();
    await until("the step", () => page.url() !== urls.at(-1));
  }
  for (const url of urls.toReversed()) {
    await page.goBack();
    assert.equal(page.url(), url);
  }
});

test("label chips add up and keep the other filters, and only ticks in sight count", async (context) => {
  const server = await serve(context);
  for (const labels of ["env=canary&label=os=a", "env=canary&label=os=b", "env=prod&label=os=b"]) {
    await server.settled(await server.upload("main 1\n", `?project=shop&label=${labels}`));
  }
  await server.upload("main 1\n", "?label=env=canary");
  const page = await openPage(context, `${server.url}/?project=shop&metric=samples`);
  await hasRows(page, 3);
  for (const checkbox of await page.locator("#rows input").all()) await checkbox.check();
  await shows(page.locator("#compare"), "Tick two to compare");
  await page.getByRole("link", { name: "env canary" }).first().click();
  await hasRows(page, 2);
  await shows(page.locator("#compare"), /^Compare$/);
  await page.getByRole("link", { name: "os b" }).click();
  await hasRows(page, 1);
  await shows(page.locator("#compare"), "Tick two to compare");
  assert.equal(
    decodeURIComponent(new URL(page.url()).search),
    "?project=shop&label=env=canary&label=os=b&metric=samples",
  );
  await page.getByRole("button", { name: "× env=canary" }).click();
  await shows(page.locator("#rows"), "env prod");
});

test("a jump in the trend leads to its comparison, in that figure and in commit order", async (context) => {
  const server = await serve(context);
  const record = async (commit, count) => {
    const { id } = server.record([requests, "count"], [`--label=commit=${commit}`], { env: { COUNT: String(count) } });
    return (await server.settled(id)).id;
  };
  await record("release-2.1.0", 100);
  const page = await openPage(context, `${server.url}/?metric=allocations`);
  await hasRows(page, 1);
  const after = await record("release-2.10.0", 4900);
  // The earlier commit is measured again last.
  await record("release-2.1.0", 100);
  await hasRows(page, 3);
  await shows(page.locator("#rows"), /commit release-2\.1\.0.*commit release-2\.10\.0/);

  const assertJump = async () => {
    await shows(page.locator("#verdict"), "100 → 4,900");
    await shows(page.locator("#culprits"), "scratch_space");
    assert.deepEqual([parameter(page, "metric"), parameter(page, "after")], ["allocations", after]);
    await page.goBack();
  };
  const chart = page.locator("#trend-chart");
  await shows(page.locator("#trend-note"), "median");
  await chart.click({ position: { x: (await chart.boundingBox()).width * 0.8, y: 40 } });
  await assertJump();
  await shows(page.locator("#trend-note"), "median");
  await page.locator("#trend-box").press("End");
  await page.keyboard.press("Enter");
  await assertJump();
  await shows(page.locator("#trend-note"), "median");
  for (const row of [0, 1]) await page.locator("#rows input").nth(row).check();
  await page.locator("#compare").click();
  await assertJump();

  for (let count = 0; count < 60; count++) await server.upload("main 1\n");
  await page.goto(`${server.url}/traces/${after}?metric=allocations`);
  await page.locator("#compare-button").click();
  await page.locator("#baseline-list a", { hasText: "Previous commit" }).click();
  await assertJump();
  await page.locator("#compare-button").click();
  await page.locator("#baseline-search").fill("release-2.1.0");
  await until("two traces", async () => (await page.locator("#baseline-list a").count()) === 2);
});

test("the trend offers the figures that the traces have", async (context) => {
  const server = await serve(context);
  for (const count of [1, 5]) await server.settled(await server.upload(`main ${count}\n`, `?label=commit=c${count}`));
  const page = await openPage(context, server.url);
  await shows(page.locator("#trend-note"), "The median of each commit.");
  assert.deepEqual(await page.locator("#metric option").allTextContents(), ["Samples"]);
});

test("a search does not deny the functions that the table has no room for", async (context) => {
  const server = await serve(context);
  const listed = Array.from({ length: 20_000 }, (_, index) => `main;busy_${index} 100\n`).join("");
  const { id } = await server.settled(
    await server.upload(`${listed}main;rare 7\nmain;rarely_large 500\nmain;tiny 3\n`),
  );
  const page = await openPage(context, `${server.url}/traces/${id}?search=tiny`);
  await shows(page.locator("#matches"), /^Unlisted functions: 3,/);
  await page.locator("#search").fill("rare");
  await shows(page.locator("#matches"), /^At least 1 function: 507,/);
  await page.locator("#search").fill("nothing like it");
  await shows(page.locator("#matches"), "No match among the listed functions");
});

test("a function is found as the screen spells it, by search as by --focus, and is brought into sight", async (context) => {
  const server = await serve(context);
  const put = "store::Cache<int, std::string>::put(int)";
  const others = Array.from({ length: 80 }, (_, index) => `main;busy_${index} ${1000 - index}\n`).join("");
  const { id } = await server.settled(await server.upload(`${others}main;serve;route;${put} 7\nmain;Überweisung 3\n`));
  const link = `${server.url}/traces/${id}`;
  const page = await openPage(context, `${link}?view=top-down`);
  const putRow = page.locator("#table-rows .row", { hasText: "::put" });
  for (const spelling of ["Cache::put", "Cache<…>::put", "Cache<...>::put ", put]) {
    await page.locator("#search").fill("nothing like it");
    await shows(page.locator("#matches"), "No match");
    await page.locator("#search").fill(spelling);
    await shows(page.locator("#matches"), /^1 function: 7,/);
    await isInSight(putRow);
    assert.match(output([memtrace, "export", link, "--format=folded", "--focus", spelling]), /^[^\n]*::put.* 7\n$/);
  }
  await page.locator("#search").fill("überweisung");
  await shows(page.locator("#matches"), /^1 function: 3,/);

  for (const view of ["top-down", "bottom-up", "functions"]) {
    await page.goto(`${link}?${new URLSearchParams({ view, function: put })}`);
    await isInSight(putRow);
  }
});

test("the list finds labels and notes as the screen spells them", async (context) => {
  const server = await serve(context);
  await server.upload("main 1\n", "?label=env=prod");
  const id = await server.upload("main 2\n", "?label=env=canary");
  await server.json(`traces/${id}`, withJson("PATCH", { note: "Überweisung hängt" }));
  const page = await openPage(context, server.url);
  for (const search of ["env=canary", "env canary", "canary ", "überweisung"]) {
    await page.locator("#search").fill("");
    await hasRows(page, 2);
    await page.locator("#search").fill(search);
    await hasRows(page, 1);
    await shows(page.locator("#rows"), "env canary");
  }
});

test(
  "in the call chart a click selects, a right click does not zoom, and Focus narrows",
  needsAbility("stepping"),
  async (context) => {
    const trace = (await serve(context)).record([build("flow.c")], ["--flow", "step", "--flow-function", "work"]);
    const page = await openPage(context, trace.link);
    const chart = page.locator("#calls-canvas");
    const [work] = await drawnFrames(chart, "own", 1);
    const position = { x: work.start + work.length / 2, y: 1.5 * ROW_HEIGHT };
    await chart.click({ position, button: "right" });
    await chart.click({ position });
    await shows(page.locator("#function-name"), "work");
    assert.equal(new URL(page.url()).search, "?function=work");

    await page.goto(`${trace.link}?function=leaf`);
    await page.locator("#focus").click();
    // The calls of leaf take the place of their caller, in the first row.
    const outermostCall = async () => {
      for (const y of [0, position.y]) await chart.hover({ position: { x: work.length / 4, y } });
      return page.locator("#tooltip").textContent();
    };
    await until("only the calls of leaf", async () => (await outermostCall()).startsWith("leaf"), 15);
  },
);
