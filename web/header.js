// What the trace page says about the trace as a whole.

import { address, queryString } from "./api.js";
import { byId, element, span } from "./dom.js";
import { counted, percent, rounded } from "./format.js";
import { SYMBOLS, labelChip, statusChip } from "./status.js";

/** @typedef {import("./api.js").Summary} Summary */

const URGENT_CODES = [
  "binary_changed",
  "peak_without_stacks",
  "unverified_symbols",
  "attached",
  "no_wait_stacks",
  "user_time_only",
  "coarse_times",
];

/** Format, name, and what it is for. */
const EXPORTS = [
  ["folded", "Folded stacks", "flamegraph.pl, inferno"],
  ["pprof", "pprof", "go tool pprof"],
  ["speedscope", "speedscope", "speedscope.app"],
  ["chrome", "Chrome trace", "Perfetto"],
  ["heaptrack", "heaptrack text", "heaptrack_print, heaptrack_gui"],
  ["sqlite", "SQLite", "sqlite3"],
  ["perf", "perf.data, whole", "perf script --itrace"],
];

/**
 * @param {string} title
 * @param {[string, string][]} pairs
 * @returns {HTMLElement[]}
 */
function section(title, pairs) {
  const entries = pairs.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]);
  return pairs.length ? [element("h2", {}, title), element("dl", {}, ...entries)] : [];
}

/**
 * @param {Summary} summary
 * @returns {number}
 */
function namedShare({ modules }) {
  const frames = modules.reduce((sum, module) => sum + module.frames, 0);
  return frames ? modules.reduce((sum, module) => sum + module.named_frames, 0) / frames : 1;
}

/**
 * @param {Summary} summary
 * @returns {HTMLElement[]}
 */
function factChips(summary) {
  const { duration_ns, exit, processes, threads } = summary;
  const chips = [];
  if (duration_ns) chips.push(span("chip", rounded("nanoseconds", duration_ns)));
  if (summary.clock) chips.push(span("chip", `${rounded("count", summary.clock.length)} ${summary.clock.name}`));
  if (summary.estimated) chips.push(span("chip", "heap estimated from samples"));
  if (exit?.signal) chips.push(span("chip bad", `killed by signal ${exit.signal}`));
  if (exit?.code) chips.push(span("chip bad", `exit status ${exit.code}`));
  if (threads > 1) chips.push(span("chip", processes > 1 ? counted(processes, "process") : counted(threads, "thread")));
  const share = namedShare(summary);
  if (summary.modules.length)
    chips.push(span(share < 0.5 ? "chip bad" : "chip", `${percent(share, 1)} of frames named`));
  return chips;
}

/**
 * @param {import("./api.js").Trace} trace
 * @param {Summary} summary
 */
export function showHeader(trace, summary) {
  const title = summary.command ?? trace.labels.file ?? `${summary.format} file`;
  document.title = `${title} · memtrace`;
  Object.assign(byId("command"), { textContent: title, title });
  const labels = Object.entries(trace.labels).map(([key, value]) => labelChip(key, value));
  byId("facts").replaceChildren(statusChip(trace), ...factChips(summary), ...labels);

  // Notes on a complete trace wait under Details, unless they explain what the first screen shows.
  const showsAll = !summary.complete || namedShare(summary) < 0.5;
  const urgent = summary.diagnostics.filter(({ code }) => showsAll || URGENT_CODES.includes(code));
  const messages = urgent.map(({ message }) => element("div", {}, message));
  const isUrgent = !summary.complete || urgent.length > 0;
  const heading = summary.complete ? [] : [element("b", {}, "Data is missing, so figures may be wrong.")];
  Object.assign(byId("diagnostics"), { hidden: !isUrgent, className: summary.complete ? "notice" : "notice bad" });
  byId("diagnostics").replaceChildren(...heading, ...messages);

  byId("details").replaceChildren(
    ...section("Trace", [
      ["command", summary.command ?? "not in this file"],
      ["format", `${summary.format}, ${rounded("bytes", trace.size_bytes)}`],
      ["project", trace.project],
      ...summary.header.map(({ name, value }) => /** @type {[string, string]} */ ([name, value])),
    ]),
    ...section("Labels", Object.entries(trace.labels)),
    ...section(
      "Events",
      summary.events.map(({ name, samples }) => [name, counted(samples, "sample")]),
    ),
    ...section(
      "Notes",
      summary.diagnostics.map(({ code, message }) => [code.replaceAll("_", " "), message]),
    ),
    ...section(
      "Modules",
      summary.modules.map(({ path, symbols }) => [path, SYMBOLS[symbols] ?? symbols]),
    ),
    element("a", { href: `/symbols${queryString({ project: trace.project })}` }, "How to get missing names and lines"),
  );
  const notes = summary.diagnostics.length;
  Object.assign(byId("details-button"), {
    hidden: false,
    textContent: notes ? `Details · ${counted(notes, "note")}` : "Details",
  });
}

/**
 * @param {string} route
 * @param {import("./api.js").Parameters} query
 * @param {Summary} summary
 */
export function showExports(route, query, summary) {
  /** @type {Record<string, boolean>} */
  const fits = {
    heaptrack: typeof summary.heap?.allocations === "number" && !summary.estimated,
    perf: Boolean(summary.flow),
  };
  const possible = EXPORTS.filter(([format]) => fits[format ?? ""] ?? true);
  /** @type {(href: string, name?: string, purpose?: string) => HTMLElement} */
  const link = (href, name = "", purpose = "") => element("a", { href }, name, span("muted", purpose));
  byId("exports").replaceChildren(
    ...possible.map(([format, name, purpose]) =>
      link(address(`${route}/export`, { ...(format === "perf" ? {} : query), format }), name, purpose),
    ),
    link(address(`${route}/raw`), "Original file", "as uploaded"),
  );
  byId("export-button").hidden = false;
}

export function offerCopy() {
  const button = byId("copy");
  button.onclick = async () => {
    // Browsers withhold the clipboard from pages without HTTPS.
    if (!navigator.clipboard) return void prompt("Copy this link:", location.href);
    await navigator.clipboard.writeText(location.href);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy link"), 1500);
  };
}
