// The threads' lanes under the timeline. That owns the axis and the pointer.

import { Latest, request } from "./api.js";
import { painterFor } from "./canvas.js";
import { byId, messageOf, typed } from "./dom.js";
import { current, update } from "./state.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { LanesChart } from "./viewer.js";

/** @typedef {{ pid: number, tid: number, name: string, running: number | null, blocked: number | null }} Reading */

export class LanesView {
  canvas = typed("lanes", HTMLCanvasElement);
  #extent = byId("lanes-extent");
  #loading = new Latest();
  /** @type {LanesChart | undefined} */
  #chart;

  /**
   * @param {string} route
   * @param {import("./api.js").Parameters} parameters
   * @param {() => void} redraw
   */
  load(route, parameters, redraw) {
    /** @type {(chart: LanesChart | undefined, problem: string) => void} */
    const replace = (chart, problem) => {
      this.#chart?.free();
      this.#chart = chart;
      this.#extent.replaceChildren(chart ? this.canvas : problem);
      this.#extent.style.height = chart ? `${chart.height()}px` : "";
      byId("lanes-box").hidden = false;
      redraw();
    };
    void this.#loading.run(
      async (options) => (await request(`${route}/lanes`, parameters, options)).text(),
      (json) => replace(new LanesChart(json), ""),
      (error) => replace(undefined, messageOf(error)),
    );
  }

  /** @param {import("./viewer.js").Axis} axis */
  draw(axis) {
    this.#chart?.draw(painterFor(this.canvas, this.#extent), axis);
  }

  /**
   * @param {PointerEvent} event
   * @param {number} timeNs
   * @returns {Reading | null}
   */
  #reading(event, timeNs) {
    return JSON.parse(this.#chart?.readingAt(timeNs, event.offsetY) ?? "null");
  }

  /**
   * @param {PointerEvent} event
   * @param {number} timeNs
   * @param {string} time
   */
  describe(event, timeNs, time) {
    const reading = this.#reading(event, timeNs);
    if (!reading) return hideTooltip();
    const { pid, tid, name, running, blocked } = reading;
    /** @type {[string, string][]} */
    const lines = [
      ["At", time],
      ["Running", `${running}%`],
      ["Blocked", blocked === null ? "not recorded" : `${blocked}%`],
    ];
    showTooltip(event, `${name} ${tid}`, `Process ${pid}. Click to see only this thread, or all again.`, lines);
  }

  /** @param {PointerEvent} event */
  choose(event) {
    const thread = this.#reading(event, 0)?.tid.toString();
    if (thread) update({ thread: current().thread === thread ? undefined : thread });
  }
}
