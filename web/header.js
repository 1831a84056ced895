// What the trace page says about the trace as a whole.

import { address, ask, queryString } from "./api.js";
import { byId, element, messageOf, span } from "./dom.js";
import { counted, dated, percent, rounded } from "./format.js";
import { current } from "./state.js";
import { SYMBOLS, labelChip, statusChip, titleOf } from "./status.js";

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
  const title = titleOf(trace);
  document.title = `${title} · memtrace`;
  // The bar is narrow, and a program's folder would crowd out its name.
  Object.assign(byId("command"), { textContent: title.replace(/^[^\s']*\/(?=[^\s/])/, ""), title });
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

/**
 * Lists the project's other traces when the menu opens.
 * @param {import("./api.js").Trace} trace
 */
export function offerComparison(trace) {
  const menu = byId("baselines");
  /** @param {import("./api.js").Trace} other */
  const link = (other) => {
    const pair = other.uploaded_at <= trace.uploaded_at ? [other, trace] : [trace, other];
    const href = `/compare${queryString({ before: pair[0]?.id, after: pair[1]?.id, metric: current().metric })}`;
    const facts = [other.labels.branch, other.labels.commit?.slice(0, 8), dated(other.uploaded_at)];
    return element("a", { href }, span("name", titleOf(other)), span("muted", facts.filter(Boolean).join(" · ")));
  };
  menu.ontoggle = async ({ newState }) => {
    if (newState !== "open") return;
    try {
      /** @type {{ traces: import("./api.js").Trace[] }} */
      const { traces } = await ask("traces", { project: trace.project, status: "ready", limit: "13" });
      const all = element("a", { href: `/${queryString({ project: trace.project })}` }, "Tick any two in the list…");
      menu.replaceChildren(...traces.filter(({ id }) => id !== trace.id).map(link), all);
    } catch (error) {
      menu.textContent = messageOf(error);
    }
  };
  byId("compare-button").hidden = false;
}
