// The chart of a figure by commit, above the list of traces.

import { fetchJson } from "../lib/api.js";
import { painterFor, redrawOnChange } from "../lib/canvas.js";
import { byId, messageOf, typedById } from "../lib/dom.js";
import { formatCount, formatDate, formatExact } from "../lib/format.js";
import { LatestRequest } from "../lib/latest-request.js";
import { hideTooltip, showTooltip } from "../lib/tooltip.js";
import { METRICS } from "../tables.js";
import { TrendChart } from "../viewer.js";

/** @import { Endpoints, Trend, TrendPoint } from "../openapi.js" */

/** The first is also the API's default. */
const TREND_METRICS = METRICS.filter(({ isInTrendMenu }) => isInTrendMenu);

/**
 * @param {Trend} trend
 * @returns {string}
 */
function noteFor({ commits, commands }) {
  if (commits.every(({ value }) => value === null)) return "No complete trace here has this figure.";
  if (commands > 1) return `${commands} different commands are mixed here; search for one.`;
  return "The median run of each commit";
}

export class TrendView {
  #request = new LatestRequest();
  #box = byId("trend-box");
  #canvas = typedById("trend-chart", HTMLCanvasElement);
  #metricMenu = typedById("metric", HTMLSelectElement);
  /** @type {TrendChart | undefined} */
  #chart;
  /** @type {Trend | undefined} */
  #trend;
  /** @type {number | undefined} */
  #hoveredIndex;

  /** @param {(metric: string) => void} onChooseMetric */
  constructor(onChooseMetric) {
    this.#metricMenu.append(...TREND_METRICS.map(({ name, title }) => new Option(title, name)));
    this.#metricMenu.onchange = () => onChooseMetric(this.#metricMenu.value);
    redrawOnChange(this.#box, () => this.#draw());
    this.#canvas.onpointermove = (event) => this.#hover(event);
    this.#canvas.onpointerleave = () => this.#hover(undefined);
    this.#canvas.onclick = (event) => {
      const point = this.#hover(event);
      if (point) location.assign(`/traces/${point.trace}`);
    };
  }

  /** @param {Endpoints["GET trend"]["parameters"]} filters */
  show(filters) {
    this.#metricMenu.value = filters.metric ?? TREND_METRICS[0]?.name ?? "";
    byId("trend-title").textContent = filters.function ? `${filters.function} by commit` : "By commit";
    void this.#request.run(
      (options) => fetchJson("GET trend", filters, options),
      (trend) => {
        byId("trend").hidden = trend.commits.length < 2;
        this.#setTrend(trend, noteFor(trend));
      },
      (error) => this.#setTrend(undefined, messageOf(error)),
    );
  }

  /**
   * @param {Trend | undefined} trend
   * @param {string} note
   */
  #setTrend(trend, note) {
    byId("trend-note").textContent = note;
    this.#chart?.free();
    this.#chart = trend && new TrendChart(JSON.stringify(trend));
    this.#trend = trend;
    this.#draw();
  }

  #draw() {
    // Creating the painter clears the canvas, which is wanted even if there is no chart.
    const painter = painterFor(this.#canvas, this.#box);
    this.#chart?.draw(painter, this.#hoveredIndex);
    painter.free();
  }

  /**
   * @param {MouseEvent | undefined} event undefined when the pointer has left
   * @returns {TrendPoint | undefined} the commit under the pointer
   */
  #hover(event) {
    this.#hoveredIndex = event && this.#chart?.indexAt(event.offsetX, this.#canvas.clientWidth);
    this.#draw();
    const point = this.#trend?.commits[this.#hoveredIndex ?? -1];
    if (!event || !point || !this.#trend) {
      hideTooltip();
      return undefined;
    }
    const label = `Median of ${formatCount(point.runs, "complete run")}`;
    const value = (point.estimated ? "≈ " : "") + formatExact(this.#trend.unit, point.value);
    showTooltip(event, point.commit, formatDate(point.uploaded_at), [[label, value]]);
    return point;
  }
}
