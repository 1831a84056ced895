// The two timelines of a comparison, on the same scales.

import { request } from "./api.js";
import { keepDrawn, painterFor } from "./canvas.js";
import { byId, element, span, typed } from "./dom.js";
import { dated, rounded } from "./format.js";
import { legend, tooltipLines } from "./readings.js";
import { labelChip, titleOf } from "./status.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { Axis, TimelineChart } from "./viewer.js";

/** @typedef {import("./api.js").Trace} Trace */

const LABELS_PX = 62;

/**
 * @param {string} side
 * @param {Trace} trace
 */
function showTitle(side, trace) {
  const labels = Object.entries(trace.labels).filter(([key]) => key !== "host");
  byId(`${side}-title`).replaceChildren(
    side === "before" ? "Before" : "After",
    element("a", { className: "name", href: `/traces/${trace.id}` }, titleOf(trace)),
    span("chips", ...labels.map(([key, value]) => labelChip(key, value))),
    span("spacer"),
    span("number muted", dated(trace.uploaded_at)),
  );
}

/**
 * @param {Trace} trace
 * @returns {Promise<TimelineChart | undefined>}
 */
async function chartOf({ id, summary }) {
  if (summary?.timed) return new TimelineChart(await (await request(`traces/${id}/timeline`, { steps: "300" })).text());
}

/** @param {Record<"before" | "after", Trace>} traces */
export async function showSides(traces) {
  const sides = await Promise.all(
    Object.entries(traces).map(async ([side, trace]) => {
      showTitle(side, trace);
      const { clock, duration_ns = 0 } = trace.summary ?? {};
      return { side, chart: await chartOf(trace), clock, length: clock?.length ?? duration_ns };
    }),
  );
  const top = Math.max(...sides.map(({ chart }) => chart?.top() ?? 0));
  for (const { side, chart, clock, length } of sides) {
    const [box, canvas] = [byId(`${side}-box`), typed(side, HTMLCanvasElement)];
    if (!chart) {
      box.replaceChildren(element("p", { className: "notice" }, "This file has no times, so there is no timeline."));
      continue;
    }
    const longest = Math.max(...sides.filter((it) => it.clock?.name === clock?.name).map((it) => it.length));
    const axis = new Axis(LABELS_PX, !clock);
    chart.leastTop = top;
    byId("legend").replaceChildren(...legend(chart, JSON.parse(chart.series())));
    keepDrawn(box, () => {
      axis.set(box.clientWidth, Float64Array.of(0, longest), new Float64Array());
      chart.draw(painterFor(canvas, box), axis);
    });
    canvas.onpointerleave = hideTooltip;
    canvas.onpointermove = (event) => {
      const time = axis.timeAt(event.offsetX);
      if (time > length) return hideTooltip();
      showTooltip(event, rounded(clock ? "count" : "nanoseconds", time), "", tooltipLines(chart, time, !clock));
    };
  }
}
