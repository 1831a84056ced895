// The title and the chips that describe a trace, in the list and on its page.

import { element, span } from "../lib/dom.js";

/** @import { ModuleStatus, Trace } from "../openapi.js" */

/** @type {Record<ModuleStatus["symbols"], string>} */
export const SYMBOL_STATUS_LABELS = {
  lines: "names and lines",
  names: "names, no lines",
  exports: "stripped: exported names only",
  mismatch: "the file is another build",
  missing: "no file",
};

/**
 * @param {Trace} trace
 * @returns {HTMLElement}
 */
export function statusChip(trace) {
  if (trace.status === "failed") return element("span", { className: "chip bad", title: trace.error ?? "" }, "failed");
  if (trace.status !== "ready") return span("chip", trace.status);
  return trace.summary?.complete ? span("chip good", "complete") : span("chip bad", "incomplete");
}

/**
 * @param {string} hash
 * @returns {string}
 */
export function shortCommit(hash) {
  return hash.slice(0, 8);
}

/**
 * @param {[key: string, value: string][]} labels
 * @returns {HTMLElement[]} for each, a link to the traces with the same label
 */
export function labelChips(labels) {
  return labels.map(([key, value]) => {
    const label = `${key}=${value}`;
    const text = `${key} ${key === "commit" ? shortCommit(value) : value}`;
    return element("a", { className: "chip", title: label, href: `/?${new URLSearchParams({ label })}` }, text);
  });
}

/**
 * @param {Trace} trace
 * @returns {string}
 */
export function titleOf({ id, summary, labels }) {
  return summary?.command ?? labels.file ?? `${summary?.format ?? "trace"} ${id.slice(0, 8)}`;
}
