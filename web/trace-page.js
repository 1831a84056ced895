import { AnswerView } from "./answer-view.js";
import { Latest, ask, askBytes } from "./api.js";
import { CallsView } from "./calls-view.js";
import { byId, copyOnClick, messageOf, typed } from "./dom.js";
import { showFigures } from "./figures.js";
import { showFindings } from "./findings.js";
import { offerComparison, showExports, showHeader } from "./header.js";
import { offerKeeping } from "./keeping.js";
import { connectKeys } from "./keys.js";
import { current, foldOf, queryOf, watch } from "./state.js";
import { TimelineView } from "./timeline-view.js";
import { connectToolbar, showToolbar } from "./toolbar.js";
import init from "./viewer.js";

/**
 * @typedef {import("./api.js").Summary} Summary
 * @typedef {import("./state.js").State} State
 */

const route = `traces/${location.pathname.split("/").at(-1)}`;
const FLOW_METRICS = ["flow_ns", "instructions", "calls"];
const VIEWS = ["flame", "top-down", "bottom-up", "functions", "callers"];

/**
 * @param {string} title
 * @param {string} text
 */
function showWaiting(title, text) {
  [byId("waiting-title").textContent, byId("waiting-text").textContent] = [title, text];
  [byId("waiting").hidden, byId("page").hidden, byId("progress").hidden] = [false, true, true];
}

/** @returns {Promise<import("./api.js").Trace>} once it is ready or has failed */
async function settled() {
  for (let pause = 100; ; pause = Math.min(1000, pause * 1.3)) {
    /** @type {import("./api.js").Trace} */
    const trace = await ask(route);
    if (trace.status === "ready" || trace.status === "failed") return trace;
    showWaiting(
      trace.status === "queued" ? "Waiting to be indexed…" : "Indexing…",
      "This page opens the trace when it is ready.",
    );
    Object.assign(typed("progress", HTMLProgressElement), { hidden: false, value: trace.progress ?? 0 });
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/**
 * @param {State} state
 * @param {Summary} summary
 * @returns {State}
 */
function withDefaults(state, summary) {
  const views = summary.flow?.span ? ["calls", ...VIEWS] : VIEWS;
  const view = views.find((name) => name === state.view) ?? views[0];
  const usual = summary.metrics.find(({ name }) => view !== "calls" || FLOW_METRICS.includes(name))?.name;
  // Within a range, "allocated and still live" would make a bounded cache look like a leak.
  const metric = state.metric ?? (usual === "peak_bytes" && (state.from || state.to) ? "growth_bytes" : usual);
  return { ...state, view, metric, fold: foldOf(state, summary, metric) };
}

/**
 * @param {Summary} summary
 * @param {import("./api.js").Process[]} processes
 */
function explore(summary, processes) {
  byId("timeline-box").hidden = byId("chart-head").hidden = !summary.timed;
  if (!summary.timed) byId("range").textContent = "This file has no times, so there is no timeline.";
  const timeline = summary.timed ? new TimelineView(route, summary) : undefined;
  const calls = summary.flow?.span ? new CallsView(route, summary, summary.flow.span) : undefined;
  const [answer, loading] = [new AnswerView(route, summary), new Latest()];
  let [asked, shown, latest] = ["", "", summary];

  /**
   * @param {Uint8Array | string} stacks
   * @param {Summary | undefined} figures
   */
  const present = (stacks, figures) => {
    const state = withDefaults(current(), summary);
    byId("answer").ariaBusy = byId("figures").ariaBusy = "false";
    answer.replace(stacks);
    answer.show(state);
    showFigures(figures, state.metric);
    showFindings((latest = figures ?? latest));
  };

  connectToolbar(summary.metrics);
  connectKeys();
  watch((chosen) => {
    const state = withDefaults(chosen, summary);
    const query = queryOf(state);
    showFindings(latest);
    // A zoom in the flame graph should cost little more than its drawing.
    const controls = JSON.stringify([query, state.view, state.search]);
    if (controls !== shown) {
      showToolbar(state, processes);
      showExports(route, query, summary);
    }
    shown = controls;
    timeline?.show(state);
    calls?.show(state);
    // Old stacks stay as they are, dimmed: the new state's function and units may not fit them.
    const isAsked = JSON.stringify(query) === asked;
    if (!asked || (isAsked && byId("answer").ariaBusy !== "true")) answer.show(state);
    if (isAsked) return;
    asked = JSON.stringify(query);
    byId("answer").ariaBusy = byId("figures").ariaBusy = "true";
    void loading.run(
      (options) =>
        Promise.all([
          askBytes(`${route}/stacks`, query, options).catch(messageOf),
          ask(`${route}/summary`, query, options),
        ]),
      ([stacks, figures]) => present(stacks, figures),
      (error) => present(messageOf(error), undefined),
    );
  });
}

try {
  copyOnClick(byId("copy"), () => location.href);
  const arrival = settled();
  const [trace, processes, caller] = await Promise.all([
    arrival,
    arrival.then(({ status }) => (status === "ready" ? ask(`${route}/processes`) : [])),
    ask("session"),
    init(),
  ]);
  offerKeeping(route, trace, caller);
  if (trace.status === "failed" || !trace.summary) throw new Error(trace.error ?? "");
  [byId("waiting").hidden, byId("page").hidden] = [true, false];
  showHeader(trace, trace.summary);
  offerComparison(trace);
  explore(trace.summary, processes);
} catch (error) {
  showWaiting("This trace cannot be shown", messageOf(error));
}
