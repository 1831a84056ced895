// The keys that work anywhere on a trace's page. The list for users is in trace.html.

import { byId, typed } from "./dom.js";
import { current, update } from "./state.js";

const search = typed("search", HTMLInputElement);

/** @param {string} view */
function go(view) {
  const tab = document.querySelector(`#tabs [data-view="${view}"]:not([hidden])`);
  if (!(tab instanceof HTMLElement)) return;
  tab.click();
  // So that the arrows work at once.
  byId({ flame: "flame", calls: "calls", callers: "neighbours" }[view] ?? "table-body").focus();
}

/** @param {string} id of a button of the selected function */
function act(id) {
  if (!byId("function-panel").hidden) byId(id).click();
}

/** @type {Record<string, () => void>} */
const KEYS = {
  1: () => go("flame"),
  2: () => go(current().view === "top-down" ? "bottom-up" : "top-down"),
  3: () => go("functions"),
  4: () => go("callers"),
  5: () => go("calls"),
  f: () => act("focus"),
  h: () => act("hide"),
  "/": () => search.select(),
  "?": () => byId("keys").togglePopover(),
};

/** @param {boolean} isSearching */
function backOut(isSearching) {
  const state = current();
  if (isSearching) update({ search: undefined });
  else if (state.zoom || state.function) update({ zoom: undefined, function: undefined });
  else update(state.search ? { search: undefined } : { from: undefined, to: undefined });
  search.blur();
}

export function connectKeys() {
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (key === "Escape" && !document.querySelector(":popover-open")) return backOut(target === search);
    const isTyping = target instanceof Element && target.matches("textarea, select, [type=search]");
    if (isTyping || !Object.hasOwn(KEYS, key)) return;
    event.preventDefault();
    KEYS[key]?.();
  });
}
