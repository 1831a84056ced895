// Loads a scope of a service in the form of a trace, and leads from a service to its instances' segments.

import { fetchJson } from "./api.js";
import { BASE_PATH } from "./base-path.js";
import { Clock } from "./clock.js";
import { queryString } from "./query-string.js";
import { idOf, withLabel, withRange } from "./service-scope.js";
import { MINUTE_MS } from "./wall-clock.js";

/** @import { ServiceRange, Summary, Trace } from "../openapi.js" */
/** @import { Scope } from "./service-scope.js" */
/** @import { State } from "./url-state.js" */

/**
 * @typedef {Pick<Trace, "id" | "project" | "labels" | "exports">} Subject what the views need of a trace or a service
 * @typedef {Subject & { summary: Summary, range: ServiceRange, scope: Scope }} LoadedService `scope` has fixed times
 */

/** The server keeps these segments for longer than the others. */
const LAST_MINUTES_MS = 10 * MINUTE_MS;

/**
 * @param {Scope} given
 * @param {{ hasFindings: boolean }} options
 * @returns {Promise<LoadedService>}
 */
export async function loadService(given, { hasFindings }) {
  const summary = await fetchJson("GET services/{service}/summary", { ...given, findings: String(hasFindings) });
  const range = summary.service;
  if (!range) throw new Error("The server's answer is not about a service.");
  const scope = { ...given, project: range.project, since: range.since, until: range.until };
  const exports = ["folded", "pprof", "speedscope", "sqlite"];
  return { id: idOf(scope), project: range.project, labels: {}, exports, summary, range, scope };
}

/**
 * @param {Scope} scope
 * @param {State} state
 * @returns {string}
 */
export function serviceUrl({ service, ...parameters }, state = {}) {
  return `${BASE_PATH}/services/${encodeURIComponent(service)}${queryString({ ...parameters, ...state })}`;
}

/**
 * @param {LoadedService} service
 * @param {State} state
 * @returns {Scope} of the range that is selected on the chart, or else of the whole
 */
export function selectedScope({ scope, summary }, state) {
  const clock = new Clock(summary);
  const range = clock.selectedRange(state);
  return range ? withRange(scope, clock.wallTime(range.start), clock.wallTime(range.end)) : scope;
}

/**
 * @param {Scope} scope
 * @param {number} timeMs
 * @returns {Scope}
 */
export function withMoment(scope, timeMs) {
  return withRange(scope, timeMs, timeMs + 1);
}

/**
 * Goes to a trace that the server makes of one instance's segments in the scope's range.
 * @param {Scope} scope
 * @param {string} instance its id
 */
export async function openSegments(scope, instance) {
  const { id } = await fetchJson("POST services/{service}/trace", withLabel(scope, `instance=${instance}`));
  location.assign(`${BASE_PATH}/traces/${id}`);
}

/**
 * @param {{ service: string, project?: string }} service
 * @param {string} instance
 * @param {number} killMs the time of the kill, since 1970
 * @returns {Promise<void>}
 */
export function openLastMinutes({ service, project }, instance, killMs) {
  return openSegments(withRange({ service, project, label: [] }, killMs - LAST_MINUTES_MS, killMs + 1), instance);
}
