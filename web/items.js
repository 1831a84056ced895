// How a function or a call looks, wherever it appears.

import { element, span } from "./dom.js";
import { exact, percent, rounded, signed } from "./format.js";
import { update } from "./state.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/**
 * @typedef {{ name: string, shortName: string, origin: string, place: string, fullPlace: string, own: number,
 *   total: number, sides: [number, number] | null, isMatch: boolean, depth: number, isOpen: boolean | null }} Item
 * @typedef {{ unit: string, total: number, weight: number, hasNegatives: boolean, isPruned: boolean,
 *   omittedFunctions: number }} Overview
 * @typedef {{ explorer: import("./viewer.js").Explorer, overview: Overview }} Answer
 */

/**
 * @param {number} value
 * @param {Overview} overview
 * @returns {string} empty where growth and shrinkage mix, since a share of their sum would mislead
 */
export function shareText(value, overview) {
  return overview.hasNegatives ? "" : percent(value, overview.weight);
}

/**
 * @param {{ origin: string }} item
 * @param {number} value
 * @param {{ weight: number }} overview
 * @returns {HTMLElement}
 */
export function shareBar(item, value, overview) {
  const bar = span(`share ${value < 0 ? "shrunk" : item.origin}`);
  bar.style.setProperty("--share", `${(100 * Math.abs(value)) / (overview.weight || 1)}%`);
  return bar;
}

/**
 * @param {{ clientX: number, clientY: number }} point
 * @param {Item} item
 * @param {Overview} overview
 */
export function describeItem(point, item, overview) {
  if (item.sides) return showTooltip(point, item.name, item.fullPlace, changeLines(overview.unit, ...item.sides));
  /** @type {(value: number) => string} */
  const text = (value) => [exact(overview.unit, value), shareText(value, overview)].filter(Boolean).join(" · ");
  showTooltip(point, item.name, item.fullPlace, [
    ["Total", text(item.total)],
    ["Self", text(item.own)],
  ]);
}

/**
 * @param {HTMLElement} node
 * @param {Item} item
 * @param {Overview} overview
 */
export function describeOnHover(node, item, overview) {
  node.onpointermove = (event) => describeItem(event, item, overview);
  node.onpointerleave = hideTooltip;
}

/**
 * @param {string} unit
 * @param {number} before
 * @param {number} after
 * @returns {[string, string][]}
 */
export function changeLines(unit, before, after) {
  return [
    ["Before", exact(unit, before)],
    ["After", exact(unit, after)],
    ["Change", signed(unit, after - before)],
  ];
}

/**
 * An entry of a `.ranking`. A click selects its function.
 * @param {{ name: string, shortName: string, origin: string, place: string, isMatch?: boolean }} item
 * @param {number} value
 * @param {Overview} overview
 * @returns {HTMLElement}
 */
export function rankingEntry(item, value, overview) {
  const button = element(
    "button",
    { className: item.isMatch ? "match" : "", onclick: () => update({ function: item.name }) },
    span("name", item.shortName),
    span("number", rounded(overview.unit, value)),
    span("place muted", item.place),
    span("number muted", shareText(value, overview)),
    shareBar(item, value, overview),
  );
  return element("li", {}, button);
}
