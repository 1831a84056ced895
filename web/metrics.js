export const FLOW_METRICS = ["flow_ns", "instructions", "calls"];

/**
 * Who called malloc or took a lock matters more than how that works; time in memcpy is worth seeing as such.
 * @param {import("./api.js").Summary} summary
 * @param {string | undefined} metric
 * @returns {boolean}
 */
export function foldsByDefault(summary, metric) {
  const isAboutCode = [...FLOW_METRICS, ...summary.events.map((event) => event.metric)].includes(metric ?? "");
  return metric === "wait_ns" || (Boolean(summary.heap) && !isAboutCode);
}
