// A function's lines with their costs, and their text where the user has uploaded it.

import { ask } from "./api.js";
import { element, span } from "./dom.js";
import { exact, place, rounded } from "./format.js";

/** @typedef {{ file: string, line: number, value: number }} Line */

const MAX_LINES = 12;
const CONTEXT = 2;

/**
 * @param {Line[]} costs of one file
 * @param {string[] | undefined} text
 * @param {string} unit
 * @returns {HTMLElement}
 */
function listing(costs, text, unit) {
  const reach = text ? CONTEXT : 0;
  const near = costs.flatMap(({ line }) => Array.from({ length: 2 * reach + 1 }, (_, index) => line - reach + index));
  const valueAt = new Map(costs.map(({ line, value }) => [line, value]));
  const numbers = [...new Set(near)]
    .filter((line) => valueAt.has(line) || text?.[line - 1] !== undefined)
    .sort((a, b) => a - b);
  const filled = numbers.map((line) => text?.[line - 1] ?? "").filter((line) => line.trim());
  const indent = Math.min(...filled.map((line) => line.length - line.trimStart().length));
  const rows = numbers.map((line, index) => {
    const [value, isApart] = [valueAt.get(line), text && index > 0 && numbers[index - 1] !== line - 1];
    const cost = element(
      "span",
      { className: "number", title: value ? exact(unit, value) : "" },
      value ? rounded(unit, value) : "",
    );
    const className = [value && text && "costly", isApart && "apart"].filter(Boolean).join(" ");
    return element(
      "div",
      { className },
      cost,
      span("number muted", text ? String(line) : `line ${line}`),
      span("", text?.[line - 1]?.slice(indent) ?? ""),
    );
  });
  return element("div", { className: "listing" }, ...rows);
}

export class Listings {
  #route = "";
  /** @type {{ path: string, is_stored: boolean }[] | undefined} */
  #files;
  /** @type {Map<string, string[]>} */
  #texts = new Map();

  /** @param {string} route */
  constructor(route) {
    this.#route = route;
  }

  /**
   * @param {Line[]} lines the costliest first
   * @param {string} unit
   * @returns {Promise<HTMLElement[]>}
   */
  async of(lines, unit) {
    const files = (this.#files ??= await ask(`${this.#route}/sources`));
    const [shown, parts] = [lines.slice(0, MAX_LINES), /** @type {HTMLElement[]} */ ([])];
    let isMissing = false;
    for (const path of new Set(shown.map(({ file }) => file))) {
      const known = files?.find((/** @type {{ path: string }} */ it) => it.path === path);
      if (known?.is_stored && !this.#texts.has(path))
        this.#texts.set(path, (await ask(`${this.#route}/source`, { path })).text.split(/\r?\n/));
      isMissing ||= known?.is_stored === false;
      const costs = shown.filter(({ file }) => file === path);
      parts.push(
        element("h3", { title: path }, place({ file: path, line: null })),
        listing(costs, this.#texts.get(path), unit),
      );
    }
    const notes = [
      lines.length > shown.length && `${lines.length - shown.length} cheaper lines are not listed.`,
      isMissing && "Upload or view with --sources DIR to see the code.",
    ];
    return [...parts, element("p", { className: "muted" }, notes.filter(Boolean).join(" "))];
  }
}
