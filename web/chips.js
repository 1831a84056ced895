// The filters that are in force, each removable.

import { byId, element } from "./dom.js";
import { update } from "./state.js";
import { shorten } from "./viewer.js";

/**
 * @param {import("./state.js").State} state
 * @param {("from" | "to")[]} range where no timeline shows it
 */
export function showChips(state, range = []) {
  const names = /** @type {const} */ ([...range, "process", "thread", "focus", "hide", "suppress"]);
  const labels = {
    from: "From",
    to: "To",
    process: "Process",
    thread: "Thread",
    focus: "Focus",
    hide: "Folded",
    suppress: "Suppressed",
  };
  const chips = names.flatMap((name) => {
    const lines = state[name]?.split("\n") ?? [];
    return lines.map((line) => {
      const onclick = () => update({ [name]: lines.filter((other) => other !== line).join("\n") });
      const text = `× ${labels[name]}: ${name === "focus" || name === "hide" ? shorten(line) : line}`;
      return element("button", { className: "chip", title: `Remove ${line}`, onclick }, text);
    });
  });
  byId("chips").replaceChildren(...chips);
  byId("chips").hidden = chips.length === 0;
}
