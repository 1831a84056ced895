// The page of one trace. It waits until the trace is indexed, and then keeps its views in step with the URL.

import { fetchBytes, fetchJson, fetchText } from "../lib/api.js";
import { Clock } from "../lib/clock.js";
import { byId, copyOnClick, messageOf, typedById } from "../lib/dom.js";
import { LatestRequest } from "../lib/latest-request.js";
import { defaultMetric, foldsByDefault } from "../lib/metrics.js";
import { currentState, queryOf, watchState } from "../lib/url-state.js";
import init from "../viewer.js";
import { CallChartView } from "../views/call-chart.js";
import { enableCompareMenu } from "../views/compare-menu.js";
import { showExportMenu } from "../views/export-menu.js";
import { FindingsList } from "../views/findings.js";
import { showHeadlineFigures } from "../views/headline-figures.js";
import { enableKeyboardShortcuts } from "../views/keyboard-shortcuts.js";
import { hidePlaceholder, showPlaceholder } from "../views/placeholder.js";
import { StacksPanel } from "../views/stacks-panel.js";
import { TimelineView } from "../views/timeline.js";
import { Toolbar } from "../views/toolbar.js";
import { showTraceHeader } from "../views/trace-header.js";
import { enableTraceNotes } from "../views/trace-notes.js";

/** @import { Query, State } from "../lib/url-state.js" */
/** @import { ProcessInfo, Summary, Trace } from "../openapi.js" */

/** The first is the default, unless the trace has a call chart. */
const STACK_VIEWS = ["flame", "top-down", "bottom-up", "functions", "callers"];
const POLL_INTERVAL_MS = { first: 100, max: 1000 };

/**
 * @param {string} id
 * @returns {Promise<Trace>} once it is ready or has failed
 */
async function waitUntilIndexed(id) {
  for (let interval = POLL_INTERVAL_MS.first; ; interval = Math.min(POLL_INTERVAL_MS.max, interval * 1.3)) {
    const trace = await fetchJson("GET traces/{id}", { id });
    if (trace.status === "ready" || trace.status === "failed") return trace;
    const title = trace.status === "queued" ? "Waiting to be indexed…" : "Indexing…";
    showPlaceholder(title, "This page opens the trace when it is ready.");
    Object.assign(typedById("progress", HTMLProgressElement), { hidden: false, value: trace.progress ?? 0 });
    await new Promise((resolve) => setTimeout(resolve, interval));
  }
}

/**
 * @param {State} state
 * @param {Summary} summary
 * @returns {State} with a view, a metric and a choice of folding
 */
function withDefaults(state, summary) {
  const views = summary.flow?.span ? ["calls", ...STACK_VIEWS] : STACK_VIEWS;
  const view = views.find((name) => name === state.view) ?? views[0];
  const hasRange = Boolean(state.from || state.to);
  const metric = state.metric ?? defaultMetric(summary, { hasRange, isCallChart: view === "calls" });
  return { ...state, view, metric, fold: state.fold ?? String(foldsByDefault(summary, metric)) };
}

class TracePage {
  #trace;
  /** The summary of the whole trace. */
  #summary;
  /** The last summary that arrived for a selection. Suppressions can change its findings. */
  #selectionSummary;
  /** @type {TimelineView | undefined} */
  #timeline;
  /** @type {CallChartView | undefined} */
  #callChart;
  #toolbar;
  #stacksPanel;
  #findings = new FindingsList();
  #request = new LatestRequest();
  /** The query that was last requested, as JSON. */
  #requestedQuery = "";
  #isLoading = false;
  /** The parts of the state that the toolbar last showed, as JSON. */
  #shownControls = "";

