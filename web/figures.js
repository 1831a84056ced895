// The headline figures of the selection. Each is also a switch to its metric.

import { byId, element } from "./dom.js";
import { exact, rounded } from "./format.js";
import { update } from "./state.js";

/** @typedef {[label: string, unit: string, value: number | null, metric?: string]} Figure */

const MOST_EVENTS = 5;

/**
 * @param {import("./api.js").Summary} summary
 * @returns {Figure[]}
 */
function figuresOf({ heap, events, metrics, peak_rss_bytes }) {
  if (heap) {
    return [
      ["Peak heap", "bytes", heap.peak_bytes, "peak_bytes"],
      ["Not freed", "bytes", heap.leaked_bytes, "leaked_bytes"],
      ["Allocations", "count", heap.allocations, "allocations"],
      ["Bytes allocated", "bytes", heap.allocated_bytes, "allocated_bytes"],
      ["Temporary", "count", heap.temporary, "temporary"],
      ["Peak RSS", "bytes", peak_rss_bytes],
    ];
  }
  return metrics
    .slice(0, MOST_EVENTS)
    .map(({ name, label, unit }) => [label, unit, events.find(({ metric }) => metric === name)?.period ?? null, name]);
}

/**
 * @param {import("./api.js").Summary | undefined} summary none while the selection has no answer
 * @param {string | undefined} current the metric being shown
 */
export function showFigures(summary, current) {
  const buttons = (summary ? figuresOf(summary) : []).map(([label, unit, value, metric]) => {
    const properties = {
      className: "figure",
      title: exact(unit, value),
      disabled: !metric || value === null,
      ariaPressed: String(metric !== undefined && metric === current),
      onclick: () => update({ metric }),
    };
    return element("button", properties, element("span", {}, label), element("b", {}, rounded(unit, value)));
  });
  byId("figures").replaceChildren(...buttons);
}
