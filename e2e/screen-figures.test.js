// A screen's figures come from the data, and what was not measured is never shown as zero.

import assert from "node:assert/strict";
import { test } from "node:test";

import { attach, service } from "./support/attaching.js";
import { ROW_HEIGHT, drawnFrames, openPage, parameter, shows } from "./support/browser.js";
import { build, memtrace, needsAbility, output, scratch, until } from "./support/programs.js";
import { serve } from "./support/server.js";

const requests = build("requests.c");
const upload = (server, path) => output([memtrace, "upload", path, "--server", server.url]).trim();

test("a range's change of the heap is its net growth at any width, and a range can be typed", async (context) => {
  const server = await serve(context);
  const trace = server.record([requests, "requests", 100]);
  await server.settled(trace.id);
  // Both ends lie just after a request has given its 4 MB back, which a step of the chart cannot show.
  const { heap, start_ns, step_ns } = await server.json(`traces/${trace.id}/timeline?steps=2000`);
  const ends = heap.flatMap(({ last }, step) =>
    last < 1e6 && heap[step - 1]?.last > 4e6 ? [`${Math.round(start_ns + (step + 1) * step_ns)}ns`] : [],
  );
  const [from, to] = [ends[10], ends.at(-10)];
  const growth = trace.folded("growth_bytes", "--from", from, "--to", to).under("main");
  assert.ok(growth > 0 && growth < 100_000, String(growth));
  for (const width of [1280, 1920]) {
    const page = await openPage(context, trace.link, { width, failures: [400] });
    await page.locator("#range-button").click();
    await page.locator("#range-from").fill("soon");
    await page.keyboard.press("Enter");
    await shows(page.locator("#range-form output"), "soon");
    await page.locator("#range-from").fill(` ${from} `);
    await page.locator("#range-to").fill(to);
    await page.keyboard.press("Enter");
    await shows(page.locator("#heap-change"), `(+${(growth / 1000).toFixed(1)} kB)`);
    assert.deepEqual([parameter(page, "from"), parameter(page, "to")], [from, to]);
  }
});

async function assertRssPartsAreMissing(context, link, cause) {
  const page = await openPage(context, `${link}?chart=rss`);
  await shows(page.locator("#chart-note"), cause);
  assert.doesNotMatch(await page.locator("#legend").textContent(), /allocator|mappings/);
  const { width } = await page.locator("#timeline").boundingBox();
  await page.locator("#timeline").hover({ position: { x: 0.8 * width, y: 50 } });
  await shows(page.locator("#tooltip"), /Held by the allocatornot measured.*Direct mappingsnot measured/);
}

test("the RSS tab says what heaptrack has not measured", async (context) => {
  const base = scratch("heaptrack");
  output(["heaptrack", "-o", base, requests, "requests", 30]);
  await assertRssPartsAreMissing(context, upload(await serve(context), `${base}.zst`), /not measured: \w/);
});

test("the RSS tab says what cannot be measured after attaching", needsAbility("attach"), async (context) => {
  const program = await service(context, [build("service.c")]);
  const trace = await attach(context, program.pid);
  await program.ask("allocate");
  await new Promise((wake) => setTimeout(wake, 300));
  await trace.stop();
  await assertRssPartsAreMissing(context, upload(await serve(context), trace.path), /after attaching/);
});

test("a call's instructions are those of its own thread", needsAbility("stepping"), async (context) => {
  const server = await serve(context);
  const trace = server.record([build("flow.c"), "threads"], ["--flow", "step", "--flow-function", "work"]);
  await server.settled(trace.id);
  const { threads } = await server.json(`traces/${trace.id}/calls?steps=1200`);
  for (const { tid, instructions } of threads) {
    const ownTotal = trace.folded("instructions", "--thread", String(tid)).under("work");
    assert.equal(
      instructions[0].reduce((sum, count) => sum + count),
      ownTotal,
    );
  }
  const [{ rows, instructions }] = threads;
  const page = await openPage(context, trace.link);
  const chart = page.locator("#calls-canvas");
  const [{ start, length }] = await drawnFrames(chart, "own", 1);
  await chart.hover({ position: { x: start + length / 4, y: 1.5 * ROW_HEIGHT } });
  const [[callStart, callEnd]] = rows[0];
  assert.ok(callEnd - callStart > instructions[0][0], "other threads ran during the call");
  await shows(page.locator("#tooltip"), `Instructions${instructions[0][0].toLocaleString("en")}`);
});

test("a slow rate keeps its fraction", async (context) => {
  const { link } = (await serve(context)).record([requests, "requests", 1]);
  const page = await openPage(context, link);
  for (const [stepNs, text] of [
    [6e9, "0.5 /s"],
    [1.6e9, "1.9 /s"],
    [1e6, "3,000 /s"],
  ]) {
    await page.route("**/timeline?*", async (route) => {
      const timeline = await (await route.fetch()).json();
      const allocations = timeline.allocations.map(() => 3);
      await route.fulfill({ json: { ...timeline, step_ns: stepNs, allocations } });
    });
    await page.reload();
    await until(
      text,
      async () => {
        await page.locator("#timeline").hover();
        return (await page.locator("#tooltip").textContent()).includes(`Allocation rate${text}`);
      },
      30,
    );
  }
});

test("a run that aborted is marked in the list, and is no point of the trend", async (context) => {
  const server = await serve(context);
  const record = (commit, env, status = 0) =>
    server.settled(server.record([requests, "count"], [`--label=commit=${commit}`], { env, status }).id);
  await record("a", { COUNT: "1000" });
  await record("a", { COUNT: "9000" });
  await record("b", {}, null);
  const page = await openPage(context, `${server.url}/?metric=allocations`);
  await shows(page.locator("#rows tr .chip.bad"), "died of signal 6");
  await shows(page.locator("#trend-note"), "1 failed run left out");
  await page.locator("#trend-box").press("Home");
  await shows(page.locator("#tooltip"), "Median of 2 complete runs5,000");
  await page.keyboard.press("ArrowRight");
  await shows(page.locator("#tooltip"), /Median of 0 complete runs\D+Failed, and left out1 run/);
  const { traces, is_cut } = await server.json("trend?limit=2");
  assert.deepEqual([traces, is_cut], [2, true]);
});

test("an empty view names its cause, and its button removes that", async (context) => {
  const trace = (await serve(context)).record([requests, "stall"]);
  const page = await openPage(context, `${trace.link}?metric=leaked_bytes&thread=stalled&to=10s`);
  await shows(page.locator("#view-message"), "There are stacks without the thread filter.");
  await page.getByRole("button", { name: "Show all threads" }).click();
  await page.locator("#top li").first().waitFor();
  assert.deepEqual([parameter(page, "thread"), parameter(page, "to")], [null, "10s"]);

  await page.goto(`${trace.link}?metric=leaked_bytes&focus=scratch_space`);
  await shows(page.locator("#view-message"), "There are stacks without the focus.");
  await page.goto(`${trace.link}?metric=mapped_bytes`);
  await shows(page.locator("#view-message"), "No range or filter changes that.");
  await page.locator("#view-message button").click();
  await page.locator("#top li").first().waitFor();
});
