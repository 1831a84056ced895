// What stands in place of a trace or a comparison while it loads, or if it cannot be shown.

import { byId } from "../lib/dom.js";

/**
 * @param {string} title
 * @param {string} text
 */
export function showPlaceholder(title, text) {
  byId("waiting-title").textContent = title;
  byId("waiting-text").textContent = text;
  byId("waiting").hidden = false;
  byId("page").hidden = true;
}

export function hidePlaceholder() {
  byId("waiting").hidden = true;
  byId("page").hidden = false;
}
