import { Latest, request } from "./api.js";
import { keepDrawn, painterFor } from "./canvas.js";
import { byId, element, messageOf, typed } from "./dom.js";
import { rounded, seconds, signed } from "./format.js";
import { LanesView } from "./lanes-view.js";
import { BANDS, legend, readingAt, tooltipLines } from "./readings.js";
import { current, update } from "./state.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { Axis, TimelineChart, parseTime } from "./viewer.js";

/** @typedef {[number, number]} Range in nanoseconds */

const LABELS_PX = { plain: 62, withLanes: 150 };
const MIN_DRAG_PX = 4;
const NARROWEST_VIEW_NS = 100_000;
const TABS = [...byId("charts").querySelectorAll("button")];
const NO_RANGE = { from: undefined, to: undefined };

export class TimelineView {
  #box = byId("timeline-box");
  #canvas = typed("timeline", HTMLCanvasElement);
  #loading = new Latest();
  #route = "";
  #durationNs = 0;
  /** @type {import("./api.js").Summary["clock"]} */
  #clock = null;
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
  /** @type {import("./api.js").Parameters | undefined} */
  #filters;
  #reload = 0;
  /** As the URL has it. */
  #window = "";
  #showsParts = false;
  #shown = "";
  /** @type {Axis} */
  #axis;
  /** @type {LanesView | undefined} */
  #lanes;
  /** @type {string[]} */
  #laneSeries;

