// The table of traces, in which the user can tick two to compare them.

import { queryString } from "../lib/api.js";
import { byId, element, span, typedById } from "../lib/dom.js";
import { formatDate, formatExact, formatRounded } from "../lib/format.js";
import { labelChips, statusChip, titleOf } from "./trace-chips.js";

/** @import { Trace } from "../openapi.js" */

/**
 * @param {string} unit
 * @param {number | null | undefined} value
 * @param {boolean} isEstimate
 * @returns {HTMLElement}
 */
function figureCell(unit, value, isEstimate = false) {
  const text = (isEstimate ? "≈ " : "") + formatRounded(unit, value);
  return element("td", { className: "number", title: formatExact(unit, value) }, text);
}

/**
 * @param {Trace} trace
 * @param {string | undefined} search
 * @returns {HTMLElement}
 */
function titleCell(trace, search) {
  const title = titleOf(trace);
  const link = element("a", { href: `/traces/${trace.id}${queryString({ search })}` }, title);
  const cell = element("td", { className: "lead", title }, link);
  if (trace.note) cell.append(element("div", { className: "note", title: trace.note }, trace.note));
  return cell;
}

export class TraceTable {
  /** @type {Trace[]} The newest first. */
  #traces = [];
  /** @type {Map<string, Trace>} By id. A trace stays ticked while a filter hides it. */
  #ticked = new Map();

  /**
   * @param {Trace[]} traces
   * @param {string | undefined} search the function that a trace's page should search for
   */
  show(traces, search) {
    this.#traces = traces;
    byId("rows").replaceChildren(...traces.map((trace) => this.#row(trace, search)));
    byId("traces").hidden = traces.length === 0;
  }

  /**
   * @param {Trace} trace
   * @param {string | undefined} search
   * @returns {HTMLElement}
   */
  #row(trace, search) {
    const { summary, project } = trace;
    const chips = labelChips(Object.entries(trace.labels));
    if (trace.pinned) chips.unshift(span("chip pinned", "pinned"));
    return element(
      "tr",
      {},
      element("td", { className: "tick" }, this.#checkbox(trace)),
      titleCell(trace, search),
      element("td", {}, element("a", { className: "muted", href: `/${queryString({ project })}` }, project)),
      element("td", { className: "labels" }, span("chips", ...chips)),
      element("td", {}, statusChip(trace)),
      figureCell("nanoseconds", summary?.duration_ns || null),
      figureCell("bytes", summary?.heap?.peak_bytes, summary?.estimated),
      figureCell("bytes", summary?.heap?.leaked_bytes, summary?.estimated),
      figureCell("count", summary?.heap?.allocations, summary?.estimated),
      element("td", { className: "number muted", title: trace.uploaded_at }, formatDate(trace.uploaded_at)),
    );
  }

  /**
   * @param {Trace} trace
   * @returns {HTMLElement}
   */
  #checkbox(trace) {
    const checkbox = element("input", { type: "checkbox", ariaLabel: "Compare", disabled: trace.status !== "ready" });
    checkbox.checked = this.#ticked.has(trace.id);
    checkbox.onchange = () => {
      if (checkbox.checked) this.#ticked.set(trace.id, trace);
      else this.#ticked.delete(trace.id);
      this.#showCompareButton();
    };
    return checkbox;
  }

  #showCompareButton() {
    const count = this.#ticked.size;
    const button = typedById("compare", HTMLButtonElement);
    Object.assign(button, { hidden: count === 0, disabled: count !== 2 });
    button.textContent = count === 2 ? "Compare" : "Tick two to compare";
    /** @type {(trace: Trace) => number} */
    const rowOf = (trace) => this.#traces.findIndex(({ id }) => id === trace.id);
    // Of two that show the same time of upload, the lower row is the earlier.
    const [before, after] = [...this.#ticked.values()].sort(
      (a, b) => a.uploaded_at.localeCompare(b.uploaded_at) || rowOf(b) - rowOf(a),
    );
    button.onclick = () => location.assign(`/compare${queryString({ before: before?.id, after: after?.id })}`);
  }
}
