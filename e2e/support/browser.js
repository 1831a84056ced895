import assert from "node:assert/strict";

import { chromium } from "playwright-core";

import { output } from "./programs.js";

/** A page of the system's Chromium (or `$CHROMIUM`). The test fails if the page throws or breaks its policy. */
export async function openPage(context, url) {
  const executablePath = output(["sh", "-c", 'command -v "${CHROMIUM:-chromium}"']).trim();
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
  const browser = await chromium.launch({ executablePath, args });
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => /Content Security Policy/.test(message.text()) && errors.push(message.text()));
  context.after(async () => {
    await browser.close();
    assert.deepEqual(errors, []);
  });
  await page.goto(url);
  return page;
}

export const shows = (locator, pattern) => locator.filter({ hasText: pattern }).waitFor();

/** The number of distinct colours on a canvas. */
export function colorCount(page, selector) {
  return page.locator(selector).evaluate((canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return new Set(new Uint32Array(data.buffer)).size;
  });
}