  /**
   * @param {string} route
   * @param {import("./api.js").Summary} summary
   */
  constructor(route, { clock, duration_ns, metrics, threads }) {
    for (const tab of TABS) tab.onclick = () => update({ chart: tab.dataset.chart });
    [this.#route, this.#clock, this.#durationNs] = [route, clock, clock?.length ?? duration_ns];
    this.#view = [0, this.#durationNs];
    const has = (/** @type {string} */ metric) => threads > 0 && metrics.some(({ name }) => name === metric);
    this.#laneSeries = has("wait_ns") ? ["running", "blocked"] : has("cpu_ns") ? ["running"] : [];
    this.#lanes = this.#laneSeries.length ? new LanesView() : undefined;
    this.#axis = new Axis(this.#lanes ? LABELS_PX.withLanes : LABELS_PX.plain, !clock);
    keepDrawn(this.#box, () => this.#draw());
    for (const canvas of this.#lanes ? [this.#canvas, this.#lanes.canvas] : [this.#canvas]) {
      canvas.onpointerdown = (event) => {
        if (event.button !== 0) return;
        canvas.setPointerCapture(event.pointerId);
        this.#dragStart = { x: event.offsetX, timeNs: this.#axis.timeAt(event.offsetX) };
      };
      canvas.onpointermove = (event) => this.#move(event);
      canvas.onpointerup = (event) => this.#release(event);
      canvas.onpointerleave = () => {
        this.#cursorNs = undefined;
        hideTooltip();
        this.#draw();
      };
    }
    this.#canvas.addEventListener("wheel", (event) => this.#zoom(event), { passive: false });
  }

  /** @param {import("./state.js").State} state */
  show({ from, to, process, thread, chart, window = "" }) {
    const shown = JSON.stringify([from, to, process, thread, chart, window]);
    if (shown === this.#shown && !this.#selection === !(from || to)) return;
    this.#shown = shown;
    this.#selection = from || to ? [parseTime(from ?? "0") ?? 0, parseTime(to ?? "") ?? this.#durationNs] : undefined;
    const filters = { process, thread };
    if (JSON.stringify(filters) !== JSON.stringify(this.#filters) || window !== this.#window) {
      const [start = 0, end = 0] = window.split("-").map(Number);
      this.#view = start >= 0 && start < end && end <= this.#durationNs ? [start, end] : [0, this.#durationNs];
      [this.#filters, this.#window] = [filters, window];
      this.#load();
    }
    this.#showsParts = chart === "rss";
    this.#present();
  }

  #load() {
    const [from, to] = this.#view.map((time) => `${Math.round(time)}${this.#clock?.suffix ?? "ns"}`);
    const parameters = { ...this.#filters, from, to, steps: String(Math.max(100, this.#box.clientWidth >> 1)) };
    this.#lanes?.load(this.#route, parameters, () => this.#draw());
    void this.#loading.run(
      async (options) => (await request(`${this.#route}/timeline`, { ...parameters, bands: BANDS }, options)).text(),
      (json) => this.#replaceChart(new TimelineChart(json)),
      (error) => {
        this.#replaceChart(undefined);
        byId("legend").textContent = messageOf(error);
      },
    );
  }

  /** @param {TimelineChart | undefined} chart */
  #replaceChart(chart) {
    this.#chart?.free();
    this.#chart = chart;
    this.#canvas.hidden = !chart;
    this.#present();
  }

  #present() {
    const chart = this.#chart;
    this.#describeRange();
    if (!chart) return;
    /** @type {string[]} */
    const series = JSON.parse(chart.series());
    byId("charts").hidden = !series.includes("heap") || !series.includes("rss");
    chart.showsParts = this.#showsParts && !byId("charts").hidden;
    for (const tab of TABS) tab.ariaSelected = String(Boolean(tab.dataset.chart) === chart.showsParts);
    // Without memory to show, the lanes or calls are what matters.
    this.#box.classList.toggle("short", (Boolean(this.#lanes) || series.includes("calls")) && !series.includes("heap"));
    this.#box.classList.toggle("bare", Boolean(this.#lanes) && !series.length);
    byId("legend").replaceChildren(...legend(chart, [...series, ...this.#laneSeries]));
    this.#draw();
  }

  #draw() {
    const [view, selection] = [Float64Array.from(this.#view), Float64Array.from(this.#selection ?? [])];
    this.#axis.set(this.#box.clientWidth, view, selection, this.#cursorNs);
    this.#chart?.draw(painterFor(this.#canvas, this.#box), this.#axis);
    this.#lanes?.draw(this.#axis);
  }

  /**
   * @param {number} timeNs
   * @param {number} spanNs
   * @returns {string}
   */
  #text(timeNs, spanNs = this.#view[1] - this.#view[0]) {
    return this.#clock ? `${Math.round(timeNs)}${this.#clock.suffix}` : seconds(timeNs, spanNs);
  }

  /**
   * @param {number} from
   * @param {number} to
   * @returns {string} as far as the chart's steps tell
   */
  #heapChange(from, to) {
    const chart = this.#chart;
    if (!chart || from < this.#view[0] || to > this.#view[1]) return "";
    const [start = null, end = null] = [from, to].map((time) => readingAt(chart, time).heap_before);
    if (start === null || end === null) return "";
    return `Heap ≈ ${rounded("bytes", start)} → ${rounded("bytes", end)} (${signed("bytes", end - start)})`;
  }

  #describeRange() {
    /** @type {(text: string, onclick: () => void) => HTMLElement} */
    const chip = (text, onclick) => element("button", { className: "chip", onclick }, `${text} ×`);
    const parts = [];
    if (this.#view[1] - this.#view[0] < this.#durationNs)
      parts.push(chip("Zoomed", () => this.#look([0, this.#durationNs])));
    if (this.#selection) {
      const [from, to] = this.#selection;
      const length = this.#clock?.name ?? rounded("nanoseconds", to - from);
      parts.push(
        this.#heapChange(from, to),
        chip(`${this.#text(from, to - from)} to ${this.#text(to, to - from)} (${length})`, () => update(NO_RANGE)),
      );
    }
    const hint = `${this.#clock ? `The axis counts ${this.#clock.name}. ` : ""}Drag to select a range, scroll to zoom`;
    byId("range").replaceChildren(...(parts.length ? parts : [hint]));
  }

  /** @param {PointerEvent} event */
  #move(event) {
    if (!this.#chart) return;
    const timeNs = (this.#cursorNs = this.#axis.timeAt(event.offsetX));
    if (this.#dragStart && Math.abs(event.offsetX - this.#dragStart.x) >= MIN_DRAG_PX) {
      this.#selection = [Math.min(this.#dragStart.timeNs, timeNs), Math.max(this.#dragStart.timeNs, timeNs)];
      this.#describeRange();
    }
    this.#draw();
    if (event.target !== this.#canvas) return this.#lanes?.describe(event, timeNs, this.#text(timeNs));
    showTooltip(event, this.#text(timeNs), "", tooltipLines(this.#chart, timeNs, !this.#clock));
  }

  /** @param {PointerEvent} event */
  #release(event) {
    if (!this.#dragStart) return;
    const isDrag = Math.abs(event.offsetX - this.#dragStart.x) >= MIN_DRAG_PX;
    this.#dragStart = undefined;
    if (!isDrag && event.target !== this.#canvas) return this.#lanes?.choose(event);
    const [from, to] = isDrag && this.#selection ? this.#selection : [0, 0];
    // Rounding the very end could cut off the last events.
    update(from < to ? { from: this.#text(from), to: to < this.#durationNs ? this.#text(to) : undefined } : NO_RANGE);
  }

  /** @param {WheelEvent} event */
  #zoom(event) {
    if (!this.#chart) return;
    event.preventDefault();
    const [start, end] = this.#view;
    const anchor = this.#axis.timeAt(event.offsetX);
    const wanted = (end - start) * Math.exp(event.deltaY * (event.deltaMode ? 0.05 : 0.002));
    const length = Math.min(this.#durationNs, Math.max(this.#clock ? 100 : NARROWEST_VIEW_NS, wanted));
    const from = anchor - (length * (anchor - start)) / (end - start) + (event.deltaX * length) / this.#box.clientWidth;
    const kept = Math.max(0, Math.min(from, this.#durationNs - length));
    this.#look([kept, kept + length]);
  }

  /** @param {Range} view */
  #look(view) {
    this.#view = view;
    this.#describeRange();
    this.#draw();
    clearTimeout(this.#reload);
    const window = view[1] - view[0] < this.#durationNs ? view.map(Math.round).join("-") : undefined;
    this.#reload = setTimeout(() => update({ window }, { isTyping: Boolean(current().window && window) }), 100);
  }
}
