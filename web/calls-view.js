// The call chart. What it shows is the selected range, so the timeline and the top functions follow its zoom.

import { Latest, request } from "./api.js";
import { keepDrawn, painterFor } from "./canvas.js";
import { byId, messageOf, typed } from "./dom.js";
import { counted, rounded } from "./format.js";
import { update } from "./state.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { Axis, CallsChart, parseTime } from "./viewer.js";

/**
 * @typedef {[number, number]} Range on the trace's clock
 * @typedef {{ start: number, end: number, calls: number, function: { name: string, module: string } | null }} Hit
 */

const NARROWEST_VIEW = 8;
const MIN_DRAG_PX = 4;
const RELOAD_MS = 80;
const SETTLE_MS = 350;
/** @type {Record<string, [zoom: number, shift: number]>} */
const KEYS = { w: [0.5, 0], s: [2, 0], a: [1, -0.25], d: [1, 0.25], ArrowLeft: [1, -0.25], ArrowRight: [1, 0.25] };

export class CallsView {
  #box = byId("calls");
  #canvas = typed("calls-canvas", HTMLCanvasElement);
  #loading = new Latest();
  #route;
  #clock;
  #length;
  #axis;
  /** @type {Range} */
  #whole;
  /** @type {Range} */
  #view;
  /** @type {CallsChart | undefined} */
  #chart;
  /** @type {import("./state.js").State} */
  #state = {};
  #asked = "";
  /** @type {{ x: number, view: Range } | undefined} */
  #drag;
  #timers = { reload: 0, settle: 0 };

  /**
   * @param {string} route
   * @param {import("./api.js").Summary} summary
   * @param {Range} span
   */
  constructor(route, { clock, duration_ns }, span) {
    this.#route = route;
    this.#clock = clock;
    this.#length = clock?.length ?? duration_ns;
    this.#axis = new Axis(4, !clock);
    this.#view = this.#whole = span;
    byId("calls-tab").hidden = false;
    keepDrawn(this.#box, () => this.#refresh());
    this.#box.onscroll = () => this.#draw();
    this.#box.onkeydown = (event) => this.#press(event);
    this.#canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    this.#canvas.onpointerdown = (event) => {
      this.#canvas.setPointerCapture(event.pointerId);
      this.#drag = { x: event.offsetX, view: this.#view };
    };
    this.#canvas.onpointermove = (event) => this.#move(event);
    this.#canvas.onpointerup = (event) => this.#release(event);
    this.#canvas.onpointerleave = hideTooltip;
  }

  /** @param {import("./state.js").State} state */
  show(state) {
    const { from, to } = state;
    if (from !== this.#state.from || to !== this.#state.to) {
      clearTimeout(this.#timers.settle);
      this.#view = from || to ? [parseTime(from ?? "0") ?? 0, parseTime(to ?? "") ?? this.#length] : this.#whole;
    }
    this.#state = state;
    this.#box.hidden = state.view !== "calls";
    this.#refresh();
  }

  /** @returns {{ from: string, to: string }} */
  #range() {
    const unit = this.#clock?.suffix ?? "ns";
    return { from: `${Math.floor(this.#view[0])}${unit}`, to: `${Math.ceil(this.#view[1])}${unit}` };
  }

