// The list of traces, with its filters, its trend and uploads. The URL holds the filters.

import { fetchJson, queryString } from "../lib/api.js";
import { byId, element, typedById } from "../lib/dom.js";
import { LatestRequest } from "../lib/latest-request.js";
import init from "../viewer.js";
import { enableFileUpload } from "../views/file-upload.js";
import { showNavigationBar } from "../views/navigation-bar.js";
import { showError } from "../views/notice.js";
import { showProjectMenu } from "../views/project-menu.js";
import { TraceTable } from "../views/trace-table.js";
import { TrendView } from "../views/trend-chart.js";

/** @import { Caller, Trace } from "../openapi.js" */

/** @typedef {Partial<Record<(typeof FILTER_NAMES)[number], string>>} Filters */
/** @typedef {{ traces: Trace[], hasMore: boolean }} TraceList */

const FILTER_NAMES = /** @type {const} */ (["project", "label", "search", "function", "metric"]);
const TYPING_DELAY_MS = 200;
const POLL_INTERVAL_MS = 1000;

const searchInput = typedById("search", HTMLInputElement);
const functionInput = typedById("function", HTMLInputElement);
const listRequest = new LatestRequest();
const table = new TraceTable();
/** @type {Filters} */
let filters = {};
/** How many of the API's pages the list shows. */
let pageCount = 1;
let pollTimer = 0;

/**
 * @param {RequestInit} options
 * @returns {Promise<TraceList>}
 */
async function fetchTraces(options) {
  const traces = [];
  /** @type {string | undefined} */
  let after;
  for (let index = 0; index < pageCount; index++) {
    // The metric is that of the trend, and must not narrow the list.
    const page = await fetchJson("GET traces", { ...filters, metric: undefined, after }, options);
    traces.push(...page.traces);
    after = page.next ?? undefined;
    if (!after) break;
  }
  return { traces, hasMore: Boolean(after) };
}

/** @param {TraceList} list */
function showTraces({ traces, hasMore }) {
  const isEmpty = traces.length === 0;
  const isFiltered = Boolean(filters.label ?? filters.search ?? filters.function);
  table.show(traces, filters.function);
  byId("empty").hidden = !isEmpty || isFiltered;
  byId("no-match").hidden = !isEmpty || !isFiltered;
  byId("more").hidden = !hasMore;
  // The list keeps itself up to date while the user waits for a first trace, or for one to be indexed.
  clearTimeout(pollTimer);
  if (isEmpty || traces.some(({ status }) => status === "queued" || status === "indexing")) {
    pollTimer = setTimeout(loadTraces, POLL_INTERVAL_MS);
  }
}

function loadTraces() {
  void listRequest.run(fetchTraces, showTraces, showError);
}

/** @param {Filters} change */
function updateFilters(change) {
  history.pushState(null, "", `/${queryString({ ...filters, ...change })}`);
  applyUrl();
}

function applyUrl() {
  const url = new URLSearchParams(location.search);
  filters = Object.fromEntries(FILTER_NAMES.map((name) => [name, url.get(name) || undefined]));
  pageCount = 1;
  searchInput.value = filters.search ?? "";
  functionInput.value = filters.function ?? "";
  const chip = { className: "chip", title: "Remove", onclick: () => updateFilters({ label: undefined }) };
  byId("filters").replaceChildren(...(filters.label ? [element("button", chip, `${filters.label} ×`)] : []));
  showProjectMenu(filters.project).catch(showError);
  trend.show(filters);
  loadTraces();
}

function enableFilterControls() {
  const projectMenu = typedById("project", HTMLSelectElement);
  projectMenu.onchange = () => updateFilters({ project: projectMenu.value });

  let typingTimer = 0;
  searchInput.oninput = () => {
    clearTimeout(typingTimer);
    typingTimer = setTimeout(() => updateFilters({ search: searchInput.value }), TYPING_DELAY_MS);
  };

  const suggestionsRequest = new LatestRequest();
  functionInput.onchange = () => updateFilters({ function: functionInput.value });
  functionInput.oninput = () => {
    if (!functionInput.value) return updateFilters({ function: undefined });
    void suggestionsRequest.run(
      (options) => fetchJson("GET functions", { project: filters.project, search: functionInput.value }, options),
      (names) => byId("function-names").replaceChildren(...names.map((name) => new Option(name))),
      showError,
    );
  };
}

/** @param {Caller} caller */
function showUploadHints({ role, proof }) {
  const token = proof === "open" ? "" : "MEMTRACE_TOKEN=… ";
  byId("first-command").textContent = `${token}memtrace-record --upload --server ${location.origin} -- ./your-program`;
  byId("uploading").hidden = role === "read";
}

await init();
const trend = new TrendView((metric) => updateFilters({ metric }));
showNavigationBar().then(showUploadHints, showError);
enableFileUpload(() => filters.project, loadTraces);
enableFilterControls();
byId("more").onclick = () => {
  pageCount++;
  loadTraces();
};
addEventListener("popstate", applyUrl);
applyUrl();
