// The viewer on a million distinct stacks, beside a thousand. Chromium draws without a GPU.

import { openPage } from "../e2e/support/browser.js";
import { build } from "../e2e/support/programs.js";
import { serve } from "../e2e/support/server.js";
import { withCleanUp } from "./clean-up.js";
import { printHead, printRow } from "./table.js";
import { median } from "./timing.js";

/** Milliseconds from the start of the navigation until the flame graph is drawn. */
async function firstPicture(page, link) {
  await page.goto(link, { waitUntil: "commit" });
  const isDrawn = () => globalThis.document.querySelector("#top li") && performance.now();
  return (await page.waitForFunction(isDrawn)).jsonValue();
}

/** Milliseconds from the start of the navigation until the timeline's data has come. */
async function timelineArrival(page) {
  const arrival = () =>
    performance.getEntriesByType("resource").find(({ name }) => name.includes("/timeline?"))?.responseEnd;
  return (await page.waitForFunction(arrival)).jsonValue();
}

/** Milliseconds for a click on a frame at this depth, with its drawing. */
function zoom(depth) {
  const canvas = globalThis.document.querySelector("#flame-canvas");
  const [{ left, top, width }, start] = [canvas.getBoundingClientRect(), performance.now()];
  canvas.dispatchEvent(
    new globalThis.MouseEvent("click", { clientX: left + width / 8, clientY: top + depth * 20 + 10 }),
  );
  canvas.getContext("2d").getImageData(0, 0, 1, 1);
  return performance.now() - start;
}

await withCleanUp(async (context) => {
  const [server, program] = [await serve(context), build("workloads/scale.c")];
  const page = await openPage(context, server.url);
  printHead(0, "Distinct stacks", "First picture, first visit", "Its timeline", "Later visits", "Zoom");
  for (const depth of [5, 10]) {
    const { id, link } = server.record([program, "stacks", depth]);
    await server.settled(id);
    const [first, timeline] = [await firstPicture(page, link), await timelineArrival(page)];
    const [visits, zooms] = [[], []];
    for (let round = 0; round < 5; round++) visits.push(await firstPicture(page, link));
    for (const row of [3, 4, 5, 0, 3, 4, 0]) {
      const before = page.url();
      zooms.push(await page.evaluate(zoom, row));
      await page.waitForURL((url) => url.href !== before);
      // As a user would, so that the server is done with the selected function.
      await page.waitForTimeout(1000);
    }
    printRow(
      (4 ** depth).toLocaleString("en"),
      ...[first, timeline, median(visits), median(zooms)].map((time) => `${time.toFixed(0)} ms`),
    );
  }
});
