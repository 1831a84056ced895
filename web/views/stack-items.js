// How a function or a call looks, wherever it appears: its share, its tooltip and its entry in a ranking.

import { element, span } from "../lib/dom.js";
import { formatChange, formatExact, formatPercent, formatRounded } from "../lib/format.js";
import { hideTooltip, showTooltip } from "../lib/tooltip.js";
import { updateState } from "../lib/url-state.js";
import { StackExplorer } from "../viewer.js";

/** @import { Point, TooltipLine } from "../lib/tooltip.js" */

/**
 * @typedef {{ before: number, after: number }} BeforeAfter
 * @typedef {{ name: string, shortName: string, origin: string, location: string, fullLocation: string, own: number,
 *   total: number, beforeAfter: BeforeAfter | null, isMatch: boolean, depth: number, isOpen: boolean | null }} Item
 *   as in viewer-wasm/src/stacks/item.rs
 * @typedef {{ unit: string, total: number, weight: number, hasNegatives: boolean, isPruned: boolean,
 *   omittedFunctions: number }} Totals as in viewer-wasm/src/stacks/explorer.rs
 * @typedef {{ explorer: StackExplorer, totals: Totals }} Stacks
 */

/**
 * @param {Uint8Array} payload the response of the API's `stacks` or `overlay`
 * @returns {Stacks} whose explorer the caller must free
 */
export function decodeStacks(payload) {
  const explorer = new StackExplorer(payload);
  return { explorer, totals: JSON.parse(explorer.totals()) };
}

/**
 * @param {number} value
 * @param {Totals} totals
 * @returns {string} empty where growth and shrinkage mix, since a share of their sum would mislead
 */
export function shareText(value, totals) {
  return totals.hasNegatives ? "" : formatPercent(value, totals.weight);
}

/**
 * @param {string} origin decides the colour
 * @param {number} value
 * @param {number} whole
 * @returns {HTMLElement}
 */
export function shareBar(origin, value, whole) {
  const bar = span(`share ${value < 0 ? "shrunk" : origin}`);
  bar.style.setProperty("--share", `${(100 * Math.abs(value)) / (whole || 1)}%`);
  return bar;
}

/**
 * @param {string} unit
 * @param {BeforeAfter} cost
 * @returns {TooltipLine[]}
 */
export function changeLines(unit, { before, after }) {
  return [
    ["Before", formatExact(unit, before)],
    ["After", formatExact(unit, after)],
    ["Change", formatChange(unit, after - before)],
  ];
}

/**
 * @param {Item} item
 * @param {Totals} totals
 * @returns {TooltipLine[]}
 */
function costLines(item, totals) {
  /** @type {(value: number) => string} */
  const text = (value) => [formatExact(totals.unit, value), shareText(value, totals)].filter(Boolean).join(" · ");
  return [
    ["Total", text(item.total)],
    ["Self", text(item.own)],
  ];
}

/**
 * @param {Point} point
 * @param {Item} item
 * @param {Totals} totals
 */
export function showItemTooltip(point, item, totals) {
  const lines = item.beforeAfter ? changeLines(totals.unit, item.beforeAfter) : costLines(item, totals);
  showTooltip(point, item.name, item.fullLocation, lines);
}

/**
 * @param {HTMLElement} node
 * @param {Item} item
 * @param {Totals} totals
 */
export function addItemTooltip(node, item, totals) {
  node.onpointermove = (event) => showItemTooltip(event, item, totals);
  node.onpointerleave = hideTooltip;
}

/**
 * An entry of a `.ranking`. A click selects its function.
 * @param {{ name: string, shortName: string, origin: string, location: string, isMatch?: boolean }} item
 * @param {number} value
 * @param {Totals} totals
 * @returns {HTMLElement}
 */
export function rankingEntry(item, value, totals) {
  const button = element(
    "button",
    { className: item.isMatch ? "match" : "", onclick: () => updateState({ function: item.name }) },
    span("name", item.shortName),
    span("number", formatRounded(totals.unit, value)),
    span("place muted", item.location),
    span("number muted", shareText(value, totals)),
    shareBar(item.origin, value, totals.weight),
  );
  return element("li", {}, button);
}
