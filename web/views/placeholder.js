// What stands in place of a trace or a comparison while it loads, or if it cannot be shown.

import { ApiError, fetchJson, signInUrl } from "../lib/api.js";
import { BASE_PATH } from "../lib/base-path.js";
import { byId, element, messageOf, typedById } from "../lib/dom.js";

/** @import { Caller, Trace } from "../openapi.js" */

const POLL_INTERVAL_MS = { first: 100, max: 1000 };

/**
 * @param {string} title
 * @param {string} text
 */
function showPlaceholder(title, text) {
  byId("waiting-title").textContent = title;
  byId("waiting-text").textContent = text;
  byId("waiting").hidden = false;
  byId("page").hidden = true;
}

export function hidePlaceholder() {
  byId("waiting").hidden = true;
  byId("page").hidden = false;
}

export function showNothingRecorded() {
  showPlaceholder("Nothing was recorded here", "No instance with these labels ran in this range. Change either above.");
}

/**
 * @param {string} id
 * @returns {Promise<Trace>} once it is ready or has failed
 */
export async function waitUntilIndexed(id) {
  for (let interval = POLL_INTERVAL_MS.first; ; interval = Math.min(POLL_INTERVAL_MS.max, interval * 1.3)) {
    const trace = await fetchJson("GET traces/{id}", { id });
    if (trace.status === "ready" || trace.status === "failed") return trace;
    const title = trace.status === "queued" ? "Waiting to be indexed…" : "Indexing…";
    showPlaceholder(title, "This page opens the trace when it is ready.");
    Object.assign(typedById("progress", HTMLProgressElement), { hidden: false, value: trace.progress ?? 0 });
    await new Promise((resolve) => setTimeout(resolve, interval));
  }
}

/**
 * Shows the error with the ways on from here.
 * @param {string} title
 * @param {unknown} error
 * @param {Caller | undefined} caller
 */
export function showFailure(title, error, caller) {
  showPlaceholder(title, messageOf(error));
  byId("progress").hidden = true;
  const links = [element("a", { href: `${BASE_PATH}/` }, "Show all traces")];
  if (location.href.includes("services"))
    links.push(element("a", { href: `${BASE_PATH}/services` }, "Show all services"));
  if (error instanceof ApiError && error.status === 404 && caller?.project) {
    links.unshift(element("a", { href: signInUrl() }, "Sign in with another token"));
  }
  byId("waiting").append(element("p", { className: "next-steps" }, ...links));
}
