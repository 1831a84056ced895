// The controls above the stacks. They only change the state; `showToolbar` reflects it.

import { showChips } from "./chips.js";
import { byId, element, typed } from "./dom.js";
import { current, update } from "./state.js";

/** @typedef {{ id: number, name: string, weight: number }} Member a process or a thread */

const MAX_OPTIONS = 300;
const tabs = [...byId("tabs").querySelectorAll("button")];
const search = typed("search", HTMLInputElement);
const fold = typed("fold", HTMLInputElement);

/**
 * @param {Member[]} members
 * @param {(member: Member) => [value: string, label: string]} describe
 * @returns {HTMLOptionElement[]} one for each value, the busiest first
 */
function optionsFor(members, describe) {
  /** @type {Map<string, { label: string, weight: number }>} */
  const groups = new Map();
  for (const member of members) {
    const [value, label] = describe(member);
    if (value) groups.set(value, { label, weight: member.weight + (groups.get(value)?.weight ?? 0) });
  }
  const busiest = [...groups].sort(([, a], [, b]) => b.weight - a.weight).slice(0, MAX_OPTIONS);
  return busiest.map(([value, { label }]) => new Option(label, value));
}

/**
 * @param {"process" | "thread"} id
 * @param {string} all
 * @param {Member[]} members
 * @param {string | undefined} chosen
 */
function showFilter(id, all, members, chosen) {
  const select = typed(id, HTMLSelectElement);
  const byNumber = optionsFor(members, (member) => [String(member.id), `${member.id} ${member.name}`]);
  select.replaceChildren(
    new Option(all, ""),
    element("optgroup", { label: "By name" }, ...optionsFor(members, ({ name }) => [name, name])),
    element("optgroup", { label: "By id" }, ...byNumber),
  );
  if (chosen && ![...select.options].some(({ value }) => value === chosen)) select.append(new Option(chosen));
  select.value = chosen ?? "";
  select.hidden = byNumber.length < 2 && !chosen;
}

/**
 * @param {import("./state.js").State} state with its defaults filled in
 * @param {import("./api.js").Process[]} processes
 */
export function showToolbar(state, processes) {
  for (const tab of tabs) tab.ariaSelected = String(tab.dataset.view === state.view);
  typed("metric", HTMLSelectElement).value = state.metric ?? "";
  fold.checked = state.fold !== "false";
  search.value = state.search ?? "";

  /** @type {(thread: import("./api.js").Thread) => Member} */
  const member = ({ tid, name, allocations, samples }) => ({ id: tid, name, weight: allocations + samples });
  const owners = processes.flatMap(({ pid, name, threads }) => threads.map((it) => ({ ...member(it), id: pid, name })));
  const chosen = processes.filter(({ pid, name }) => !state.process || [String(pid), name].includes(state.process));
  const threads = chosen.flatMap((process) => process.threads.map(member));
  showFilter("process", "All processes", owners, state.process);
  showFilter("thread", "All threads", threads, state.thread);
  showChips(state);
}

/** @param {import("./api.js").Metric[]} metrics */
export function connectToolbar(metrics) {
  const metric = typed("metric", HTMLSelectElement);
  metric.replaceChildren(...metrics.map(({ name, label }) => new Option(label, name)));
  metric.onchange = () => update({ metric: metric.value });
  const [process, thread] = [typed("process", HTMLSelectElement), typed("thread", HTMLSelectElement)];
  process.onchange = () => update({ process: process.value, thread: undefined });
  thread.onchange = () => update({ thread: thread.value });
  for (const tab of tabs) tab.onclick = () => update({ view: tab.dataset.view });
  fold.onchange = () => update({ fold: String(fold.checked) });
  search.oninput = () => update({ search: search.value }, { isTyping: Boolean(current().search) });
}
