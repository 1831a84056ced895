// The timeline's legend and tooltip.

import { element, span } from "./dom.js";
import { rounded } from "./format.js";
import { update } from "./state.js";
import { shorten } from "./viewer.js";

/**
 * @typedef {import("./viewer.js").TimelineChart} Chart
 * @typedef {{ heap: number | null, heap_before: number | null, mapped: number | null, bands: [string, number | null][],
 *   rss: { anonymous: number, file: number, recorder: number, unsplit: number } | null,
 *   parts: Record<string, number> | null, rate: number | null, rate_name: string }} Reading
 */

export const BANDS = "6";

/** @type {Record<string, string>} */
const LABELS = {
  heap: "Heap",
  rss: "RSS",
  mapped: "Mapped",
  allocations: "Allocation rate",
  samples: "Sample rate",
  calls: "Call rate",
  running: "Running",
  blocked: "Blocked",
};
/** From the top of the chart down. */
const PARTS = Object.entries({
  recorder: "Recorder",
  allocator: "Held by the allocator",
  heap: "Live heap",
  mappings: "Direct mappings",
  remainder: "Stacks, data, unexplained",
  files: "Files",
});

/**
 * @param {HTMLElement} key
 * @param {string} color
 * @returns {HTMLElement}
 */
function colored(key, color) {
  key.style.setProperty("--color", `var(--${color})`);
  return key;
}

/**
 * @param {Chart} chart
 * @param {number} timeNs
 * @returns {Reading}
 */
export function readingAt(chart, timeNs) {
  return JSON.parse(chart.readingAt(timeNs));
}

/**
 * @param {Chart} chart
 * @param {string[]} series
 * @returns {HTMLElement[]}
 */
export function legend(chart, series) {
  /** @type {(name: string) => HTMLElement} */
  const key = (name) => span(`key ${name}`, LABELS[name] ?? name);
  if (chart.showsParts) {
    const others = series.filter((name) => !["heap", "rss", "mapped"].includes(name));
    return [
      ...PARTS.map(([name, label]) => colored(span("key", label), `part-${name}`)),
      span("spacer"),
      ...others.map(key),
    ];
  }
  const bands = readingAt(chart, 0).bands.map(([name], index) => {
    const properties = { className: "key", title: name, onclick: () => update({ function: name }) };
    return colored(element("button", properties, shorten(name)), `band${index}`);
  });
  return [...bands, span("spacer"), ...series.map(key)];
}

/**
 * @param {Chart} chart
 * @param {number} timeNs
 * @param {boolean} isTime whether the clock counts time
 * @returns {[string, string][]}
 */
export function tooltipLines(chart, timeNs, isTime) {
  const { heap, mapped, bands, rss, parts, rate, rate_name } = readingAt(chart, timeNs);
  /** @typedef {[string, number | null]} Size */
  /** @type {Size[]} */
  const sizes = chart.showsParts
    ? [
        ...PARTS.map(([name, label]) => /** @type {Size} */ ([label, parts?.[name] ?? null])),
        ["RSS, with the recorder", parts && Object.values(parts).reduce((sum, part) => sum + part)],
      ]
    : [
        ["RSS", rss && rss.anonymous + rss.file + rss.unsplit],
        ["Mapped directly", mapped],
        ["Heap", heap],
        ...bands.toReversed().map(([name, live]) => /** @type {Size} */ ([`· ${shorten(name)}`, live || null])),
      ];
  /** @type {[string, string][]} */
  const lines = sizes.filter(([, value]) => value !== null).map(([label, value]) => [label, rounded("bytes", value)]);
  if (rate === null) return lines;
  return [
    ...lines,
    [LABELS[rate_name] ?? "", isTime ? `${rounded("count", rate)} /s` : `${rounded("count", rate / 1000)} per million`],
  ];
}
