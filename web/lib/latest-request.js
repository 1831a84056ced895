// Requests of which only the newest matters, so that a slow old response cannot replace a newer one.

export class LatestRequest {
  #controller = new AbortController();
  #isDeferred;

  /** @param {{ isDeferred?: boolean }} options A deferred request lets the browser draw first, since sending takes time. */
  constructor({ isDeferred = false } = {}) {
    this.#isDeferred = isDeferred;
  }

  abort() {
    this.#controller.abort();
  }

  /**
   * Aborts the previous request, and starts this one. Neither callback is called if this one is aborted in turn.
   * @template T
   * @param {(options: RequestInit) => Promise<T>} load
   * @param {(result: T) => void} onResult
   * @param {(error: unknown) => void} onError is also called if `onResult` throws
   * @returns {Promise<void>}
   */
  async run(load, onResult, onError) {
    this.abort();
    this.#controller = new AbortController();
    const { signal } = this.#controller;
    try {
      if (this.#isDeferred) await new Promise((resolve) => setTimeout(resolve));
      const result = await load({ signal });
      if (!signal.aborted) onResult(result);
    } catch (error) {
      if (!signal.aborted) onError(error);
    }
  }
}
