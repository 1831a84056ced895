// The line for progress and errors on the pages about the server as a whole.

import { byId, messageOf } from "../lib/dom.js";

/**
 * @param {string} text is empty to hide the notice
 * @param {{ isError?: boolean }} options
 */
export function showNotice(text, { isError = false } = {}) {
  Object.assign(byId("notice"), { textContent: text, hidden: !text, className: isError ? "notice bad" : "notice" });
}

/** @param {unknown} error */
export function showError(error) {
  showNotice(messageOf(error), { isError: true });
}
