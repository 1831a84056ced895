// All the views of a trace or a service, kept in step with the URL.

import { fetchBytes, fetchText } from "../lib/api.js";
import { Clock } from "../lib/clock.js";
import { byId, messageOf } from "../lib/dom.js";
import { LatestRequest } from "../lib/latest-request.js";
import { defaultMetric, foldingOf, isByHolder } from "../lib/metrics.js";
import { currentState, queryOf } from "../lib/url-state.js";
import { CallChartView } from "./call-chart.js";
import { showExportMenu } from "./export-menu.js";
import { FindingsList } from "./findings.js";
import { showHeadlineFigures } from "./headline-figures.js";
import { StacksPanel } from "./stacks-panel.js";
import { TimelineView } from "./timeline.js";
import { Toolbar } from "./toolbar.js";

/** @import { Subject } from "../lib/services.js" */
/** @import { Query, State } from "../lib/url-state.js" */
/** @import { Caller, ProcessInfo, Summary } from "../openapi.js" */
/** @import { TimelineOverlay } from "./timeline.js" */

/** The first is the default, unless the trace has a call chart. */
const STACK_VIEWS = ["flame", "top-down", "bottom-up", "functions", "callers"];

/**
 * @param {State} state
 * @param {Summary} summary
 * @returns {State} with a view, a metric and a choice of folding
 */
function withDefaults(state, summary) {
  const views = summary.flow?.span ? ["calls", ...STACK_VIEWS] : [...STACK_VIEWS];
  // Any other metric leaves the holders. They come first in a trace that is only a snapshot.
  if (summary.snapshot_totals && (!state.metric || isByHolder(state.metric))) {
    views[summary.heap ? "push" : "unshift"]("holders");
  }
  const view = views.find((name) => name === state.view) ?? views[0];
  const hasRange = Boolean(state.from || state.to);
  const metric =
    state.metric ??
    (view === "holders" ? "held_bytes" : defaultMetric(summary, { hasRange, isCallChart: view === "calls" }));
  return { ...state, view, metric, ...foldingOf(summary, metric, state) };
}

export class TraceViews {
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
   * @param {Subject} trace
   * @param {Summary} summary
   * @param {ProcessInfo[]} processes
   * @param {Caller} caller
   * @param {TimelineOverlay} [overlay]
   */
  constructor(trace, summary, processes, caller, overlay) {
    this.#trace = trace;
    this.#summary = summary;
    this.#selectionSummary = summary;
    const clock = new Clock(summary);
    for (const id of ["timeline-box", "timeline-handle", "chart-head"]) byId(id).hidden = !summary.timed;
    if (summary.timed) this.#timeline = new TimelineView(trace.id, summary, clock, overlay);
    else byId("range-hint").textContent = "This file has no times, so there is no timeline.";
    if (summary.flow?.span) {
      const [start = 0, end = 0] = summary.flow.span;
      this.#callChart = new CallChartView(trace.id, clock, { start, end });
    }
    this.#stacksPanel = new StacksPanel(trace, summary, caller);
    this.#toolbar = new Toolbar(summary.metrics, processes);
  }

  /** @param {State} urlState */
  show(urlState) {
    const state = withDefaults(urlState, this.#summary);
    const query = queryOf(state);
    this.#showFindings();
    // The controls are rebuilt only if they change, so that a zoom in the flame graph costs little more than its
    // drawing.
    const controls = JSON.stringify([query, urlState.fold_plumbing, state.view, state.search]);
    if (controls !== this.#shownControls) {
      this.#shownControls = controls;
      this.#toolbar.show(state);
      // An export keeps the plumbing, unless the user has chosen to fold it.
      showExportMenu(this.#trace, { ...query, fold_plumbing: urlState.fold_plumbing });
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
    // A service's findings are about its whole range and are slow to compute, so they are not asked for again.
    const withoutFindings = this.#summary.service ? { findings: "false" } : {};
    void this.#request.run(
      (options) =>
        Promise.all([
          // The figures are shown even if there are no stacks, as for a metric that the trace lacks.
          fetchBytes("GET traces/{id}/stacks", parameters, options).catch(messageOf),
          fetchText("GET traces/{id}/summary", { ...parameters, ...withoutFindings }, options),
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
    this.#stacksPanel.setStacks(stacks, queryOf(state));
    this.#stacksPanel.show(state);
    showHeadlineFigures(summaryJson, state.metric);
    if (summaryJson) this.#selectionSummary = JSON.parse(summaryJson);
    this.#toolbar.showMoment(summaryJson ? this.#selectionSummary.metrics : []);
    this.#showFindings();
  }

  #showFindings() {
    this.#findings.show(this.#summary.service ? this.#summary : this.#selectionSummary);
  }
}
