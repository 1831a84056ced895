// The menu of other traces with which to compare this one.

import { fetchJson, queryString } from "../lib/api.js";
import { byId, element, messageOf, span } from "../lib/dom.js";
import { formatDate } from "../lib/format.js";
import { currentState } from "../lib/url-state.js";
import { shortCommit, titleOf } from "./trace-chips.js";

/** @import { Trace } from "../openapi.js" */

/** This trace itself may be one of them. */
const NEWEST_TRACE_COUNT = 13;

/**
 * @param {Trace} trace
 * @param {Trace} other
 * @returns {HTMLElement} a link that compares the later upload with the earlier
 */
function comparisonLink(trace, other) {
  const [before, after] = other.uploaded_at <= trace.uploaded_at ? [other, trace] : [trace, other];
  const href = `/compare${queryString({ before: before.id, after: after.id, metric: currentState().metric })}`;
  const facts = [other.labels.branch, shortCommit(other.labels.commit ?? ""), formatDate(other.uploaded_at)];
  return element("a", { href }, span("name", titleOf(other)), span("muted", facts.filter(Boolean).join(" · ")));
}

/**
 * The menu lists the project's newest traces each time it opens.
 * @param {Trace} trace
 */
export function enableCompareMenu(trace) {
  const { project } = trace;
  const menu = byId("baselines");
  menu.ontoggle = async ({ newState }) => {
    if (newState !== "open") return;
    try {
      const { traces } = await fetchJson("GET traces", { project, status: "ready", limit: String(NEWEST_TRACE_COUNT) });
      menu.replaceChildren(
        ...traces.filter(({ id }) => id !== trace.id).map((other) => comparisonLink(trace, other)),
        element("a", { href: `/${queryString({ project })}` }, "Tick any two in the list…"),
      );
    } catch (error) {
      menu.textContent = messageOf(error);
    }
  };
  byId("compare-button").hidden = false;
}
