// The controls that the pages of a trace and of a comparison share: the metric, folding and the search.

import { typedById } from "../lib/dom.js";
import { currentState, updateState } from "../lib/url-state.js";

/** @import { State } from "../lib/url-state.js" */
/** @import { MetricInfo } from "../openapi.js" */

export class StackControls {
  #metric = typedById("metric", HTMLSelectElement);
  #fold = typedById("fold", HTMLInputElement);
  #search = typedById("search", HTMLInputElement);

  /** @param {MetricInfo[]} metrics */
  constructor(metrics) {
    this.#metric.replaceChildren(...metrics.map(({ name, label }) => new Option(label, name)));
    this.#metric.onchange = () => updateState({ metric: this.#metric.value });
    this.#fold.onchange = () => updateState({ fold: String(this.#fold.checked) });
    this.#search.oninput = () => {
      updateState({ search: this.#search.value }, { replacesHistory: Boolean(currentState().search) });
    };
  }

  /** @param {State} state with its defaults filled in */
  show({ metric = "", fold, search = "" }) {
    this.#metric.value = metric;
    this.#fold.checked = fold !== "false";
    this.#search.value = search;
  }
}
