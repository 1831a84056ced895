// Keeps a list up to date by asking the server again and again. It does not ask while the tab is hidden.

import { LatestRequest } from "./latest-request.js";

/**
 * @template T
 * @typedef {object} Polling
 * @property {(options: RequestInit) => Promise<T>} load
 * @property {(result: T) => void} onResult
 * @property {(error: unknown) => void} onError
 * @property {(result: T) => boolean} isWaiting whether the user is waiting for this result to change
 * @property {{ waiting: number, idle: number }} intervalMs
 */

/** @template T */
export class Poller {
  #polling;
  #request = new LatestRequest();
  #timer = 0;

  /** @param {Polling<T>} polling */
  constructor(polling) {
    this.#polling = polling;
  }

  /** Asks at once, in place of any request that is under way, and goes on asking. */
  refresh() {
    const { load, onResult, onError, isWaiting, intervalMs } = this.#polling;
    clearTimeout(this.#timer);
    void this.#request.run(
      load,
      (result) => {
        onResult(result);
        this.#refreshAfter(isWaiting(result) ? intervalMs.waiting : intervalMs.idle);
      },
      (error) => {
        onError(error);
        this.#refreshAfter(intervalMs.idle);
      },
    );
  }

  /** @param {number} delayMs */
  #refreshAfter(delayMs) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      if (document.hidden) this.#refreshAfter(this.#polling.intervalMs.waiting);
      else this.refresh();
    }, delayMs);
  }
}
