// The menu of links that download the selection in other tools' formats.

import { apiUrl } from "../lib/api.js";
import { byId, element, span } from "../lib/dom.js";
import { EXPORTERS } from "../tables.js";

/** @import { Query } from "../lib/url-state.js" */
/** @import { Trace } from "../openapi.js" */

/**
 * @param {string} href
 * @param {string} label
 * @param {string} hint
 * @returns {HTMLElement}
 */
function menuLink(href, label, hint) {
  return element("a", { href }, label, span("muted", hint));
}

/**
 * @param {Trace} trace
 * @param {Query} query
 */
export function showExportMenu({ id, exports = [] }, query) {
  const links = EXPORTERS.filter(({ name }) => exports.includes(name)).map((exporter) => {
    const selection = exporter.takesSelection ? query : {};
    const href = apiUrl("GET traces/{id}/export", { id, ...selection, format: exporter.name });
    return menuLink(href, exporter.label, exporter.opensIn);
  });
  links.push(menuLink(apiUrl("GET traces/{id}/raw", { id }), "Original file", "as uploaded"));
  byId("exports").replaceChildren(...links);
  byId("export-button").hidden = false;
}