  /**
   * @param {Trace} trace
   * @param {Summary} summary
   * @param {ProcessInfo[]} processes
   */
  constructor(trace, summary, processes) {
    this.#trace = trace;
    this.#summary = summary;
    this.#selectionSummary = summary;
    const clock = new Clock(summary);
    byId("timeline-box").hidden = !summary.timed;
    byId("chart-head").hidden = !summary.timed;
    if (summary.timed) this.#timeline = new TimelineView(trace.id, summary, clock);
    else byId("range").textContent = "This file has no times, so there is no timeline.";
    if (summary.flow?.span) {
      const [start = 0, end = 0] = summary.flow.span;
      this.#callChart = new CallChartView(trace.id, clock, { start, end });
    }
    this.#stacksPanel = new StacksPanel(trace.id, summary);
    this.#toolbar = new Toolbar(summary.metrics, processes);
  }

  /** @param {State} urlState */
  show(urlState) {
    const state = withDefaults(urlState, this.#summary);
    const query = queryOf(state);
    this.#findings.show(this.#selectionSummary);
    // The controls are rebuilt only if they change, so that a zoom in the flame graph costs little more than its
    // drawing.
    const controls = JSON.stringify([query, state.view, state.search]);
    if (controls !== this.#shownControls) {
      this.#shownControls = controls;
      this.#toolbar.show(state);
      showExportMenu(this.#trace, query);
    }
    this.#timeline?.show(state);
    this.#callChart?.show(state);

    // While new stacks load, the old ones stay as they are, dimmed: the new state's function and units may not fit
    // them.
    const isFirstQuery = !this.#requestedQuery;
    const isNewQuery = JSON.stringify(query) !== this.#requestedQuery;
    if (isFirstQuery || (!isNewQuery && !this.#isLoading)) this.#stacksPanel.show(state);
    if (isNewQuery) this.#load(query);
  }

  /** @param {boolean} isLoading */
  #setLoading(isLoading) {
    this.#isLoading = isLoading;
    byId("stacks").ariaBusy = String(isLoading);
    byId("figures").ariaBusy = String(isLoading);
  }

  /** @param {Query} query */
  #load(query) {
    this.#requestedQuery = JSON.stringify(query);
    this.#setLoading(true);
    const parameters = { id: this.#trace.id, ...query };
    void this.#request.run(
      (options) =>
        Promise.all([
          // The figures are shown even if there are no stacks, as for a metric that the trace lacks.
          fetchBytes("GET traces/{id}/stacks", parameters, options).catch(messageOf),
          fetchText("GET traces/{id}/summary", parameters, options),
        ]),
      ([stacks, summaryJson]) => this.#showResult(stacks, summaryJson),
      (error) => this.#showResult(messageOf(error), undefined),
    );
  }

  /**
   * @param {Uint8Array | string} stacks or why there are none
   * @param {string | undefined} summaryJson
   */
  #showResult(stacks, summaryJson) {
    const state = withDefaults(currentState(), this.#summary);
    this.#setLoading(false);
    this.#stacksPanel.setStacks(stacks);
    this.#stacksPanel.show(state);
    showHeadlineFigures(summaryJson, state.metric);
    if (summaryJson) this.#selectionSummary = JSON.parse(summaryJson);
    this.#findings.show(this.#selectionSummary);
  }
}

try {
  copyOnClick(byId("copy"), () => location.href);
  const id = decodeURIComponent(location.pathname.split("/").at(-1) ?? "");
  const indexed = waitUntilIndexed(id);
  const [trace, processes, caller] = await Promise.all([
    indexed,
    indexed.then(({ status }) => (status === "ready" ? fetchJson("GET traces/{id}/processes", { id }) : [])),
    fetchJson("GET session", {}),
    init(),
  ]);
  enableTraceNotes(trace, caller);
  if (trace.status === "failed" || !trace.summary) throw new Error(trace.error ?? "");
  hidePlaceholder();
  showTraceHeader(trace, trace.summary);
  enableCompareMenu(trace);
  enableKeyboardShortcuts();
  const page = new TracePage(trace, trace.summary, processes);
  watchState((state) => page.show(state));
} catch (error) {
  showPlaceholder("This trace cannot be shown", messageOf(error));
  byId("progress").hidden = true;
}
