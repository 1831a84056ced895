// The headline figures of the selection. Each is also a button that shows the stacks of its metric.

import { byId, element } from "../lib/dom.js";
import { formatExact, formatRounded } from "../lib/format.js";
import { updateState } from "../lib/url-state.js";
import { headlineFigures } from "../viewer.js";

/** @import { Summary } from "../openapi.js" */

/**
 * @typedef {{ label: string, unit: string, value: number | null, metric: string | null, isEstimate: boolean }} Figure
 *   as in viewer-wasm/src/figures.rs
 */

/**
 * @param {Figure} figure
 * @param {string | undefined} shownMetric
 * @returns {HTMLElement}
 */
function figureButton({ label, unit, value, metric, isEstimate }, shownMetric) {
  const properties = {
    className: "figure",
    title: (isEstimate ? "Estimated from samples: " : "") + formatExact(unit, value),
    disabled: metric === null || value === null,
    ariaPressed: String(metric === shownMetric),
    onclick: () => updateState({ metric: metric ?? undefined }),
  };
  const text = (isEstimate ? "≈ " : "") + formatRounded(unit, value);
  return element("button", properties, element("span", {}, label), element("b", {}, text));
}

/**
 * @param {string | undefined} summaryJson the selection's {@link Summary}, unless the server has refused the selection
 * @param {string | undefined} shownMetric
 */
export function showHeadlineFigures(summaryJson, shownMetric) {
  /** @type {Figure[]} */
  const figures = summaryJson ? JSON.parse(headlineFigures(summaryJson)) : [];
  byId("figures").replaceChildren(...figures.map((figure) => figureButton(figure, shownMetric)));
}
