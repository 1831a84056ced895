// The chips that describe a trace, in the list and on its page.

import { element, span } from "./dom.js";

/** @type {Record<string, string>} */
export const SYMBOLS = {
  lines: "names and lines",
  names: "names, no lines",
  exports: "stripped: exported names only",
  mismatch: "the file is another build",
  missing: "no file",
};

/**
 * @param {import("./api.js").Trace} trace
 * @returns {HTMLElement}
 */
export function statusChip(trace) {
  if (trace.status === "failed") return element("span", { className: "chip bad", title: trace.error ?? "" }, "failed");
  if (trace.status !== "ready") return span("chip", trace.status);
  return trace.summary?.complete ? span("chip good", "complete") : span("chip bad", "incomplete");
}

/**
 * @param {string} key
 * @param {string} value
 * @returns {HTMLElement} a link to the traces with the same label
 */
export function labelChip(key, value) {
  const label = `${key}=${value}`;
  const text = `${key} ${key === "commit" ? value.slice(0, 8) : value}`;
  return element("a", { className: "chip", title: label, href: `/?${new URLSearchParams({ label })}` }, text);
}

/**
 * @param {import("./api.js").Trace} trace
 * @returns {string}
 */
export function titleOf({ id, summary, labels }) {
  return summary?.command ?? labels.file ?? `${summary?.format ?? "trace"} ${id.slice(0, 8)}`;
}
