// The sizes and lifetimes of the selected function's blocks.

import { byId, element, span } from "./dom.js";
import { rounded } from "./format.js";
import { shareBar } from "./items.js";

/** @typedef {{ up_to: number, blocks: number }} Bucket */

/**
 * @param {string} title
 * @param {[label: string, blocks: number][]} rows
 * @returns {HTMLElement[]}
 */
function histogram(title, rows) {
  const weight = rows.reduce((sum, [, blocks]) => sum + blocks, 0);
  const cells = rows
    .filter(([, blocks]) => blocks > 0)
    .flatMap(([label, blocks]) => [
      span("muted", label),
      shareBar({ origin: "own" }, blocks, { weight }),
      span("number", rounded("count", blocks)),
    ]);
  return weight
    ? [element("h3", {}, title, span("muted", "blocks")), element("div", { className: "histogram" }, ...cells)]
    : [];
}

/**
 * @param {number} bytes a power of two
 * @returns {string}
 */
function binary(bytes) {
  const step = Math.min(4, Math.floor(Math.log2(bytes) / 10));
  return `${bytes / 1024 ** step} ${["B", "KiB", "MiB", "GiB", "TiB"][step]}`;
}

/** @param {{ sizes: Bucket[] | null, lifetimes: Bucket[] | null, survivors: number | null }} counts */
export function showBlocks({ sizes, lifetimes, survivors }) {
  /** @type {(buckets: Bucket[] | null, text: (limit: number) => string) => [string, number][]} */
  const rows = (buckets, text) => (buckets ?? []).map(({ up_to, blocks }) => [`≤ ${text(up_to)}`, blocks]);
  const times = rows(lifetimes, (limit) => rounded("nanoseconds", limit).replace(/\.0+/, ""));
  const unknown = sizes ? "This trace does not have lifetimes." : "This trace does not have sizes or lifetimes.";
  byId("blocks").replaceChildren(
    ...histogram("Sizes", rows(sizes, binary)),
    ...histogram("Lifetimes", [...times, ["still live", survivors ?? 0]]),
    ...(lifetimes ? [] : [element("p", { className: "muted" }, unknown)]),
  );
}
