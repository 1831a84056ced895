// The timeline of a trace, with the threads' lanes under it. Dragging selects a range, and the wheel zooms.
//
// The zoomed view is the URL's `window`, and only changes what the timeline shows. The selection is `from` and `to`,
// and narrows the whole page.

import { fetchText } from "../lib/api.js";
import { MIN_DRAG_PX, painterFor, redrawOnChange } from "../lib/canvas.js";
import { byId, messageOf, typedById } from "../lib/dom.js";
import { LatestRequest } from "../lib/latest-request.js";
import { metricFrom } from "../lib/metrics.js";
import { hideTooltip, showTooltip } from "../lib/tooltip.js";
import { currentState, updateState } from "../lib/url-state.js";
import { setWallClockTicks } from "../lib/wall-clock.js";
import { Axis, TimelineChart } from "../viewer.js";
import { RangeReadout } from "./range-readout.js";
import { snapshotMarks } from "./snapshot-marks.js";
import { ThreadLanes } from "./thread-lanes.js";
import { legendKeys, tooltipLines } from "./timeline-labels.js";

/** @import { Clock, Range } from "../lib/clock.js" */
/** @import { State } from "../lib/url-state.js" */
/** @import { Summary } from "../openapi.js" */

/**
 * @typedef {object} TimelineOverlay what a service adds
 * @property {(axis: Axis, view: Range) => void} place
 * @property {(timeNs: number) => void} onClick
 * @property {(name: string) => void} onBandClick
 */

/** The room at the left of the plot, for the scale's labels or the threads' names. */
const LEFT_MARGIN_PX = { plain: 62, withLanes: 150 };
const MIN_VIEW_LENGTH = { nanoseconds: 100_000, counts: 10 };
const ZOOM_PER_WHEEL_STEP = { pixel: 0.002, line: 0.05 };
const MIN_STEPS = 100;
/** styles/base.css has a colour for each band. */
const BAND_COUNT = 6;
const RELOAD_DELAY_MS = 100;
const NO_SELECTION = { from: undefined, to: undefined };

/**
 * @param {Summary} summary
 * @returns {string[]} the series that the lanes show, which are none if the trace has no lanes
 */
function laneSeriesOf(summary) {
  if (summary.threads === 0) return [];
  if (metricFrom(summary, "waits")) return ["running", "blocked"];
  return metricFrom(summary, "cpu") ? ["running"] : [];
}

export class TimelineView {
  #box = byId("timeline-box");
  #canvas = typedById("timeline", HTMLCanvasElement);
  #tabs = [...byId("charts").querySelectorAll("button")];
  #request = new LatestRequest();
  #traceId;
  #clock;
  #axis;
  #readout;
  #marks;
  #overlay;
  #laneSeries;
  /** @type {ThreadLanes | undefined} */
  #lanes;
  /** @type {TimelineChart | undefined} */
  #chart;
  /** @type {Range} */
  #view;
  /** @type {Range | undefined} */
  #selection;
  /** @type {{ x: number, timeNs: number } | undefined} */
  #dragStart;
  /** @type {number | undefined} */
  #cursorNs;
  #wantsRssParts = false;
  #hasSeveralProcesses;
  /** The parts of the state that were last shown, as JSON. */
  #shown = "";
  /** The parts of the state that the data was last requested for, as JSON. */
  #requested = "";
  #reloadTimer = 0;

