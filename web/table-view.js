// The two call trees and the function table.

import { byId, element, span } from "./dom.js";
import { rounded } from "./format.js";
import { describeOnHover, shareBar } from "./items.js";
import { ROW_HEIGHT, rowsOnScreen } from "./rows.js";
import { current, update } from "./state.js";

/** @typedef {import("./items.js").Item} Item */

const INDENT = 12;

export class TableView {
  #body = byId("table-body");
  #headers = [...byId("table-head").querySelectorAll("button")];
  /** @type {import("./items.js").Answer | undefined} */
  #answer;
  #view = "";
  #column = "own";
  #selected = -1;
  /** @type {string | undefined} */
  #function;

  constructor() {
    new ResizeObserver(() => this.#render()).observe(this.#body);
    this.#body.onscroll = () => this.#render();
    this.#body.onkeydown = (event) => this.#press(event);
    for (const header of this.#headers) header.onclick = () => update({ sort: header.dataset.column });
  }

  /**
   * @param {import("./items.js").Answer | undefined} answer none hides the view
   * @param {import("./state.js").State} state
   */
  show(answer, { view = "", sort = "own", rows, function: name }) {
    byId("table").hidden = !answer;
    if (answer !== this.#answer || view !== this.#view) [this.#selected, this.#body.scrollTop] = [-1, 0];
    [this.#answer, this.#view, this.#column, this.#function] = [answer, view, sort, name];
    answer?.explorer.setToggled(view, Uint32Array.from(rows?.split(".") ?? [], Number));
    const isSortable = view === "functions";
    for (const header of this.#headers) {
      header.disabled = !isSortable;
      const order = header.dataset.column === "name" ? "ascending" : "descending";
      header.ariaSort = header.dataset.column === (isSortable ? this.#column : "total") ? order : null;
    }
    answer?.explorer.sortFunctions(this.#column);
    this.#render();
  }

  #render() {
    if (!this.#answer) return;
    const { explorer, overview } = this.#answer;
    const rows = byId("table-rows");
    const [first, length] = rowsOnScreen(this.#body, rows, explorer.rowCount(this.#view));
    /** @type {Item[]} */
    const items = JSON.parse(explorer.rows(this.#view, first, length));
    // Deep in a tree, indentation counts from the shallowest row on screen, so that names stay in view.
    const base = Math.max(0, Math.min(...items.map(({ depth }) => depth)) - 4);
    rows.replaceChildren(...items.map((item, offset) => this.#row(item, first + offset, base, overview)));
  }

  /**
   * @param {Item} item
   * @param {number} index
   * @param {number} baseDepth
   * @param {import("./items.js").Overview} overview
   * @returns {HTMLElement}
   */
  #row(item, index, baseDepth, overview) {
    const isTree = this.#view !== "functions";
    const name = span("name", isTree ? span("twisty") : "", span(`key ${item.origin}`, item.shortName));
    name.style.paddingLeft = `min(${(item.depth - baseDepth) * INDENT}px, 70%)`;
    describeOnHover(name, item, overview);
    const cells = [
      name,
      span("place muted", item.place),
      span("number", item.own ? rounded(overview.unit, item.own) : ""),
      span("number", rounded(overview.unit, item.total)),
      shareBar(item, isTree || this.#column === "total" ? item.total : item.own, overview),
    ];
    for (const cell of cells) cell.role = "gridcell";
    const properties = {
      className: item.isMatch && isTree ? "row match" : "row",
      role: "row",
      ariaLevel: String(item.depth + 1),
      ariaExpanded: item.isOpen === null ? null : String(item.isOpen),
      ariaSelected: String(item.name === this.#function && (this.#selected < 0 || index === this.#selected)),
      onclick: () => this.#select(index, true),
    };
    return element("div", properties, ...cells);
  }

  /**
   * @param {number} index
   * @param {boolean} toggles
   */
  #select(index, toggles) {
    if (!this.#answer) return;
    this.#selected = Math.max(0, Math.min(index, this.#answer.explorer.rowCount(this.#view) - 1));
    const top = this.#selected * ROW_HEIGHT;
    this.#body.scrollTop = Math.min(Math.max(this.#body.scrollTop, top + ROW_HEIGHT - this.#body.clientHeight), top);
    /** @type {Item | undefined} */
    const item = JSON.parse(this.#answer.explorer.rows(this.#view, this.#selected, 1))[0];
    const toggled = [current().rows, toggles && item?.isOpen !== null ? String(this.#selected) : ""];
    update({ function: item?.name, rows: toggled.filter(Boolean).join(".") }, { isTyping: Boolean(this.#function) });
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const index = Math.max(0, this.#selected);
    /** @type {Item | undefined} */
    const item = JSON.parse(this.#answer?.explorer.rows(this.#view, index, 1) ?? "[]")[0];
    if (event.key === "ArrowDown") this.#select(this.#selected + 1, false);
    else if (event.key === "ArrowUp") this.#select(index - 1, false);
    else if (event.key === "ArrowRight") this.#select(index + (item?.isOpen ? 1 : 0), item?.isOpen === false);
    else if (event.key === "ArrowLeft") this.#select(index, item?.isOpen === true);
    else if (event.key === "Enter") this.#select(index, true);
    else return;
    event.preventDefault();
  }
}
