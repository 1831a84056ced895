// The controls above a trace's stacks: the tabs of the views, the menus of processes and threads, and the filter chips.

import { byId, element, typedById } from "../lib/dom.js";
import { updateState } from "../lib/url-state.js";
import { showFilterChips } from "./filter-chips.js";
import { StackControls } from "./stack-controls.js";

/** @import { State } from "../lib/url-state.js" */
/** @import { MetricInfo, ProcessInfo, ThreadInfo } from "../openapi.js" */

/** @typedef {{ value: string, label: string, eventCount: number }} Choice */

const MAX_OPTIONS = 300;

/**
 * @param {Choice[]} choices
 * @returns {HTMLOptionElement[]} one for each distinct value, the busiest first
 */
function mergedOptions(choices) {
  /** @type {Map<string, Choice>} */
  const byValue = new Map();
  for (const choice of choices.filter(({ value }) => value)) {
    const earlierCount = byValue.get(choice.value)?.eventCount ?? 0;
    byValue.set(choice.value, { ...choice, eventCount: earlierCount + choice.eventCount });
  }
  const busiest = [...byValue.values()].sort((a, b) => b.eventCount - a.eventCount).slice(0, MAX_OPTIONS);
  return busiest.map(({ value, label }) => new Option(label, value));
}

/**
 * Fills the menu of processes or threads, and hides it where there is nothing to choose.
 * @param {HTMLSelectElement} select
 * @param {string} allLabel
 * @param {{ id: number, name: string, eventCount: number }[]} entries in which ids and names may repeat
 * @param {string | undefined} chosen
 */
function showFilterMenu(select, allLabel, entries, chosen) {
  const nameOptions = mergedOptions(entries.map(({ name, eventCount }) => ({ value: name, label: name, eventCount })));
  const idOptions = mergedOptions(
    entries.map(({ id, name, eventCount }) => ({ value: String(id), label: `${id} ${name}`, eventCount })),
  );
  select.replaceChildren(
    new Option(allLabel, ""),
    element("optgroup", { label: "By name" }, ...nameOptions),
    element("optgroup", { label: "By id" }, ...idOptions),
  );
  if (chosen && ![...select.options].some(({ value }) => value === chosen)) select.append(new Option(chosen));
  select.value = chosen ?? "";
  select.hidden = idOptions.length < 2 && !chosen;
}

/**
 * @param {ThreadInfo} thread
 * @returns {number}
 */
function eventCountOf({ allocations, samples }) {
  return allocations + samples;
}

export class Toolbar {
  #tabs = [...byId("tabs").querySelectorAll("button")];
  #processMenu = typedById("process", HTMLSelectElement);
  #threadMenu = typedById("thread", HTMLSelectElement);
  #controls;
  #processes;

  /**
   * @param {MetricInfo[]} metrics
   * @param {ProcessInfo[]} processes
   */
  constructor(metrics, processes) {
    this.#controls = new StackControls(metrics);
    this.#processes = processes;
    this.#processMenu.onchange = () => updateState({ process: this.#processMenu.value, thread: undefined });
    this.#threadMenu.onchange = () => updateState({ thread: this.#threadMenu.value });
    for (const tab of this.#tabs) tab.onclick = () => updateState({ view: tab.dataset.view });
  }

  /** @param {State} state with its defaults filled in */
  show(state) {
    for (const tab of this.#tabs) tab.ariaSelected = String(tab.dataset.view === state.view);
    this.#controls.show(state);

    const processEntries = this.#processes.flatMap(({ pid, name, threads }) =>
      threads.map((thread) => ({ id: pid, name, eventCount: eventCountOf(thread) })),
    );
    const threadEntries = this.#processes
      .filter(({ pid, name }) => !state.process || [String(pid), name].includes(state.process))
      .flatMap(({ threads }) => threads)
      .map((thread) => ({ id: thread.tid, name: thread.name, eventCount: eventCountOf(thread) }));
    showFilterMenu(this.#processMenu, "All processes", processEntries, state.process);
    showFilterMenu(this.#threadMenu, "All threads", threadEntries, state.thread);
    showFilterChips(state, ["metric", "fold", "from", "to"]);
  }
}