  #refresh() {
    if (this.#box.hidden) return;
    this.#draw();
    const { process, thread } = this.#state;
    const parameters = { ...this.#range(), process, thread, steps: String(this.#box.clientWidth) };
    if (JSON.stringify(parameters) === this.#asked) return;
    this.#asked = JSON.stringify(parameters);
    this.#box.ariaBusy = "true";
    /** @type {(chart: CallsChart | undefined, problem: string) => void} */
    const replace = (chart, problem) => {
      this.#chart?.free();
      this.#chart = chart;
      byId("calls-extent").replaceChildren(chart ? this.#canvas : problem);
      byId("calls-extent").style.height = `${chart?.height() ?? 0}px`;
      this.#box.ariaBusy = "false";
      this.#draw();
    };
    void this.#loading.run(
      async (options) => (await request(`${this.#route}/calls`, parameters, options)).text(),
      (json) => replace(new CallsChart(json), ""),
      (error) => replace(undefined, messageOf(error)),
    );
  }

  #draw() {
    this.#axis.set(this.#box.clientWidth, Float64Array.from(this.#view), new Float64Array());
    this.#chart?.draw(painterFor(this.#canvas, this.#box), this.#axis, this.#box.scrollTop, this.#state.search ?? "");
  }

  /**
   * The calls at hand are stretched at once. Finer ones follow, and the selection last.
   * @param {number} start
   * @param {number} length
   */
  #look(start, length) {
    const kept = Math.min(this.#length, Math.max(NARROWEST_VIEW, length));
    const from = Math.max(0, Math.min(start - (kept - length) / 2, this.#length - kept));
    this.#view = [from, from + kept];
    this.#draw();
    Object.values(this.#timers).forEach(clearTimeout);
    this.#timers.reload = setTimeout(() => this.#refresh(), RELOAD_MS);
    this.#timers.settle = setTimeout(() => {
      this.#state = { ...this.#state, ...this.#range() };
      update(this.#range());
    }, SETTLE_MS);
  }

  /**
   * @param {number} zoom
   * @param {number} shift as a share of the view
   * @param {number} anchor the time that stays in place
   */
  #change(zoom, shift, anchor) {
    const [start, end] = this.#view;
    const length = Math.max(NARROWEST_VIEW, (end - start) * zoom);
    this.#look(anchor - ((anchor - start) * length) / (end - start || 1) + shift * length, length);
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    event.preventDefault();
    const [right, down] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 25 : 1));
    if (event.shiftKey) this.#box.scrollTop += (down || right) ?? 0;
    else
      this.#change(
        Math.exp((down ?? 0) * 0.003),
        (right ?? 0) / this.#box.clientWidth,
        this.#axis.timeAt(event.offsetX),
      );
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const change = Object.hasOwn(KEYS, event.key) && !event.ctrlKey && !event.metaKey && KEYS[event.key];
    if (!change) return;
    event.preventDefault();
    this.#change(...change, (this.#view[0] + this.#view[1]) / 2);
  }

  /**
   * @param {PointerEvent} event
   * @returns {Hit | null}
   */
  #hit(event) {
    return JSON.parse(this.#chart?.hit(this.#axis, event.offsetX, event.offsetY + this.#box.scrollTop) ?? "null");
  }

  /** @param {PointerEvent} event */
  #move(event) {
    if (this.#drag && (this.#view !== this.#drag.view || Math.abs(event.offsetX - this.#drag.x) >= MIN_DRAG_PX)) {
      const [start, end] = this.#drag.view;
      hideTooltip();
      return this.#look(start + ((this.#drag.x - event.offsetX) / this.#box.clientWidth) * (end - start), end - start);
    }
    const hit = this.#hit(event);
    this.#canvas.style.cursor = hit ? "pointer" : "grab";
    if (!hit) return hideTooltip();
    const length = hit.end - hit.start;
    /** @type {[string, string][]} */
    const lines = [this.#clock ? ["Instructions", rounded("count", length)] : ["Time", rounded("nanoseconds", length)]];
    if (hit.calls !== 1) lines.push(["Calls", hit.calls ? rounded("count", hit.calls) : "entered unseen"]);
    showTooltip(event, hit.function?.name ?? counted(hit.calls, "short call"), hit.function?.module ?? "", lines);
  }

  /** @param {PointerEvent} event */
  #release(event) {
    const hit = this.#view === this.#drag?.view && this.#hit(event);
    this.#drag = undefined;
    if (hit) this.#look(hit.start, hit.end - hit.start);
  }
}
