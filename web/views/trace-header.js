// What the trace page says about the trace as a whole: its title, its facts, its diagnostics and the Details popover.

import { queryString } from "../lib/api.js";
import { byId, element, span } from "../lib/dom.js";
import { formatCount, formatPercent, formatRounded } from "../lib/format.js";
import { PROMINENT_DIAGNOSTICS } from "../tables.js";
import { SYMBOL_STATUS_LABELS, labelChips, statusChip, titleOf } from "./trace-chips.js";

/** @import { Summary, Trace } from "../openapi.js" */

/** With a smaller share of named frames, the stacks are hard to read, and the user should see why. */
const MIN_NAMED_SHARE = 0.5;

/**
 * @param {Summary} summary
 * @returns {number} the share of code addresses that have a function name
 */
function namedShare({ modules }) {
  const frames = modules.reduce((sum, module) => sum + module.frames, 0);
  const namedFrames = modules.reduce((sum, module) => sum + module.named_frames, 0);
  return frames ? namedFrames / frames : 1;
}

/**
 * @param {Summary} summary
 * @returns {HTMLElement[]}
 */
function factChips(summary) {
  const { duration_ns, clock, exit, processes, threads } = summary;
  const chips = [];
  if (duration_ns) chips.push(span("chip", formatRounded("nanoseconds", duration_ns)));
  if (clock) chips.push(span("chip", `${formatRounded("count", clock.length)} ${clock.name}`));
  if (summary.estimated) chips.push(span("chip", "heap estimated from samples"));
  if (exit && "signal" in exit && exit.signal) chips.push(span("chip bad", `killed by signal ${exit.signal}`));
  if (exit && "code" in exit && exit.code) chips.push(span("chip bad", `exit status ${exit.code}`));
  if (threads > 1) {
    chips.push(span("chip", processes > 1 ? formatCount(processes, "process") : formatCount(threads, "thread")));
  }
  if (summary.modules.length) {
    const share = namedShare(summary);
    chips.push(span(share < MIN_NAMED_SHARE ? "chip bad" : "chip", `${formatPercent(share, 1)} of frames named`));
  }
  return chips;
}

/**
 * The notes on a complete trace wait under Details, unless they explain what the first screen shows.
 * @param {Summary} summary
 */
function showDiagnostics(summary) {
  const { complete, diagnostics } = summary;
  const showsAll = !complete || namedShare(summary) < MIN_NAMED_SHARE;
  const shown = diagnostics.filter(({ code }) => showsAll || PROMINENT_DIAGNOSTICS.includes(code));
  const box = byId("diagnostics");
  Object.assign(box, { hidden: complete && shown.length === 0, className: complete ? "notice" : "notice bad" });
  box.replaceChildren(...shown.map(({ message }) => element("div", {}, message)));
  if (!complete) box.prepend(element("b", {}, "Data is missing, so figures may be wrong."));
}

/**
 * @param {string} title
 * @param {{ name: string, value: string }[]} facts
 * @returns {HTMLElement[]} nothing if there are no facts
 */
function detailsSection(title, facts) {
  const entries = facts.flatMap(({ name, value }) => [element("dt", {}, name), element("dd", {}, value)]);
  return facts.length ? [element("h2", {}, title), element("dl", {}, ...entries)] : [];
}

/**
 * @param {Trace} trace
 * @param {Summary} summary
 */
function showDetails(trace, summary) {
  const facts = [
    { name: "command", value: summary.command ?? "not in this file" },
    { name: "format", value: `${summary.format}, ${formatRounded("bytes", trace.size_bytes)}` },
    { name: "project", value: trace.project },
    ...summary.header,
  ];
  const labels = Object.entries(trace.labels).map(([name, value]) => ({ name, value }));
  const events = summary.events.map(({ name, samples }) => ({ name, value: formatCount(samples, "sample") }));
  const notes = summary.diagnostics.map(({ code, message }) => ({ name: code.replaceAll("_", " "), value: message }));
  const modules = summary.modules.map(({ path, symbols }) => ({ name: path, value: SYMBOL_STATUS_LABELS[symbols] }));
  byId("details").replaceChildren(
    ...detailsSection("Trace", facts),
    ...detailsSection("Labels", labels),
    ...detailsSection("Events", events),
    ...detailsSection("Notes", notes),
    ...detailsSection("Modules", modules),
    element("a", { href: `/symbols${queryString({ project: trace.project })}` }, "How to get missing names and lines"),
  );
  const textContent = notes.length ? `Details · ${formatCount(notes.length, "note")}` : "Details";
  Object.assign(byId("details-button"), { hidden: false, textContent });
}

/**
 * @param {Trace} trace
 * @param {Summary} summary
 */
export function showTraceHeader(trace, summary) {
  const title = titleOf(trace);
  document.title = `${title} · memtrace`;
  // The bar is narrow, and a program's folder would crowd out its name.
  const withoutFolder = title.replace(/^[^\s']*\/(?=[^\s/])/, "");
  Object.assign(byId("command"), { textContent: withoutFolder, title });
  byId("facts").replaceChildren(statusChip(trace), ...factChips(summary), ...labelChips(Object.entries(trace.labels)));
  showDiagnostics(summary);
  showDetails(trace, summary);
}
