// What stands in place of the stacks when there are none. It finds the cause by asking again without each filter.

import { ApiError, fetchJson } from "../lib/api.js";
import { byId, element, messageOf } from "../lib/dom.js";
import { LatestRequest } from "../lib/latest-request.js";
import { updateState } from "../lib/url-state.js";

/** @import { Query } from "../lib/url-state.js" */
/** @import { MetricInfo } from "../openapi.js" */

/**
 * @typedef {{ label: string, change: Query }} Remedy
 * @typedef {{ text: string, remedies: Remedy[] }} Explanation
 */

/** @type {(Remedy & { name: string })[]} */
const FILTERS = [
  { name: "the thread filter", label: "Show all threads", change: { thread: undefined } },
  { name: "the process filter", label: "Show all processes", change: { process: undefined } },
  { name: "the focus", label: "Remove the focus", change: { focus: undefined } },
  { name: "the holder", label: "Remove the holder", change: { holder: undefined } },
  { name: "the range", label: "Show the whole trace", change: { from: undefined, to: undefined } },
];

export class EmptyView {
  #box = byId("view-message");
  #request = new LatestRequest();
  #traceId;
  #metrics;

  /**
   * @param {string} traceId
   * @param {MetricInfo[]} metrics
   */
  constructor(traceId, metrics) {
    this.#traceId = traceId;
    this.#metrics = metrics;
    this.#box.textContent = "Loading…";
  }

  /**
   * @param {Query} query which has no stacks
   * @param {string} refusal the server's reason, or empty if it has answered with none
   */
  explain(query, refusal) {
    const label = this.#metrics.find(({ name }) => name === query.metric)?.label;
    const heading = element("p", {}, refusal || `Nothing counts as “${label}” here.`);
    this.#box.replaceChildren(heading);
    void this.#request.run(
      (options) => this.#findCause(query, options),
      ({ text, remedies }) => {
        /** @type {(remedy: Remedy) => HTMLElement} */
        const button = ({ label, change }) => element("button", { onclick: () => updateState(change) }, label);
        this.#box.append(element("p", {}, text), element("p", { className: "next-steps" }, ...remedies.map(button)));
      },
      (error) => this.#box.append(messageOf(error)),
    );
  }

  /**
   * @param {Query} query
   * @param {RequestInit} options
   * @returns {Promise<Explanation>}
   */
  async #findCause(query, options) {
    /** @type {<R extends Remedy>(remedies: R[]) => Promise<R[]>} */
    const thoseThatHelp = async (remedies) => {
      const helps = await Promise.all(remedies.map(({ change }) => this.#hasStacks({ ...query, ...change }, options)));
      return remedies.filter((_, index) => helps[index]);
    };
    const givenNames = Object.entries(query).flatMap(([name, value]) => (value ? [name] : []));
    const inForce = FILTERS.filter(({ change }) => givenNames.some((name) => name in change));
    /** @type {(filters: typeof FILTERS, type: "conjunction" | "disjunction") => string} */
    const listOf = (filters, type) => new Intl.ListFormat("en", { type }).format(filters.map(({ name }) => name));

    const causes = await thoseThatHelp(inForce);
    if (causes.length) return { text: `There are stacks without ${listOf(causes, "disjunction")}.`, remedies: causes };
    const all = { label: "Remove these filters", change: Object.assign({}, ...inForce.map(({ change }) => change)) };
    if (inForce.length > 1 && (await thoseThatHelp([all])).length) {
      return { text: `There are stacks without ${listOf(inForce, "conjunction")}.`, remedies: [all] };
    }
    const others = this.#metrics.filter(({ name }) => name !== query.metric);
    for (const { name, label } of others) {
      const remedies = await thoseThatHelp([{ label: `Show “${label}”`, change: { ...all.change, metric: name } }]);
      if (remedies.length) return { text: "No range or filter changes that.", remedies };
    }
    return { text: "This trace has no stacks in any metric.", remedies: [] };
  }

  /**
   * @param {Query} query
   * @param {RequestInit} options
   * @returns {Promise<boolean>} false too if the server refuses the query
   */
  async #hasStacks(query, options) {
    try {
      const parameters = { id: this.#traceId, ...query, limit: "1" };
      return (await fetchJson("GET traces/{id}/functions", parameters, options)).functions.length > 0;
    } catch (error) {
      if (error instanceof ApiError && error.status === 400) return false;
      throw error;
    }
  }
}
