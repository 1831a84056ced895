// The legend and the tooltip of a timeline.

import { element, span } from "../lib/dom.js";
import { formatRate, formatRounded } from "../lib/format.js";
import { updateState } from "../lib/url-state.js";
import { shorten } from "../viewer.js";

/** @import { TooltipLine } from "../lib/tooltip.js" */
/** @import { RssParts } from "../openapi.js" */
/** @import { TimelineChart } from "../viewer.js" */

/**
 * @typedef {{ heap: number | null, bands: [name: string, bytes: number | null][],
 *   parts: RssParts | null, mapped: number | null, rss: number | null, pss: number | null,
 *   instances: number | null, rate: { name: string, perSecond: number } | null }} TimelineValues
 *   as in viewer-wasm/src/timeline/chart.rs
 * @typedef {{ label: string, bytes: number | null | undefined }} Size undefined if it was not measured, and null if the
 *   trace has no such series
 */

/** @type {Record<string, string>} */
const SERIES_LABELS = {
  heap: "Heap",
  rss: "RSS",
  pss: "PSS",
  mapped: "Mapped",
  allocations: "Allocation rate",
  samples: "Sample rate",
  calls: "Call rate",
  running: "Running",
  blocked: "Blocked",
};
const PSS_LABEL = "PSS, shared pages once";
/** These are not drawn while the parts of RSS are. */
const MEMORY_SERIES = ["heap", "rss", "mapped"];

/** @type {{ name: keyof RssParts, label: string }[]} From the top of the chart down. */
const RSS_PARTS = [
  { name: "recorder", label: "Recorder" },
  { name: "allocator", label: "Held by the allocator" },
  { name: "heap", label: "Live heap" },
  { name: "mappings", label: "Direct mappings" },
  { name: "remainder", label: "Stacks, data, unexplained" },
  { name: "files", label: "Files" },
];

/**
 * @param {HTMLElement} key
 * @param {string} color the name of a variable in styles/base.css
 * @returns {HTMLElement}
 */
function withColor(key, color) {
  key.style.setProperty("--color", `var(--${color})`);
  return key;
}

/**
 * @param {TimelineChart} chart
 * @param {number} timeNs
 * @returns {TimelineValues}
 */
function valuesAt(chart, timeNs) {
  return JSON.parse(chart.valuesAt(timeNs));
}

/**
 * @param {TimelineChart} chart
 * @param {string[]} seriesNames
 * @param {(name: string) => void} onBandClick
 * @returns {HTMLElement[]} the keys of the stacked layers at the left, and those of the other series at the right
 */
export function legendKeys(chart, seriesNames, onBandClick = (name) => updateState({ function: name })) {
  /** @type {(name: string) => HTMLElement} */
  const seriesKey = (name) => span(`key ${name}`, SERIES_LABELS[name] ?? name);
  if (chart.showsRssParts) {
    const measured = chart.measuredRssParts();
    const partKeys = RSS_PARTS.filter(({ name }) => measured.includes(name)).map(({ name, label }) =>
      withColor(span("key", label), `part-${name}`),
    );
    const otherSeries = seriesNames.filter((name) => !MEMORY_SERIES.includes(name));
    return [...partKeys, span("spacer"), ...otherSeries.map(seriesKey)];
  }
  const bandKeys = valuesAt(chart, 0).bands.map(([name], index) => {
    const properties = { className: "key", title: name, onclick: () => onBandClick(name) };
    return withColor(element("button", properties, shorten(name)), `band${index}`);
  });
  return [...bandKeys, span("spacer"), ...seriesNames.map(seriesKey)];
}

/**
 * @param {TimelineValues} values
 * @returns {Size[]}
 */
function rssSizes({ parts, pss }) {
  if (!parts) return [];
  const sizes = RSS_PARTS.map(({ name, label }) => ({ label, bytes: parts[name] ?? undefined }));
  const total = sizes.reduce((sum, { bytes }) => sum + (bytes ?? 0), 0);
  const totalLabel = parts.recorder === null ? "RSS" : "RSS, with the recorder";
  return [...sizes, { label: totalLabel, bytes: total }, { label: PSS_LABEL, bytes: pss }];
}

/**
 * @param {TimelineValues} values
 * @returns {Size[]} from the top of the chart down
 */
function heapSizes({ rss, pss, mapped, heap, bands }) {
  return [
    { label: "RSS", bytes: rss },
    { label: PSS_LABEL, bytes: pss },
    { label: "Mapped directly", bytes: mapped },
    { label: "Heap", bytes: heap },
    ...bands.toReversed().map(([name, bytes]) => ({ label: `· ${shorten(name)}`, bytes: bytes || null })),
  ];
}

/**
 * @param {TimelineChart} chart
 * @param {number} timeNs
 * @param {boolean} isTime whether the clock counts time
 * @returns {TooltipLine[]}
 */
export function tooltipLines(chart, timeNs, isTime) {
  const values = valuesAt(chart, timeNs);
  if (values.instances === 0) return [["Nothing was recorded", ""]];
  const sizes = chart.showsRssParts ? rssSizes(values) : heapSizes(values);
  /** @type {TooltipLine[]} */
  const lines = sizes
    .filter(({ bytes }) => bytes !== null)
    .map(({ label, bytes }) => [label, bytes === undefined ? "not measured" : formatRounded("bytes", bytes)]);
  if (values.instances) lines.unshift(["Instances", formatRounded("count", values.instances)]);
  if (values.rate) {
    const { name, perSecond } = values.rate;
    // On a clock that counts something else, a "second" is a billion of those.
    const text = isTime ? `${formatRate(perSecond)} /s` : `${formatRate(perSecond / 1000)} per million`;
    lines.push([SERIES_LABELS[name] ?? "", text]);
  }
  return lines;
}
