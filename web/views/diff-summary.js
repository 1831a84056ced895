// The outcome of a comparison in words: the change of the total, its culprits, and the reasons to doubt it.

import { byId, element, span } from "../lib/dom.js";
import { formatChange, formatLocation, formatPercent, formatRounded } from "../lib/format.js";
import { shorten } from "../viewer.js";

/** @import { Change, Diff } from "../openapi.js" */

/**
 * @param {{ before: number, after: number }} cost
 * @param {string} unit
 * @returns {HTMLElement} the difference, coloured by its direction
 */
export function differenceSpan({ before, after }, unit) {
  const node = span("number", formatChange(unit, after - before));
  node.classList.toggle("worse", after > before);
  node.classList.toggle("better", after < before);
  return node;
}

/**
 * @param {Change} change
 * @param {string} unit
 * @returns {HTMLElement}
 */
function culpritSentence(change, unit) {
  const name = element("b", {}, shorten(change.function));
  return element(
    "div",
    {},
    differenceSpan(change, unit),
    " comes from ",
    name,
    " ",
    span("muted", formatLocation(change)),
  );
}

/** @param {Diff | undefined} diff undefined clears the verdict and the culprits */
export function showDiffSummary(diff) {
  if (!diff) {
    byId("verdict").replaceChildren();
    byId("culprits").hidden = true;
    return;
  }
  const { before, after, culprits, warnings, functions } = diff;
  const { unit } = diff.metric;
  const totals = `${formatRounded(unit, before)} → ${formatRounded(unit, after)} `;
  const share = before > 0 && after !== before ? ` (${formatPercent(after - before, before)})` : "";
  byId("verdict").replaceChildren(totals, differenceSpan(diff, unit), share);

  const sentences = culprits.map((change) => culpritSentence(change, unit));
  byId("culprits").replaceChildren(...(functions.length ? sentences : ["No function changed."]));
  // Only an increase has culprits.
  byId("culprits").hidden = functions.length > 0 && after <= before;
  byId("diagnostics").replaceChildren(...warnings.map((warning) => element("div", {}, `Caution: ${warning}.`)));
  byId("diagnostics").hidden = warnings.length === 0;
}
