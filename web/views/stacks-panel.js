// The stacks of the selection: the chosen view, and beside it the top functions or the selected one.

import { byId } from "../lib/dom.js";
import { formatCount, formatRounded } from "../lib/format.js";
import { isByHolder } from "../lib/metrics.js";
import { hideTooltip } from "../lib/tooltip.js";
import { EmptyView } from "./empty-view.js";
import { FlameGraph } from "./flame-graph.js";
import { FunctionPanel } from "./function-panel.js";
import { addItemTooltip, decodeStacks, rankingEntry, shareText } from "./stack-items.js";
import { StackTable } from "./stack-table.js";

/** @import { Subject } from "../lib/services.js" */
/** @import { Query, State } from "../lib/url-state.js" */
/** @import { Caller, Summary } from "../openapi.js" */
/** @import { Item, Stacks, Totals } from "./stack-items.js" */

const TOP_FUNCTION_COUNT = 25;
const TABLE_VIEWS = ["top-down", "bottom-up", "functions"];

/**
 * @param {Stacks} stacks
 * @returns {Item[]}
 */
function topFunctionsOf({ explorer }) {
  return JSON.parse(explorer.topFunctions(TOP_FUNCTION_COUNT));
}

/**
 * @param {Item} item
 * @param {Totals} totals
 * @returns {HTMLElement}
 */
function topFunctionEntry(item, totals) {
  const entry = rankingEntry(item, item.own, totals);
  addItemTooltip(entry, item, totals);
  return entry;
}

/**
 * @param {Totals} totals
 * @param {string} view
 * @returns {string} what the view leaves out, or else how to use it
 */
function footnote({ isPruned, omittedFunctions }, view) {
  if (view === "functions") {
    return omittedFunctions ? `${formatCount(omittedFunctions, "smaller function")} not listed.` : "";
  }
  if (view === "calls") {
    return "Click selects; double-click or scroll zooms, drag moves, Shift-scroll goes deeper.";
  }
  if (view === "holders")
    return "Each row keeps those under it alive. A block has the name of its type, or of who allocated it.";
  if (view === "callers") return "Click a caller or a callee to go there.";
  if (isPruned) return "The smallest stacks are merged; the function table is exact.";
  if (view === "flame") return "Click a frame to select it and zoom; Esc backs out.";
  return "Click a row to select it, and to open or close it.";
}

/**
 * @param {Stacks} stacks
 * @param {number} matchedCost
 * @returns {string}
 */
function matchesText({ explorer, totals }, matchedCost) {
  const count = explorer.rowCount("functions");
  const amount = [formatRounded(totals.unit, matchedCost), shareText(matchedCost, totals)].filter(Boolean).join(", ");
  const cost = totals.isPruned ? `about ${amount}` : amount;
  const functions = formatCount(count, "function");
  if (!totals.omittedFunctions) return count ? `${functions}: ${cost}` : "No match";
  // The count comes from the table and the cost from the stacks, which may have functions that the table omits.
  if (count) return `At least ${functions}: ${cost}`;
  return matchedCost ? `Unlisted functions: ${cost}` : "No match among the listed functions";
}

export class StacksPanel {
  #flameGraph = new FlameGraph();
  #table = new StackTable();
  #functionPanel;
  /** @type {Stacks | undefined} */
  #stacks;
  #emptyView;
  /** @type {{ stacks?: Stacks, search?: string }} What the top functions were listed for, which a zoom leaves alone. */
  #ranked = {};

  /**
   * @param {Subject} trace
   * @param {Summary} summary
   * @param {Caller} caller
   */
  constructor(trace, summary, caller) {
    this.#functionPanel = new FunctionPanel(trace, summary, caller, () => this.#table.selectedPath());
    this.#emptyView = new EmptyView(trace.id, summary.metrics);
  }

  /**
   * @param {Uint8Array | string} result the server's stacks, or why there are none
   * @param {Query} query
   */
  setStacks(result, query) {
    // The views must let go of the old explorer before it is freed.
    this.#flameGraph.show(undefined, {});
    this.#table.show(undefined, {});
    this.#stacks?.explorer.free();
    this.#stacks = typeof result === "string" ? undefined : decodeStacks(result);
    if (!this.#stacks?.totals.weight) this.#emptyView.explain(query, typeof result === "string" ? result : "");
  }

  /** @param {State} state with its defaults filled in */
  show(state) {
    const { view = "", search = "" } = state;
    const stacks = this.#stacks?.totals.weight ? this.#stacks : undefined;
    const matchedCost = stacks?.explorer.search(search) ?? 0;
    hideTooltip();
    byId("view-message").hidden = Boolean(stacks) || view === "calls";
    this.#flameGraph.show(view === "flame" ? stacks : undefined, state);
    const tableView = view === "holders" ? "top-down" : view;
    this.#table.show(TABLE_VIEWS.includes(tableView) ? stacks : undefined, { ...state, view: tableView });
    byId("name-column").textContent = isByHolder(state.metric) ? "Holder" : "Function";
    byId("top-title").textContent = isByHolder(state.metric) ? "Largest kinds of block" : "Top functions";

    const selected = state.function ?? (view === "callers" && stacks ? topFunctionsOf(stacks)[0]?.name : undefined);
    byId("neighbours").hidden = !stacks || view !== "callers";
    this.#functionPanel.show(selected, state, stacks?.totals);
    byId("footnote").textContent = stacks ? footnote(stacks.totals, view) : "";
    byId("matches").textContent = stacks && search.trim() ? matchesText(stacks, matchedCost) : "";
    if (stacks !== this.#ranked.stacks || search !== this.#ranked.search) this.#showTopFunctions(stacks, search);
  }

  /**
   * @param {Stacks | undefined} stacks
   * @param {string} search which marks its matches
   */
  #showTopFunctions(stacks, search) {
    this.#ranked = { stacks, search };
    for (const id of ["top", "total"]) byId(id).replaceChildren();
    if (!stacks) return;

    const { totals } = stacks;
    const topFunctions = topFunctionsOf(stacks);
    byId("top").append(...topFunctions.map((item) => topFunctionEntry(item, totals)));
    byId("total").append(`of ${formatRounded(totals.unit, totals.total)}`);
    byId("shrunk-key").hidden = !totals.hasNegatives;
    byId("kernel-key").hidden = !topFunctions.some(({ origin }) => origin === "kernel");
  }
}
