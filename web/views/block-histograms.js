// The histograms of the sizes and lifetimes of the selected function's blocks.

import { byId, element, span } from "../lib/dom.js";
import { formatRounded } from "../lib/format.js";
import { shareBar } from "./stack-items.js";

/** @import { BlockCounts } from "../openapi.js" */

/**
 * @param {string} title
 * @param {{ label: string, blocks: number }[]} bars
 * @returns {HTMLElement[]} nothing if all bars are empty
 */
function histogram(title, bars) {
  const total = bars.reduce((sum, { blocks }) => sum + blocks, 0);
  if (total === 0) return [];
  const cells = bars
    .filter(({ blocks }) => blocks > 0)
    .flatMap(({ label, blocks }) => [
      span("muted", label),
      shareBar("own", blocks, total),
      span("number", formatRounded("count", blocks)),
    ]);
  return [element("h3", {}, title, span("muted", "blocks")), element("div", { className: "histogram" }, ...cells)];
}

/**
 * @param {number} bytes a power of two
 * @returns {string}
 */
function sizeLabel(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(bytes) / 10));
  return `≤ ${bytes / 1024 ** power} ${units[power]}`;
}

/**
 * @param {number} nanoseconds a power of ten
 * @returns {string}
 */
function lifetimeLabel(nanoseconds) {
  return `≤ ${formatRounded("nanoseconds", nanoseconds).replace(/\.0+/, "")}`;
}

/** @param {BlockCounts} counts */
export function showBlockHistograms({ sizes, lifetimes, survivors }) {
  const sizeBars = (sizes ?? []).map(({ up_to, blocks }) => ({ label: sizeLabel(up_to), blocks }));
  const lifetimeBars = (lifetimes ?? []).map(({ up_to, blocks }) => ({ label: lifetimeLabel(up_to), blocks }));
  lifetimeBars.push({ label: "still live", blocks: survivors ?? 0 });
  const box = byId("blocks");
  box.replaceChildren(...histogram("Sizes", sizeBars), ...histogram("Lifetimes", lifetimeBars));
  if (!lifetimes) {
    const missing = sizes ? "lifetimes" : "sizes or lifetimes";
    box.append(element("p", { className: "muted" }, `This trace does not have ${missing}.`));
  }
}
