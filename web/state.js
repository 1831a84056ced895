// What a trace or a comparison shows. It lives in the URL, under the API's parameter names, so that a link shares it and Back
// undoes it.

import { queryString } from "./api.js";

/** These decide the stacks. */
const QUERY = /** @type {const} */ (["metric", "from", "to", "process", "thread", "fold", "focus", "hide", "suppress"]);
const LOOK = /** @type {const} */ (["view", "search", "function", "chart", "window", "zoom", "rows", "sort"]);
const NAMES = /** @type {const} */ (["before", "after", ...QUERY, ...LOOK]);

/** @typedef {Partial<Record<(typeof NAMES)[number], string>>} State */

/** @type {(state: State) => void} */
let listener = () => {};

/** @returns {State} */
export function current() {
  const url = new URLSearchParams(location.search);
  return Object.fromEntries(NAMES.map((name) => [name, url.get(name) || undefined]));
}

/**
 * @param {State} state
 * @returns {State} the part that the API takes
 */
export function queryOf(state) {
  return Object.fromEntries(QUERY.map((name) => [name, state[name]]));
}

/**
 * @param {State} state
 * @param {import("./api.js").Summary} summary
 * @param {string | undefined} metric
 * @returns {string} the user's choice, or else the metric's default
 */
export function foldOf(state, { metrics }, metric) {
  return state.fold ?? String(metrics.some(({ name, folds }) => name === metric && folds));
}

/**
 * @param {State} state
 * @returns {State} a change that leaves nothing else
 */
export function only(state) {
  return Object.fromEntries(NAMES.map((name) => [name, state[name]]));
}

/**
 * @param {State} change
 * @param {{ isTyping?: boolean }} options typing makes no step in the history for each key
 */
export function update(change, { isTyping = false } = {}) {
  const [old, next] = [current(), { ...current(), ...change }];
  // Places in one tree mean nothing in another.
  const isOtherTree = QUERY.some((name) => old[name] !== (next[name] || undefined));
  if (isOtherTree) next.zoom = change.zoom;
  if (isOtherTree || old.view !== next.view) next.rows = change.rows;
  const search = queryString(next);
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

/**
 * Adds a line to a parameter that holds several.
 * @param {"hide" | "suppress"} name
 * @param {string} line
 */
export function addLine(name, line) {
  update({ [name]: [...new Set([...(current()[name]?.split("\n") ?? []), line])].join("\n"), function: undefined });
}
