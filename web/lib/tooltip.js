// The page's one tooltip.

import { byId, element, span } from "./dom.js";

/** @typedef {[label: string, value: string]} TooltipLine */
/** @typedef {{ clientX: number, clientY: number }} Point */

const POINTER_GAP_PX = 14;

/**
 * @param {number} pointer
 * @param {number} size
 * @param {number} windowSize
 * @returns {number} where the tooltip starts on one axis: after the pointer if it fits there, or else before it
 */
function besidePointer(pointer, size, windowSize) {
  const after = pointer + POINTER_GAP_PX;
  return after + size < windowSize ? after : Math.max(0, pointer - POINTER_GAP_PX - size);
}

/**
 * @param {Point} point
 * @param {string} title
 * @param {string} subtitle
 * @param {TooltipLine[]} lines
 */
export function showTooltip({ clientX, clientY }, title, subtitle, lines) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(
    element("div", { className: "title" }, title),
    element("div", { className: "muted" }, subtitle),
    ...lines.map(([label, value]) =>
      element("div", { className: "line" }, span("muted", label), span("number", value)),
    ),
  );
  // It is measured in the corner, where the window's edge does not squeeze it.
  Object.assign(tooltip.style, { left: "0", top: "0" });
  tooltip.hidden = false;
  const left = besidePointer(clientX, tooltip.offsetWidth, innerWidth);
  const top = besidePointer(clientY, tooltip.offsetHeight, innerHeight);
  Object.assign(tooltip.style, { left: `${left}px`, top: `${top}px` });
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}
