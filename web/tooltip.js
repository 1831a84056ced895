import { byId, element, span } from "./dom.js";

const GAP = 14;

/**
 * @param {{ clientX: number, clientY: number }} point
 * @param {string} title
 * @param {string} subtitle
 * @param {[string, string][]} lines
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
  // Measured in the corner, where nothing squeezes it.
  Object.assign(tooltip.style, { left: "0", top: "0" });
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const left = clientX + GAP + width < innerWidth ? clientX + GAP : Math.max(0, clientX - GAP - width);
  const top = clientY + GAP + height < innerHeight ? clientY + GAP : Math.max(0, clientY - GAP - height);
  Object.assign(tooltip.style, { left: `${left}px`, top: `${top}px` });
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}
