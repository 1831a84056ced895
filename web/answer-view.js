// The stacks of the selection: the chosen view, and the top functions beside it.

import { byId } from "./dom.js";
import { FlameView } from "./flame-view.js";
import { counted, rounded } from "./format.js";
import { FunctionView } from "./function-view.js";
import { describeOnHover, rankingEntry, shareText } from "./items.js";
import { TableView } from "./table-view.js";
import { hideTooltip } from "./tooltip.js";
import { Explorer } from "./viewer.js";

/** @typedef {import("./items.js").Answer} Answer */

const TOP_FUNCTIONS = 25;

/**
 * @param {import("./items.js").Item} item
 * @param {import("./items.js").Overview} overview
 * @returns {HTMLElement}
 */
function topEntry(item, overview) {
  const entry = rankingEntry(item, item.own, overview);
  describeOnHover(entry, item, overview);
  return entry;
}

/**
 * @param {import("./items.js").Overview} overview
 * @param {string | undefined} view
 * @returns {string}
 */
function footnote({ isPruned, omittedFunctions }, view) {
  if (view === "functions")
    return omittedFunctions ? `${counted(omittedFunctions, "smaller function")} not listed.` : "";
  if (view === "calls")
    return "Scroll or click a call to zoom, drag to move, Shift-scroll for deeper calls; Esc shows all.";
  if (view === "callers") return "Click a caller or a callee to go there.";
  if (isPruned) return "The smallest stacks are merged; the function table is exact.";
  return view === "flame"
    ? "Click a frame to select it and zoom; Esc backs out."
    : "Click a row to select it, and to open or close it.";
}

export class AnswerView {
  #flame = new FlameView();
  #table = new TableView();
  /** @type {Answer | undefined} */
  #answer;
  #problem = "Loading…";
  /** @type {FunctionView} */
  #function;

  /**
   * @param {string} route
   * @param {import("./api.js").Summary} summary
   */
  constructor(route, summary) {
    this.#function = new FunctionView(route, summary);
  }

  /** @param {Uint8Array | string} outcome the server's stacks, or why there are none */
  replace(outcome) {
    this.#flame.show(undefined, {});
    this.#table.show(undefined, {});
    this.#answer?.explorer.free();
    this.#answer = undefined;
    if (typeof outcome === "string") {
      this.#problem = outcome;
    } else {
      const explorer = new Explorer(outcome);
      this.#answer = { explorer, overview: JSON.parse(explorer.overview()) };
      this.#problem = "This metric is zero for the selection. Try another metric or a wider range.";
    }
  }

  /** @param {import("./state.js").State} state with its defaults filled in */
  show(state) {
    const { view, search } = state;
    const answer = this.#answer?.overview.weight ? this.#answer : undefined;
    const matched = answer?.explorer.search(search ?? "") ?? 0;
    hideTooltip();
    Object.assign(byId("view-message"), { hidden: Boolean(answer) || view === "calls", textContent: this.#problem });
    this.#flame.show(view === "flame" ? answer : undefined, state);
    this.#table.show(["top-down", "bottom-up", "functions"].includes(view ?? "") ? answer : undefined, state);
    /** @type {import("./items.js").Item[]} */
    const top = JSON.parse(answer?.explorer.topFunctions(TOP_FUNCTIONS) ?? "[]");
    byId("neighbours").hidden = !answer || view !== "callers";
    this.#function.show(state.function ?? (view === "callers" ? top[0]?.name : undefined), state, answer?.overview);
    for (const id of ["top", "total", "matches", "footnote"]) byId(id).replaceChildren();
    if (!answer) return;

    const { explorer, overview } = answer;
    byId("top").append(...top.map((item) => topEntry(item, overview)));
    byId("total").append(`of ${rounded(overview.unit, overview.total)}`);
    byId("footnote").append(footnote(overview, view));
    byId("shrunk-key").hidden = !overview.hasNegatives;
    byId("kernel-key").hidden = !top.some(({ origin }) => origin === "kernel");
    if (search) {
      const amount = [rounded(overview.unit, matched), shareText(matched, overview)].filter(Boolean).join(", ");
      const count = explorer.rowCount("functions");
      byId("matches").append(
        count ? `${counted(count, "function")}: ${overview.isPruned ? "about " : ""}${amount}` : "No match",
      );
    }
  }
}
