// The headline figures of the selection. Each is also a switch to its metric.

import { byId, element } from "./dom.js";
import { exact, rounded } from "./format.js";
import { update } from "./state.js";

/** @typedef {[label: string, unit: string, value: number | null, metric?: string, isEstimate?: boolean]} Figure */

const MAX_EVENTS = 5;

/**
 * @param {import("./api.js").Summary} summary
 * @returns {Figure[]}
 */
function figuresOf({ heap, flow, estimated, events, metrics, peak_rss_bytes }) {
  /** @type {Figure[]} */
  const sums = metrics.flatMap(({ name, label, unit }) =>
    events
      .filter(({ metric, samples }) => metric === name && (!flow || samples > 0))
      .map(({ period }) => /** @type {Figure} */ ([label, unit, period, name])),
  );
  if (flow) {
    sums.unshift(["Instructions", "count", flow.instructions, "instructions"], ["Calls", "count", flow.calls, "calls"]);
    if (flow.time_ns !== null) sums.unshift(["Traced time", "nanoseconds", flow.time_ns, "flow_ns"]);
  }
  if (!heap) return sums.slice(0, MAX_EVENTS);
  return [
    ["Peak heap", "bytes", heap.peak_bytes, "peak_bytes", estimated],
    ["Not freed", "bytes", heap.leaked_bytes, "leaked_bytes", estimated],
    ["Allocations", "count", heap.allocations, "allocations", estimated],
    ["Bytes allocated", "bytes", heap.allocated_bytes, "allocated_bytes", estimated],
    ["Temporary", "count", heap.temporary, "temporary"],
    ["Peak RSS", "bytes", peak_rss_bytes],
    ...sums,
  ];
}

/**
 * @param {import("./api.js").Summary | undefined} summary none while the selection has no answer
 * @param {string | undefined} current the metric being shown
 */
export function showFigures(summary, current) {
  const buttons = (summary ? figuresOf(summary) : []).map(([label, unit, value, metric, isEstimate]) => {
    const about = isEstimate ? "≈ " : "";
    const properties = {
      className: "figure",
      title: (isEstimate ? "Estimated from samples: " : "") + exact(unit, value),
      disabled: !metric || value === null,
      ariaPressed: String(metric !== undefined && metric === current),
      onclick: () => update({ metric }),
    };
    return element("button", properties, element("span", {}, label), element("b", {}, about + rounded(unit, value)));
  });
  byId("figures").replaceChildren(...buttons);
}