  /**
   * @param {string} traceId
   * @param {Summary} summary
   * @param {Clock} clock
   * @param {TimelineOverlay} [overlay]
   */
  constructor(traceId, summary, clock, overlay) {
    this.#overlay = overlay;
    this.#traceId = traceId;
    this.#clock = clock;
    this.#hasSeveralProcesses = summary.processes > 1;
    this.#view = this.#wholeTrace();
    this.#readout = new RangeReadout(traceId, clock, summary.estimated);
    this.#marks = snapshotMarks(summary.snapshots ?? []);
    byId("zoom-chip").onclick = () => this.#setView(this.#wholeTrace());
    this.#laneSeries = laneSeriesOf(summary);
    this.#lanes = this.#laneSeries.length ? new ThreadLanes() : undefined;
    this.#axis = new Axis(this.#lanes ? LEFT_MARGIN_PX.withLanes : LEFT_MARGIN_PX.plain, clock.isTime);
    for (const tab of this.#tabs) tab.onclick = () => updateState({ chart: tab.dataset.chart });
    redrawOnChange(this.#box, () => this.#draw());
    this.#followPointer(this.#canvas);
    if (this.#lanes) this.#followPointer(this.#lanes.canvas);
    this.#canvas.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
  }

  /** @param {State} state */
  show({ from, to, process, thread, chart, by, window = "" }) {
    const shown = JSON.stringify([from, to, process, thread, chart, by, window]);
    // A drag that came to nothing leaves the state as it was, but its selection must still go.
    if (shown === this.#shown && Boolean(this.#selection) === Boolean(from || to)) return;
    this.#shown = shown;
    this.#selection = this.#clock.selectedRange({ from, to });
    const wanted = JSON.stringify([process, thread, by, window]);
    if (wanted !== this.#requested) {
      this.#requested = wanted;
      const [start = 0, end = 0] = window.split("-").map(Number);
      this.#view = start >= 0 && start < end && end <= this.#clock.length ? { start, end } : this.#wholeTrace();
      this.#load({ process, thread, by });
    }
    // A thread filter keeps the other lanes, since what a stalled thread waits for is in those.
    const ranking = { rank_thread: thread, rank_from: from, rank_to: to };
    this.#lanes?.load({ ...this.#viewParameters(), process, ...ranking }, () => this.#draw());
    this.#showSelection({ from, to });
    this.#wantsRssParts = chart === "rss";
    this.#render();
  }

  /** @returns {Range} */
  #wholeTrace() {
    return { start: 0, end: this.#clock.length };
  }

  /** @returns {number} */
  #viewLength() {
    return this.#view.end - this.#view.start;
  }

  /** @returns {{ id: string, from: string, to: string, steps: string }} */
  #viewParameters() {
    return {
      id: this.#traceId,
      from: `${Math.round(this.#view.start)}${this.#clock.suffix}`,
      to: `${Math.round(this.#view.end)}${this.#clock.suffix}`,
      steps: String(Math.max(MIN_STEPS, Math.floor(this.#box.clientWidth / 2))),
    };
  }

  /** @param {{ process?: string, thread?: string, by?: string }} filters */
  #load(filters) {
    const parameters = { ...this.#viewParameters(), ...filters, bands: String(BAND_COUNT) };
    void this.#request.run(
      (options) => fetchText("GET traces/{id}/timeline", parameters, options),
      (json) => this.#setChart(new TimelineChart(json)),
      (error) => {
        this.#setChart(undefined);
        byId("legend").textContent = messageOf(error);
      },
    );
  }

  /** @param {TimelineChart | undefined} chart */
  #setChart(chart) {
    this.#chart?.free();
    this.#chart = chart;
    this.#canvas.hidden = !chart;
    this.#render();
  }

  /** Shows the chart with its tabs and its legend. */
  #render() {
    const chart = this.#chart;
    if (!chart) return;
    const hasHeap = chart.seriesNames().includes("heap");
    const hasRssParts = hasHeap && chart.seriesNames().includes("rss") && !this.#overlay;
    byId("charts").hidden = !hasRssParts;
    chart.showsRssParts = this.#wantsRssParts && hasRssParts;
    chart.leadsWithPss = this.#hasSeveralProcesses;
    const series = chart.seriesNames();
    for (const tab of this.#tabs) tab.ariaSelected = String(Boolean(tab.dataset.chart) === chart.showsRssParts);
    // Without memory to show, the lanes or the calls are what matters, and they get the room.
    this.#box.classList.toggle("short", !hasHeap && (Boolean(this.#lanes) || series.includes("calls")));
    this.#box.classList.toggle("bare", Boolean(this.#lanes) && series.length === 0);
    const onBandClick = this.#overlay?.onBandClick.bind(this.#overlay);
    byId("legend").replaceChildren(...legendKeys(chart, [...series, ...this.#laneSeries], onBandClick));
    const note = chart.showsRssParts ? chart.rssPartsNote() : undefined;
    const noteText = `The allocator's share and direct mappings were not measured: ${note}.`;
    Object.assign(byId("chart-note"), { hidden: !note, textContent: noteText });
    this.#draw();
  }

  #draw() {
    byId("zoom-chip").hidden = this.#viewLength() >= this.#clock.length;
    this.#axis.setView(this.#box.clientWidth, this.#view.start, this.#view.end);
    if (this.#clock.originMs !== undefined) setWallClockTicks(this.#axis, this.#clock.originMs, this.#view);
    this.#axis.setMarks(this.#cursorNs, this.#selection?.start, this.#selection?.end);
    this.#chart?.draw(painterFor(this.#canvas, this.#box), this.#axis);
    this.#lanes?.draw(this.#axis);
    this.#marks.place(this.#axis, this.#view);
    this.#overlay?.place(this.#axis, this.#view);
  }

  /**
   * @param {Range} range
   * @returns {{ from: string, to: string | undefined }}
   */
  #parametersOf({ start, end }) {
    // Rounding the very end of the trace could cut off its last events, so that end is left open.
    const [from = "", to] = [start, end].map((time) => this.#clock.parameterOf(time, this.#viewLength()));
    return { from, to: end < this.#clock.length ? to : undefined };
  }

  /** @param {{ from?: string, to?: string }} range the parameters of the selection */
  #showSelection({ from, to }) {
    const text = this.#selection ? this.#clock.formatRange(this.#selection) : "";
    const { process, thread } = currentState();
    this.#readout.show({ from, to, process, thread }, text);
  }

  /** @param {HTMLCanvasElement} canvas */
  #followPointer(canvas) {
    canvas.onpointerdown = (event) => {
      if (event.button !== 0) return;
      canvas.setPointerCapture(event.pointerId);
      this.#dragStart = { x: event.offsetX, timeNs: this.#axis.timeAt(event.offsetX) };
    };
    canvas.onpointermove = (event) => this.#onPointerMove(event);
    canvas.onpointerup = (event) => this.#onPointerUp(event);
    canvas.onpointerleave = () => {
      this.#cursorNs = undefined;
      hideTooltip();
      this.#draw();
    };
  }

  /** @param {PointerEvent} event */
  #onPointerMove(event) {
    if (!this.#chart) return;
    const timeNs = this.#axis.timeAt(event.offsetX);
    const drag = this.#dragStart;
    this.#cursorNs = timeNs;
    if (drag && Math.abs(event.offsetX - drag.x) >= MIN_DRAG_PX) {
      this.#selection = { start: Math.min(drag.timeNs, timeNs), end: Math.max(drag.timeNs, timeNs) };
      this.#showSelection(this.#parametersOf(this.#selection));
    }
    this.#draw();
    const title = this.#clock.format(timeNs, this.#viewLength());
    if (event.target === this.#canvas) {
      showTooltip(event, title, "", tooltipLines(this.#chart, timeNs, this.#clock.isTime));
    } else {
      this.#lanes?.showTooltip(event, timeNs, title);
    }
  }

  /** @param {PointerEvent} event */
  #onPointerUp(event) {
    if (!this.#dragStart) return;
    const isDrag = Math.abs(event.offsetX - this.#dragStart.x) >= MIN_DRAG_PX;
    this.#dragStart = undefined;
    if (!isDrag && event.target !== this.#canvas) {
      this.#lanes?.toggleThread(event);
    } else if (isDrag && this.#selection && this.#selection.start < this.#selection.end) {
      updateState(this.#parametersOf(this.#selection));
    } else if (this.#overlay && !this.#selection) {
      this.#overlay.onClick(this.#axis.timeAt(event.offsetX));
    } else {
      updateState(NO_SELECTION);
    }
  }

  /** @param {WheelEvent} event */
  #onWheel(event) {
    if (!this.#chart) return;
    event.preventDefault();
    const { pixel, line } = ZOOM_PER_WHEEL_STEP;
    const zoom = Math.exp(event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? pixel : line));
    const minLength = this.#clock.isTime ? MIN_VIEW_LENGTH.nanoseconds : MIN_VIEW_LENGTH.counts;
    const length = Math.min(this.#clock.length, Math.max(minLength, this.#viewLength() * zoom));
    // The time under the pointer stays in place.
    const anchor = this.#axis.timeAt(event.offsetX);
    const zoomedStart = anchor - (length * (anchor - this.#view.start)) / this.#viewLength();
    const pan = (event.deltaX * length) / this.#box.clientWidth;
    const start = Math.max(0, Math.min(zoomedStart + pan, this.#clock.length - length));
    this.#setView({ start, end: start + length });
  }

  /**
   * Stretches the data at hand at once. The URL follows after a pause, and that requests finer data.
   * @param {Range} view
   */
  #setView(view) {
    this.#view = view;
    this.#draw();
    const isZoomed = this.#viewLength() < this.#clock.length;
    const window = isZoomed ? `${Math.round(view.start)}-${Math.round(view.end)}` : undefined;
    clearTimeout(this.#reloadTimer);
    this.#reloadTimer = setTimeout(() => {
      updateState({ window }, isZoomed ? "zoom" : undefined);
    }, RELOAD_DELAY_MS);
  }
}
