// The selected function: its costs, source and blocks at the right, and its callers and callees.

import { fetchJson, fetchText } from "../lib/api.js";
import { painterFor, redrawOnChange } from "../lib/canvas.js";
import { byId, copyOnClick, element, messageOf, typedById } from "../lib/dom.js";
import { formatExact, formatRounded } from "../lib/format.js";
import { LatestRequest } from "../lib/latest-request.js";
import { isByHolder } from "../lib/metrics.js";
import { currentState, queryOf, updateState } from "../lib/url-state.js";
import { TimelineChart, shorten } from "../viewer.js";
import { showBlockHistograms } from "./block-histograms.js";
import { showShortestPaths, showWhoAllocated, showWhoHolds } from "./holder-details.js";
import { SourceListings, scrollToCostliestLine } from "./source-listings.js";
import { rankingEntry, shareText } from "./stack-items.js";

/** @import { Subject } from "../lib/services.js" */
/** @import { Query, State } from "../lib/url-state.js" */
/** @import { Caller, FunctionDetail, Neighbour, Summary } from "../openapi.js" */
/** @import { Totals } from "./stack-items.js" */

const CURVE_STEPS = 150;

/**
 * @param {string} listId
 * @param {Neighbour[]} neighbours
 * @param {Totals} totals
 */
function showNeighbours(listId, neighbours, totals) {
  const entries = neighbours.map(({ function: { name, module, origin }, value }) =>
    rankingEntry({ name, shortName: shorten(name), origin, location: module }, value, totals),
  );
  if (entries.length === 0) entries.push(element("p", { className: "muted" }, "None with a cost."));
  byId(listId).replaceChildren(...entries);
}

/**
 * @param {FunctionDetail} detail
 * @param {Totals} totals
 */
function showCosts({ self, total, callers, callees }, totals) {
  /** @type {(label: string, value: number) => HTMLElement} */
  const cost = (label, value) => {
    const share = value ? shareText(value, totals) : "";
    const text = `${label} ${formatRounded(totals.unit, value)}${share && ` (${share})`}`;
    return element("span", { title: formatExact(totals.unit, value) }, text);
  };
  byId("function-cost").replaceChildren(cost("Total", total), " · ", cost("Self", self));
  showNeighbours("callers", callers, totals);
  showNeighbours("callees", callees, totals);
}

/**
 * Adds a line to a parameter that holds several, and deselects the function, which that takes out of the stacks.
 * @param {"hide" | "suppress"} parameter
 * @param {string} line
 */
function addFilterLine(parameter, line) {
  const lines = new Set(currentState()[parameter]?.split("\n")).add(line);
  updateState({ [parameter]: [...lines].join("\n"), function: undefined });
}

/** The view of callers always has a function, so closing the panel leaves that view too. */
function closePanel() {
  const { view } = currentState();
  updateState({ function: undefined, view: view === "callers" ? undefined : view });
}

