// The selected function: its costs and source at the right, and its callers and callees.

import { Latest, ask, request } from "./api.js";
import { showBlocks } from "./blocks.js";
import { keepDrawn, painterFor } from "./canvas.js";
import { byId, copyOnClick, element, messageOf } from "./dom.js";
import { exact, rounded } from "./format.js";
import { rankingEntry, shareText } from "./items.js";
import { Listings } from "./listings.js";
import { addLine, current, queryOf, update } from "./state.js";
import { TimelineChart, shorten } from "./viewer.js";

/**
 * @typedef {{ function: { name: string, module: string, origin: string }, value: number }} Neighbour
 * @typedef {{ self: number, total: number, lines: import("./listings.js").Line[], callers: Neighbour[],
 *   callees: Neighbour[], stack: string[] }} Detail
 * @typedef {import("./items.js").Overview} Overview
 */

/**
 * @param {string} id
 * @param {Neighbour[]} all
 * @param {Overview} overview
 */
function showNeighbours(id, all, overview) {
  const entries = all.map(({ function: { name, module, origin }, value }) =>
    rankingEntry({ name, shortName: shorten(name), origin, place: module }, value, overview),
  );
  byId(id).replaceChildren(...(all.length ? entries : [element("p", { className: "muted" }, "None with a cost.")]));
}

export class FunctionView {
  #route = "";
  #hasHeap = false;
  #isTimed = false;
  #listings;
  #loading = { detail: new Latest(), curve: new Latest(), blocks: new Latest() };
  #name = "";
  #asked = "";
  /** @type {Overview | undefined} */
  #overview;
  /** @type {string[]} */
  #stack = [];
  /** @type {TimelineChart | undefined} */
  #curve;

  /**
   * @param {string} route
   * @param {import("./api.js").Summary} summary
   */
  constructor(route, { heap, timed }) {
    [this.#route, this.#hasHeap, this.#isTimed] = [route, Boolean(heap), timed];
    this.#listings = new Listings(route);
    byId("function-close").onclick = () =>
      update({ function: undefined, view: current().view === "callers" ? undefined : current().view });
    byId("focus").onclick = () => update({ focus: this.#name });
    byId("hide").onclick = () => addLine("hide", this.#name);
    byId("suppress").onclick = () => addLine("suppress", `leak:^${this.#name}$`);
    copyOnClick(byId("copy-stack"), () => this.#stack.join("\n"));
    keepDrawn(byId("curve-box"), () => this.#drawCurve());
  }

  /**
   * @param {string | undefined} name
   * @param {import("./state.js").State} state with its defaults filled in
   * @param {Overview | undefined} overview of the stacks, unless there are none
   */
  show(name, state, overview) {
    const isShown = Boolean(name && overview);
    [byId("top-panel").hidden, byId("function-panel").hidden] = [isShown, !isShown];
    const query = queryOf(state);
    const asked = JSON.stringify([name, query]);
    if (!name || !overview || (asked === this.#asked && overview === this.#overview)) return;
    [this.#name, this.#asked, this.#overview, this.#stack] = [name, asked, overview, []];
    Object.assign(byId("function-name"), { textContent: shorten(name), title: name });
    byId("callers-title").textContent = `Callers of ${shorten(name)}`;
    byId("callees-title").textContent = `Called by ${shorten(name)}`;
    byId("suppress").hidden = state.metric !== "leaked_bytes";
    byId("function-cost").textContent = "Loading…";
    for (const id of ["source", "blocks", "callers", "callees"]) byId(id).replaceChildren();
    byId("curve-section").hidden = true;

    void this.#loading.detail.run(
      async (options) => {
        /** @type {Detail} */
        const detail = await ask(`${this.#route}/function`, { ...query, name }, options);
        return { detail, listings: await this.#listings.of(detail.lines, overview.unit) };
      },
      ({ detail, listings }) => {
        this.#present(detail, overview);
        byId("source").replaceChildren(...listings);
      },
      (error) => (byId("function-cost").textContent = messageOf(error)),
    );
    if (this.#hasHeap) this.#loadHeap({ process: query.process, thread: query.thread, focus: name }, query);
  }

  /**
   * @param {Detail} detail
   * @param {Overview} overview
   */
  #present({ self, total, callers, callees, stack }, overview) {
    /** @type {(label: string, value: number) => HTMLElement} */
    const figure = (label, value) => {
      const share = value ? shareText(value, overview) : "";
      const text = `${label} ${rounded(overview.unit, value)}${share && ` (${share})`}`;
      return element("span", { title: exact(overview.unit, value) }, text);
    };
    byId("function-cost").replaceChildren(figure("Total", total), " · ", figure("Self", self));
    this.#stack = stack;
    showNeighbours("callers", callers, overview);
    showNeighbours("callees", callees, overview);
  }

  /**
   * @param {import("./api.js").Parameters} stacks
   * @param {import("./state.js").State} range
   */
  #loadHeap(stacks, { from, to }) {
    /** @type {(error: unknown) => void} */
    const fail = (error) => byId("blocks").replaceChildren(messageOf(error));
    void this.#loading.blocks.run(
      (options) => ask(`${this.#route}/blocks`, { ...stacks, from, to }, options),
      showBlocks,
      fail,
    );
    if (!this.#isTimed) return;
    void this.#loading.curve.run(
      async (options) => (await request(`${this.#route}/timeline`, { ...stacks, steps: "150" }, options)).text(),
      (json) => {
        this.#curve?.free();
        [this.#curve, byId("curve-section").hidden] = [new TimelineChart(json), false];
        this.#drawCurve();
      },
      fail,
    );
  }

  #drawCurve() {
    const [box, canvas] = [byId("curve-box"), byId("curve")];
    if (!this.#curve || !box.clientWidth || !(canvas instanceof HTMLCanvasElement)) return;
    const top = this.#curve.drawSmall(painterFor(canvas, box));
    byId("curve-top").textContent = `whole trace, up to ${rounded("bytes", top)}`;
    byId("curve-section").hidden = top === 0;
  }
}
