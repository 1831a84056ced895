// What the trace page shows. It lives in the URL, under the API's parameter names, so that a link shares it and Back
// undoes it.

import { queryString } from "./api.js";

const NAMES = /** @type {const} */ (["metric", "from", "to", "process", "thread", "fold", "view", "search"]);

/** @typedef {Partial<Record<(typeof NAMES)[number], string>>} State */

/** @type {(state: State) => void} */
let listener = () => {};

/** @returns {State} */
export function current() {
  const url = new URLSearchParams(location.search);
  return Object.fromEntries(NAMES.map((name) => [name, url.get(name) || undefined]));
}

/**
 * @param {State} change
 * @param {{ isTyping?: boolean }} options typing makes no step in the history for each key
 */
export function update(change, { isTyping = false } = {}) {
  const search = queryString({ ...current(), ...change });
  if (search !== location.search)
    history[isTyping ? "replaceState" : "pushState"](null, "", location.pathname + search);
  listener(current());
}

/** @param {(state: State) => void} onChange is also called at once */
export function watch(onChange) {
  listener = onChange;
  addEventListener("popstate", () => listener(current()));
  listener(current());
}
