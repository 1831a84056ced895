// How a function or a call looks, wherever it appears.

import { span } from "./dom.js";
import { exact, percent } from "./format.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/**
 * @typedef {{ name: string, shortName: string, origin: string, place: string, fullPlace: string, own: number,
 *   total: number, isMatch: boolean, depth: number, isOpen: boolean | null }} Item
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
 * @param {Item} item
 * @param {number} value
 * @param {Overview} overview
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
