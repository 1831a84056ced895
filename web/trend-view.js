// A figure by commit, above the list of traces.

import { Latest, ask } from "./api.js";
import { keepDrawn, painterFor } from "./canvas.js";
import { byId, messageOf, typed } from "./dom.js";
import { counted, dated, exact } from "./format.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { TrendChart } from "./viewer.js";

/**
 * @typedef {{ commit: string, uploaded_at: string, value: number | null, trace: string, runs: number,
 *   estimated: boolean }} Point
 * @typedef {{ unit: string, commits: Point[], commands: number }} Trend
 */

const FIGURES = {
  peak_bytes: "Peak heap",
  leaked_bytes: "Not freed",
  allocations: "Allocations",
  allocated_bytes: "Bytes allocated",
  temporary: "Temporary blocks",
  peak_rss_bytes: "Peak RSS",
  duration_ns: "Duration",
  cpu_ns: "CPU time",
  wait_ns: "Time blocked",
  calls: "Calls",
  instructions: "Instructions",
};

export class TrendView {
  #loading = new Latest();
  #canvas = typed("trend-chart", HTMLCanvasElement);
  #select = typed("metric", HTMLSelectElement);
  /** @type {TrendChart | undefined} */
  #chart;
  /** @type {Trend | undefined} */
  #trend;
  /** @type {number | undefined} */
  #hovered;

  /** @param {(metric: string) => void} onChoice */
  constructor(onChoice) {
    this.#select.append(...Object.entries(FIGURES).map(([name, label]) => new Option(label, name)));
    this.#select.onchange = () => onChoice(this.#select.value);
    keepDrawn(byId("trend-box"), () => this.#draw());
    this.#canvas.onpointermove = (event) => this.#hover(event);
    this.#canvas.onpointerleave = () => this.#hover(undefined);
    this.#canvas.onclick = (event) => {
      const point = this.#hover(event);
      if (point) location.assign(`/traces/${point.trace}`);
    };
  }

  /** @param {import("./api.js").Parameters} filters */
  show(filters) {
    this.#select.value = filters.metric ?? "peak_bytes";
    byId("trend-title").textContent = filters.function ? `${filters.function} by commit` : "By commit";
    void this.#loading.run(
      (options) => ask("trend", filters, options),
      (/** @type {Trend} */ trend) => {
        byId("trend").hidden = trend.commits.length < 2;
        const isEmpty = trend.commits.every(({ value }) => value === null);
        const mixed = trend.commands > 1 ? `${trend.commands} different commands are mixed here; search for one.` : "";
        this.#replace(
          trend,
          isEmpty ? "No complete trace here has this figure." : mixed || "The median run of each commit",
        );
      },
      (error) => this.#replace(undefined, messageOf(error)),
    );
  }

  /**
   * @param {Trend | undefined} trend
   * @param {string} note
   */
  #replace(trend, note) {
    byId("trend-note").textContent = note;
    this.#chart?.free();
    [this.#trend, this.#chart] = [trend, trend && new TrendChart(JSON.stringify(trend))];
    this.#draw();
  }

  #draw() {
    const painter = painterFor(this.#canvas, byId("trend-box"));
    this.#chart?.draw(painter, this.#hovered);
    painter.free();
  }

  /**
   * @param {MouseEvent | undefined} event
   * @returns {Point | undefined}
   */
  #hover(event) {
    this.#hovered = event && this.#chart?.indexAt(event.offsetX, this.#canvas.clientWidth);
    this.#draw();
    const point = this.#trend?.commits[this.#hovered ?? -1];
    if (!event || !point || !this.#trend) return void hideTooltip();
    const value = (point.estimated ? "≈ " : "") + exact(this.#trend.unit, point.value);
    showTooltip(event, point.commit, dated(point.uploaded_at), [
      [`Median of ${counted(point.runs, "complete run")}`, value],
    ]);
    return point;
  }
}
