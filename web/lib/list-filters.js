// The filters of a page with a list. They live in the URL, and each control changes its own and keeps the others.

import { opensElsewhere } from "./dom.js";
import { navigate } from "./history.js";
import { queryString } from "./query-string.js";

/**
 * @typedef {{ project?: string, label: string[], search?: string, function?: string, metric?: string }} Filters
 *   `metric` is that of the trend
 */

let listener = () => {};

/** @returns {Filters} */
export function currentFilters() {
  const url = new URLSearchParams(location.search);
  /** @type {(name: string) => string | undefined} */
  const get = (name) => url.get(name)?.trim() || undefined;
  const label = url.getAll("label").filter(Boolean);
  return {
    project: url.get("project") || undefined,
    label,
    search: get("search"),
    function: get("function"),
    metric: get("metric"),
  };
}

/**
 * @param {Partial<Filters>} change
 * @returns {string}
 */
export function urlWith(change) {
  return location.pathname + queryString({ ...currentFilters(), ...change });
}

/**
 * @param {Partial<Filters>} change
 * @param {string} [gesture] as in history.js
 */
export function updateFilters(change, gesture) {
  navigate(queryString({ ...currentFilters(), ...change }), gesture);
  listener();
}

/**
 * Makes a link to the list change the filters in place, so that the ticks stay.
 * @param {HTMLAnchorElement} link
 * @returns {HTMLAnchorElement}
 */
export function filterLink(link) {
  link.onclick = (event) => {
    if (opensElsewhere(event)) return;
    event.preventDefault();
    navigate(link.search);
    listener();
  };
  return link;
}

/** @param {() => void} onChange is also called at once */
export function watchFilters(onChange) {
  listener = onChange;
  addEventListener("popstate", onChange);
  onChange();
}