export class FunctionPanel {
  #traceId;
  #summary;
  #listings;
  #requests = {
    detail: new LatestRequest({ isDeferred: true }),
    curve: new LatestRequest({ isDeferred: true }),
    blocks: new LatestRequest({ isDeferred: true }),
  };
  #name = "";
  /** The name is that of a root or of a kind of block, and not of a function. */
  #isHolder = false;
  /** The function and the query that were last requested, as JSON. */
  #requested = "";
  /** @type {Totals | undefined} */
  #totals;
  /** @type {string[]} */
  #costliestStack = [];
  /** @type {TimelineChart | undefined} Its live bytes over the whole trace. */
  #curve;

  /**
   * @param {Subject} trace
   * @param {Summary} summary
   * @param {Caller} caller
   * @param {() => string[]} selectedPath gives the names down to the selected row, if one is
   */
  constructor(trace, summary, caller, selectedPath) {
    this.#traceId = trace.id;
    this.#summary = summary;
    this.#listings = new SourceListings(trace, caller);
    const path = () => (selectedPath().at(-1) === this.#name ? selectedPath() : [this.#name]);
    byId("function-close").onclick = closePanel;
    byId("focus").onclick = () => updateState(this.#isHolder ? { holder: path().join("\n") } : { focus: this.#name });
    byId("who-holds").onclick = () => showWhoHolds(this.#name, summary);
    byId("who-allocated").onclick = () => showWhoAllocated(path());
    byId("hide").onclick = () => addFilterLine("hide", this.#name);
    // A pattern ends at its first dollar sign, which the names of clang's lambdas have.
    byId("suppress").onclick = () => addFilterLine("suppress", `leak:^${this.#name.replaceAll("$", "*")}$`);
    copyOnClick(byId("copy-stack"), () => this.#costliestStack.join("\n"));
    redrawOnChange(byId("curve-box"), () => this.#drawCurve());
  }

  /**
   * Shows the function, or the list of top functions if there is none.
   * @param {string | undefined} name
   * @param {State} state with its defaults filled in
   * @param {Totals | undefined} totals of the stacks, unless there are none
   */
  show(name, state, totals) {
    const isShown = Boolean(name && totals);
    byId("top-panel").hidden = isShown;
    byId("function-panel").hidden = !isShown;
    const query = queryOf(state);
    const wanted = JSON.stringify([name, query]);
    if (!name || !totals || (wanted === this.#requested && totals === this.#totals)) return;
    this.#name = name;
    this.#isHolder = isByHolder(state.metric);
    this.#requested = wanted;
    this.#totals = totals;
    this.#costliestStack = [];

    Object.assign(byId("function-name"), { textContent: shorten(name), title: name });
    byId("callers-title").textContent = `${this.#isHolder ? "Holders of" : "Callers of"} ${shorten(name)}`;
    byId("callees-title").textContent = `${this.#isHolder ? "Held by" : "Called by"} ${shorten(name)}`;
    byId("suppress").hidden = !["leaked_bytes", "unreachable_bytes"].includes(state.metric ?? "");
    // A service keeps the totals of holders and of stacks, and not which block is in both.
    const isService = Boolean(this.#summary.service);
    byId("who-holds").hidden = this.#isHolder || !this.#summary.snapshot_totals || isService;
    byId("who-allocated").hidden = !this.#isHolder || !this.#summary.heap || isService;
    showShortestPaths([]);
    byId("function-cost").textContent = "Loading…";
    for (const id of ["source", "blocks", "callers", "callees"]) byId(id).replaceChildren();
    byId("curve-section").hidden = true;

    this.#loadDetail(name, query, totals);
    if (this.#summary.heap && !this.#isHolder) this.#loadHeap(name, query);
    else for (const request of [this.#requests.blocks, this.#requests.curve]) request.abort();
  }

  /**
   * @param {string} name
   * @param {Query} query
   * @param {Totals} totals
   */
  #loadDetail(name, query, totals) {
    void this.#requests.detail.run(
      async (options) => {
        const detail = await fetchJson("GET traces/{id}/function", { id: this.#traceId, ...query, name }, options);
        return { detail, listings: await this.#listings.render(detail.lines, totals.unit) };
      },
      ({ detail, listings }) => {
        this.#costliestStack = detail.stack;
        showCosts(detail, totals);
        showShortestPaths(detail.paths ?? []);
        byId("source").replaceChildren(...listings);
        scrollToCostliestLine(byId("side-panel"));
      },
      (error) => (byId("function-cost").textContent = messageOf(error)),
    );
  }

  /**
   * Loads the histograms of its blocks in the range, and its curve over the whole trace.
   * @param {string} name
   * @param {Query} query
   */
  #loadHeap(name, { process, thread, from, to }) {
    const selection = { id: this.#traceId, process, thread, focus: name };
    /** @type {(error: unknown) => void} */
    const showError = (error) => byId("blocks").replaceChildren(messageOf(error));
    if (!this.#summary.service) {
      void this.#requests.blocks.run(
        (options) => fetchJson("GET traces/{id}/blocks", { ...selection, from, to }, options),
        showBlockHistograms,
        showError,
      );
    }
    if (!this.#summary.timed) return;
    void this.#requests.curve.run(
      (options) => fetchText("GET traces/{id}/timeline", { ...selection, steps: String(CURVE_STEPS) }, options),
      (json) => {
        this.#curve?.free();
        this.#curve = new TimelineChart(json);
        byId("curve-section").hidden = false;
        this.#drawCurve();
      },
      showError,
    );
  }

  #drawCurve() {
    const box = byId("curve-box");
    if (!this.#curve || !box.clientWidth) return;
    const peak = this.#curve.drawSparkline(painterFor(typedById("curve", HTMLCanvasElement), box));
    byId("curve-top").textContent =
      `whole ${this.#summary.service ? "range" : "trace"}, up to ${formatRounded("bytes", peak)}`;
    byId("curve-section").hidden = peak === 0;
  }
}
