// The list of traces, with its filters, its trend and uploads. It keeps itself up to date.

import { fetchJson } from "../lib/api.js";
import { uploadCommand } from "../lib/commands.js";
import { byId, element, typedById } from "../lib/dom.js";
import { LatestRequest } from "../lib/latest-request.js";
import { currentFilters, updateFilters, watchFilters } from "../lib/list-filters.js";
import { Poller } from "../lib/poller.js";
import init from "../viewer.js";
import { enableFileUpload } from "../views/file-upload.js";
import { showNavigationBar } from "../views/navigation-bar.js";
import { clearError, showError } from "../views/notice.js";
import { showProjectMenu } from "../views/project-menu.js";
import { TraceTable } from "../views/trace-table.js";
import { TrendView } from "../views/trend-chart.js";

/** @import { Caller, Trace } from "../openapi.js" */

/** @typedef {{ traces: Trace[], hasMore: boolean }} TraceList */

const TYPING_DELAY_MS = 200;
/** The user is waiting while there is no trace yet, or while one is being indexed. */
const POLL_INTERVAL_MS = { waiting: 1000, idle: 4000 };

const searchInput = typedById("search", HTMLInputElement);
const functionInput = typedById("function", HTMLInputElement);
const poller = new Poller({
  load: fetchTraces,
  onResult: showTraces,
  onError: showError,
  isWaiting: ({ traces }) =>
    traces.length === 0 || traces.some(({ status }) => status === "queued" || status === "indexing"),
  intervalMs: POLL_INTERVAL_MS,
});
/** How many of the API's pages the list shows. */
let pageCount = 1;
/** The URL's filters and the list that was last shown for them, as JSON. */
let shown = "";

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
    const page = await fetchJson("GET traces", { ...currentFilters(), metric: undefined, after }, options);
    traces.push(...page.traces);
    after = page.next ?? undefined;
    if (!after) break;
  }
  return { traces, hasMore: Boolean(after) };
}

/** @param {TraceList} list */
function showTraces({ traces, hasMore }) {
  clearError();
  const filters = currentFilters();
  const content = JSON.stringify([filters, traces]);
  if (content === shown) return;
  shown = content;
  const isEmpty = traces.length === 0;
  const isFiltered = Boolean(filters.label.length || filters.search || filters.function);
  table.show(traces);
  byId("empty").hidden = !isEmpty || isFiltered;
  byId("no-match").hidden = !isEmpty || !isFiltered;
  byId("more").hidden = !hasMore;
  showProjectMenu(filters.project).catch(showError);
  trend.load();
}

/** @param {Caller} caller */
function showFilters(caller) {
  const { project, label: labels, search = "", function: name = "" } = currentFilters();
  pageCount = 1;
  // The URL has the trimmed text, and the user may be about to type the next word.
  if (searchInput.value.trim() !== search) searchInput.value = search;
  if (functionInput.value.trim() !== name) functionInput.value = name;
  const chips = labels.map((label) => {
    const onclick = () => updateFilters({ label: labels.filter((other) => other !== label) });
    return element("button", { className: "chip", title: `Remove ${label}`, onclick }, `× ${label}`);
  });
  byId("filters").replaceChildren(...chips);
  byId("first-command").textContent = uploadCommand(
    "memtrace-record --upload",
    { caller, project },
    "-- ./your-program",
  );
  poller.refresh();
}

function enableFilterControls() {
  const projectMenu = typedById("project", HTMLSelectElement);
  projectMenu.onchange = () => updateFilters({ project: projectMenu.value });
  byId("clear-filters").onclick = () => updateFilters({ label: [], search: undefined, function: undefined });

  let typingTimer = 0;
  searchInput.oninput = () => {
    clearTimeout(typingTimer);
    typingTimer = setTimeout(() => updateFilters({ search: searchInput.value.trim() }, "search"), TYPING_DELAY_MS);
  };

  const suggestionsRequest = new LatestRequest();
  functionInput.onchange = () => updateFilters({ function: functionInput.value.trim() });
  functionInput.oninput = () => {
    const search = functionInput.value;
    if (!search) return updateFilters({ function: undefined });
    void suggestionsRequest.run(
      (options) => fetchJson("GET functions", { project: currentFilters().project, search }, options),
      (names) => byId("function-names").replaceChildren(...names.map((name) => new Option(name))),
      showError,
    );
  };
}

await init();
const trend = new TrendView();
const table = new TraceTable((traces) => location.assign(trend.comparisonOf(traces)));
enableFileUpload(
  () => currentFilters().project,
  () => poller.refresh(),
);
enableFilterControls();
byId("more").onclick = () => {
  pageCount++;
  poller.refresh();
};
showNavigationBar().then((caller) => {
  byId("uploading").hidden = caller.role === "read";
  watchFilters(() => showFilters(caller));
}, showError);
