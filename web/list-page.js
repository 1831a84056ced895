import { Latest, ask, queryString } from "./api.js";
import { byId, element, span, typed } from "./dom.js";
import { acceptFiles } from "./file-drop.js";
import { dated, exact, rounded } from "./format.js";
import { complain, offerProjects, showBar } from "./frame.js";
import { labelChip, statusChip, titleOf } from "./status.js";
import { TrendView } from "./trend-view.js";
import init from "./viewer.js";

/** @typedef {import("./api.js").Trace} Trace */

const TYPING_MS = 200;
const loading = new Latest();
/** @type {import("./api.js").Parameters} */
let filters = {};
let pageCount = 1;
let refresh = 0;
/** @type {Trace[]} */
let ticked = [];
/** @type {Trace[]} */
let listed = [];
/** @type {(trace: Trace) => number} */
const rank = (trace) => listed.findIndex(({ id }) => id === trace.id);

/**
 * @param {Trace} trace
 * @returns {HTMLElement}
 */
function tick(trace) {
  const box = element("input", { type: "checkbox", ariaLabel: "Compare", disabled: trace.status !== "ready" });
  box.checked = ticked.some(({ id }) => id === trace.id);
  box.onchange = () => {
    ticked = [...ticked.filter(({ id }) => id !== trace.id), ...(box.checked ? [trace] : [])];
    const button = typed("compare", HTMLButtonElement);
    Object.assign(button, { hidden: ticked.length === 0, disabled: ticked.length !== 2 });
    button.textContent = ticked.length === 2 ? "Compare" : "Tick two to compare";
    const [before, after] = ticked.toSorted((a, b) => a.uploaded_at.localeCompare(b.uploaded_at) || rank(b) - rank(a));
    button.onclick = () => location.assign(`/compare${queryString({ before: before?.id, after: after?.id })}`);
  };
  return box;
}

/**
 * @param {Trace} trace
 * @returns {HTMLElement}
 */
function row(trace) {
  const { summary, project } = trace;
  const title = titleOf(trace);
  const labels = Object.entries(trace.labels).map(([key, value]) => labelChip(key, value));
  /** @type {(unit: string, value: number | null | undefined, isEstimate?: boolean) => HTMLElement} */
  const figure = (unit, value, isEstimate = summary?.estimated) =>
    element("td", { className: "number", title: exact(unit, value) }, (isEstimate ? "≈ " : "") + rounded(unit, value));
  if (trace.pinned) labels.unshift(span("chip pinned", "pinned"));
  const link = element("a", { href: `/traces/${trace.id}${queryString({ search: filters.function })}` }, title);
  const note = trace.note ? [element("div", { className: "note", title: trace.note }, trace.note)] : [];
  return element(
    "tr",
    {},
    element("td", { className: "tick" }, tick(trace)),
    element("td", { className: "lead", title }, link, ...note),
    element("td", {}, element("a", { className: "muted", href: `/${queryString({ project })}` }, project)),
    element("td", { className: "labels" }, span("chips", ...labels)),
    element("td", {}, statusChip(trace)),
    figure("nanoseconds", summary?.duration_ns || null, false),
    figure("bytes", summary?.heap?.peak_bytes),
    figure("bytes", summary?.heap?.leaked_bytes),
    figure("count", summary?.heap?.allocations),
    element("td", { className: "number muted", title: trace.uploaded_at }, dated(trace.uploaded_at)),
  );
}

/**
 * @param {RequestInit} options
 * @returns {Promise<{ traces: Trace[], hasMore: boolean }>}
 */
async function fetchPages(options) {
  /** @type {Trace[]} */
  const traces = [];
  /** @type {string | undefined} */
  let after;
  for (let page = 0; page < pageCount && (page === 0 || after); page++) {
    const answer = await ask("traces", { ...filters, metric: undefined, after }, options);
    traces.push(...answer.traces);
    after = answer.next;
  }
  return { traces, hasMore: Boolean(after) };
}

/** @param {{ traces: Trace[], hasMore: boolean }} list */
function show({ traces, hasMore }) {
  listed = traces;
  byId("rows").replaceChildren(...traces.map(row));
  byId("traces").hidden = traces.length === 0;
  const isFiltered = Boolean(filters.label ?? filters.search ?? filters.function);
  byId("empty").hidden = traces.length > 0 || isFiltered;
  byId("no-match").hidden = traces.length > 0 || !isFiltered;
  byId("more").hidden = !hasMore;
  clearTimeout(refresh);
  if (traces.length === 0 || traces.some(({ status }) => status === "queued" || status === "indexing")) {
    refresh = setTimeout(load, 1000);
  }
}

function load() {
  void loading.run(fetchPages, show, complain);
}

/** @param {import("./api.js").Parameters} change */
function choose(change) {
  history.pushState(null, "", `/${queryString({ ...filters, ...change })}`);
  follow();
}

/** The URL holds the filters. */
function follow() {
  const url = new URLSearchParams(location.search);
  const names = ["project", "label", "search", "function", "metric"];
  [filters, pageCount] = [Object.fromEntries(names.map((name) => [name, url.get(name) || undefined])), 1];
  for (const name of ["search", "function"]) typed(name, HTMLInputElement).value = filters[name] ?? "";
  const remove = { className: "chip", title: "Remove", onclick: () => choose({ label: undefined }) };
  byId("filters").replaceChildren(...(filters.label ? [element("button", remove, `${filters.label} ×`)] : []));
  offerProjects(filters.project).catch(complain);
  trend.show(filters);
  load();
}

function connectFilters() {
  const [search, name] = [typed("search", HTMLInputElement), typed("function", HTMLInputElement)];
  const [project, suggesting] = [typed("project", HTMLSelectElement), new Latest()];
  let typing = 0;
  project.onchange = () => choose({ project: project.value });
  search.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => choose({ search: search.value }), TYPING_MS);
  };
  name.onchange = () => choose({ function: name.value });
  name.oninput = () => {
    if (!name.value) return choose({ function: undefined });
    void suggesting.run(
      (options) => ask("functions", { project: filters.project, search: name.value }, options),
      (/** @type {string[]} */ names) => byId("function-names").replaceChildren(...names.map((it) => new Option(it))),
      complain,
    );
  };
  byId("more").onclick = () => {
    pageCount++;
    load();
  };
  addEventListener("popstate", follow);
}

await init();
const trend = new TrendView((metric) => choose({ metric }));
showBar().then(({ role, proof }) => {
  const token = proof === "open" ? "" : "MEMTRACE_TOKEN=… ";
  byId("first-command").textContent = `${token}memtrace-record --upload --server ${location.origin} -- ./your-program`;
  byId("uploading").hidden = role === "read";
}, complain);
acceptFiles(() => filters.project, load);
connectFilters();
follow();
