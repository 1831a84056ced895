// The REST API, and the shapes of its answers.

/**
 * @typedef {{ name: string, label: string, unit: string, folds: boolean }} Metric
 * @typedef {{ allocations: number | null, allocated_bytes: number | null, temporary: number | null,
 *   peak_bytes: number, leaked_bytes: number | null, peak_ns: number | null }} Heap
 * @typedef {{ instructions: number, calls: number, time_ns: number | null, span: [number, number] | null }} Flow
 * @typedef {{ path: string, symbols: string, frames: number, named_frames: number }} Module
 * @typedef {{ kind: string, function: string, message: string, file: string | null, line: number | null,
 *   evidence: Record<string, string> }} Finding
 * @typedef {{ format: string, findings: Finding[], growth_note: string | null,
 *   complete: boolean, estimated: boolean,
 *   diagnostics: { code: string, message: string }[],
 *   duration_ns: number, exit: { code?: number, signal?: number } | null, heap: Heap | null,
 *   events: { name: string, metric: string, samples: number, period: number }[], command: string | null,
 *   header: { name: string, value: string }[], metrics: Metric[], timed: boolean, peak_rss_bytes: number | null,
 *   processes: number, threads: number, modules: Module[], flow: Flow | null,
 *   clock: { name: string, suffix: string, length: number } | null }} Summary
 * @typedef {{ id: string, status: "queued" | "indexing" | "ready" | "failed", error: string | null,
 *   summary: Summary | null, project: string, labels: Record<string, string>, uploaded_at: string,
 *   size_bytes: number, progress: number | null, note: string, pinned: boolean }} Trace
 * @typedef {{ name: string, role: "read" | "upload" | "admin", project: string | null,
 *   proof: "open" | "token" | "cookie" | "proxy", token: string | null }} Caller
 * @typedef {{ name: string, traces: number, size_bytes: number }} Project
 * @typedef {{ tid: number, name: string, allocations: number, samples: number }} Thread
 * @typedef {{ pid: number, name: string, command: string, threads: Thread[] }} Process
 * @typedef {Record<string, string | undefined>} Parameters
 */

/**
 * @param {Parameters} parameters
 * @returns {string} with its question mark, or empty
 */
export function queryString(parameters) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) if (value) query.set(name, value);
  return query.size ? `?${query}` : "";
}

/**
 * @param {string} route
 * @param {Parameters} parameters
 * @returns {string}
 */
export function address(route, parameters = {}) {
  return `/api/v1/${route}${queryString(parameters)}`;
}

/**
 * Throws the server's own message if it refuses.
 * @param {string} route
 * @param {Parameters} parameters
 * @param {RequestInit} options
 * @returns {Promise<Response>}
 */
export async function request(route, parameters = {}, options = {}) {
  const response = await fetch(address(route, parameters), options).catch((cause) => {
    throw new Error("The server does not answer. Check that it is running, then reload.", { cause });
  });
  if (response.ok) return response;
  if (response.status === 401 && location.pathname !== "/signin")
    location.assign(`/signin#${location.pathname}${location.search}`);
  const failure = await response.json().catch(() => ({}));
  throw new Error(failure.error ?? `The server answered ${response.status}.`);
}

/**
 * @param {string} route
 * @param {Parameters} parameters
 * @param {RequestInit} options
 * @returns {Promise<any>} the answer's JSON
 */
export async function ask(route, parameters = {}, options = {}) {
  return (await request(route, parameters, options)).json();
}

/**
 * @param {string} route
 * @param {Parameters} parameters
 * @param {RequestInit} options
 * @returns {Promise<Uint8Array>}
 */
export async function askBytes(route, parameters, options) {
  return new Uint8Array(await (await request(route, parameters, options)).arrayBuffer());
}

/**
 * @param {string} method
 * @param {string} route
 * @param {object} body
 * @returns {Promise<any>} the answer's JSON
 */
export function send(method, route, body) {
  return ask(route, {}, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}

/** Requests of which only the newest matters, so that a slow old answer cannot replace a newer one. */
export class Latest {
  #controller = new AbortController();

  /**
   * @template T
   * @param {(options: RequestInit) => Promise<T>} load
   * @param {(result: T) => void} show
   * @param {(error: unknown) => void} fail
   * @returns {Promise<void>}
   */
  async run(load, show, fail) {
    this.#controller.abort();
    const { signal } = (this.#controller = new AbortController());
    try {
      const result = await load({ signal });
      if (!signal.aborted) show(result);
    } catch (error) {
      if (!signal.aborted) fail(error);
    }
  }
}
