// The stacks of the selection: the chosen view, and the top functions beside it.

import { byId, element, span } from "./dom.js";
import { FlameView } from "./flame-view.js";
import { counted, rounded } from "./format.js";
import { describeOnHover, shareBar, shareText } from "./items.js";
import { update } from "./state.js";
import { TableView } from "./table-view.js";
import { hideTooltip } from "./tooltip.js";
import { Explorer } from "./viewer.js";

/** @typedef {import("./items.js").Answer} Answer */

const TOP_FUNCTIONS = 25;

/**
 * @param {import("./items.js").Item} item
 * @param {import("./items.js").Overview} overview
 * @param {string | undefined} search
 * @returns {HTMLElement}
 */
function topEntry(item, overview, search) {
  const button = element(
    "button",
    {
      className: item.isMatch ? "match" : "",
      onclick: () => update({ search: search === item.name ? undefined : item.name }),
    },
    span("name", item.shortName),
    span("number", rounded(overview.unit, item.own)),
    span("place muted", item.place),
    span("number muted", shareText(item.own, overview)),
    shareBar(item, item.own, overview),
  );
  describeOnHover(button, item, overview);
  return element("li", {}, button);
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
  if (isPruned) return "The smallest stacks are merged; the function table is exact.";
  return view === "flame" ? "Click a frame to zoom; Esc backs out." : "Click a row to open or close it.";
}

export class AnswerView {
  #flame = new FlameView();
  #table = new TableView();
  /** @type {Answer | undefined} */
  #answer;
  #problem = "Loading…";

  /** @param {Uint8Array | string} outcome the server's stacks, or why there are none */
  replace(outcome) {
    this.#flame.show(undefined);
    this.#table.show(undefined, "");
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
  show({ view, search }) {
    const answer = this.#answer?.overview.weight ? this.#answer : undefined;
    const matched = answer?.explorer.search(search ?? "") ?? 0;
    hideTooltip();
    Object.assign(byId("view-message"), { hidden: Boolean(answer) || view === "calls", textContent: this.#problem });
    this.#flame.show(view === "flame" ? answer : undefined);
    this.#table.show(view === "flame" || view === "calls" ? undefined : answer, view ?? "");
    for (const id of ["top", "total", "matches", "footnote"]) byId(id).replaceChildren();
    if (!answer) return;

    const { explorer, overview } = answer;
    /** @type {import("./items.js").Item[]} */
    const top = JSON.parse(explorer.topFunctions(TOP_FUNCTIONS));
    byId("top").append(...top.map((item) => topEntry(item, overview, search)));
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
