// The controls above a trace's stacks: the tabs of the views, the menus of processes and threads, and the filter chips.

import { byId, element, typedById } from "../lib/dom.js";
import { formatRounded } from "../lib/format.js";
import { isByHolder } from "../lib/metrics.js";
import { currentState, updateState } from "../lib/url-state.js";
import { showFilterChips } from "./filter-chips.js";
import { StackControls } from "./stack-controls.js";

/** @import { State } from "../lib/url-state.js" */
/** @import { MetricInfo, ProcessInfo, ThreadInfo } from "../openapi.js" */

/** @typedef {{ value: string, label: string, weight: number }} Choice */

const MAX_OPTIONS = 300;

/**
 * @param {Choice[]} choices
 * @returns {HTMLOptionElement[]} one for each distinct value, the heaviest first
 */
function mergedOptions(choices) {
  /** @type {Map<string, Choice>} */
  const byValue = new Map();
  for (const choice of choices.filter(({ value }) => value)) {
    const earlierWeight = byValue.get(choice.value)?.weight ?? 0;
    byValue.set(choice.value, { ...choice, weight: earlierWeight + choice.weight });
  }
  const heaviest = [...byValue.values()].sort((a, b) => b.weight - a.weight).slice(0, MAX_OPTIONS);
  return heaviest.map(({ value, label }) => new Option(label, value));
}

/**
 * Fills the menu of processes or threads, and hides it where there is nothing to choose.
 * @param {HTMLSelectElement} select
 * @param {string} allLabel
 * @param {{ id: number, name: string, weight: number, detail?: string }[]} entries in which ids and names may repeat
 * @param {string | undefined} chosen
 */
function showFilterMenu(select, allLabel, entries, chosen) {
  const nameOptions = mergedOptions(entries.map(({ name, weight }) => ({ value: name, label: name, weight })));
  const idOptions = mergedOptions(
    entries.map(({ id, name, weight, detail = "" }) => ({
      value: String(id),
      label: `${id} ${name}${detail}`,
      weight,
    })),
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

/**
 * @param {ProcessInfo} process
 * @returns {string} the figures that were measured, to follow its name
 */
function memoryOf({ peak_bytes, live_bytes, peak_pss_bytes, peak_rss_bytes }) {
  const sizes = { "peak heap": peak_bytes, "at its end": live_bytes, PSS: peak_pss_bytes, RSS: peak_rss_bytes };
  return Object.entries(sizes)
    .map(([label, bytes]) => (typeof bytes === "number" ? ` · ${label} ${formatRounded("bytes", bytes)}` : ""))
    .join("");
}

/**
 * @param {ProcessInfo} process
 * @returns {string}
 */
function killedMark({ ending }) {
  return ending && typeof ending === "object" ? " (killed)" : "";
}

/**
 * @param {ProcessInfo} process
 * @returns {number} its place in the menu: its peak heap, or without a heap its samples
 */
function weightOf({ peak_bytes, threads }) {
  return peak_bytes ?? threads.reduce((sum, thread) => sum + eventCountOf(thread), 0);
}

export class Toolbar {
  #tabs = [...byId("tabs").querySelectorAll("button")];
  #processMenu = typedById("process", HTMLSelectElement);
  #threadMenu = typedById("thread", HTMLSelectElement);
  #controls;
  #processes;
  #menuLabels;

  /**
   * @param {MetricInfo[]} metrics
   * @param {ProcessInfo[]} processes
   */
  constructor(metrics, processes) {
    this.#controls = new StackControls(metrics);
    this.#processes = processes;
    this.#menuLabels = metrics.map(({ label }) => label);
    this.#processMenu.onchange = () => updateState({ process: this.#processMenu.value, thread: undefined });
    this.#threadMenu.onchange = () => updateState({ thread: this.#threadMenu.value });
    for (const tab of this.#tabs) tab.onclick = () => updateState({ view: tab.dataset.view });
    byId("holders-tab").hidden = !metrics.some(({ name }) => isByHolder(name));
    byId("holders-tab").onclick = () => {
      const keepsMetric = isByHolder(currentState().metric);
      updateState({ view: "holders", ...(keepsMetric ? {} : { metric: "held_bytes", function: undefined }) });
    };
  }

  /**
   * Says at which moment the stacks are, if the selection's metric has another label than the menu has.
   * @param {MetricInfo[]} metrics those of the selection
   */
  showMoment(metrics) {
    const relabelled = metrics.find(({ label }) => !this.#menuLabels.includes(label));
    byId("moment").textContent = relabelled?.label ?? "";
    byId("moment").hidden = !relabelled;
  }

  /** @param {State} state with its defaults filled in */
  show(state) {
    for (const tab of this.#tabs) tab.ariaSelected = String(tab.dataset.view === state.view);
    this.#controls.show(state);

    const processEntries = this.#processes.map((process) => ({
      id: process.pid,
      name: process.name,
      weight: weightOf(process),
      detail: killedMark(process) + memoryOf(process),
    }));
    // Where several processes had one id, a finding adds a number to it, as in "41:2".
    const chosenPid = state.process?.split(":")[0];
    const threadEntries = this.#processes
      .filter(({ pid, name }) => !state.process || name === state.process || String(pid) === chosenPid)
      .flatMap(({ threads }) => threads)
      .map((thread) => ({ id: thread.tid, name: thread.name, weight: eventCountOf(thread) }));
    showFilterMenu(this.#processMenu, "All processes", processEntries, state.process);
    showFilterMenu(this.#threadMenu, "All threads", threadEntries, state.thread);
    showFilterChips(state, ["metric", "fold", "fold_plumbing", "from", "to"]);
  }
}
